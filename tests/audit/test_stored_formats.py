"""What a gateway stored in each format: every later release must open it, and finish its work.

The files in format_*/ were taken from a stopped gateway. Never regenerate them.
"""

import base64
import json
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from audit.backup.archive import Archive
from audit.backup.load import load
from audit.database.migrate import migrate
from audit.erasure import kafka_copy
from audit.erasure import store as erasures
from audit.ledger import findings
from audit.store.dead_letters import LetterFilter
from audit.store.identity import KafkaIdentity
from backbone.kafka.window import finished_beyond
from backbone.model import records
from backbone.runtime.heartbeats import read_heartbeat
from backbone.topics.control import read_state
from hookyard.operations.deliveries import destinations, replays
from hookyard.operations.operator import Operator
from tests.audit.support import inside, load_database, operate, problems, source, wait_for_status
from tests.support.waiting import until

FOLDER = Path(__file__).parent
VERSIONS = (1, 2)
READERS = {
    "events": records.read_received,
    "requests": records.read_request,
    "destination": records.read_delivery,
    "retry": records.read_delivery,
    "dead-letter": records.read_dead_letter,
    "attempts": records.read_attempt,
    "control": read_state,
    "heartbeats": read_heartbeat,
}


def stored_records(version):
    return [json.loads(line) for line in (FOLDER / f"format_{version}" / "records.jsonl").read_text().splitlines()]


def ours(version):
    return [record for record in stored_records(version) if "hookyard" in record["headers"]]


def stored_commits(version):
    return json.loads((FOLDER / f"format_{version}" / "commits.json").read_text())


def holds(read, stored):
    """Whether everything that was stored came through. A later release may have added fields."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("topic", READERS)
def test_every_envelope_is_read_whole(topic, version):
    envelopes = [
        record["headers"]["hookyard"] for record in ours(version) if record["topic"].partition(".")[0] == topic
    ]
    assert envelopes
    for envelope in envelopes:
        assert holds(json.loads(records.encode(READERS[topic](envelope.encode()))), json.loads(envelope)), envelope


def test_the_files_hold_every_kind_of_version_1():
    assert {json.loads(record["headers"]["hookyard"])["kind"] for record in ours(1)} == {
        *("received", "otherrequest", "refusals", "setaside", "action", "delivery", "deadletter", "attempt"),
        *("pause", "breaker", "recovery", "retrynow", "released", "heartbeat"),
    }


def test_a_sub_path_and_a_query_are_read():
    received = records.read_received((FOLDER / "format_2" / "sub_path.json").read_bytes())
    event = received.event
    assert (received.request.path, event.method, event.path, event.query) == (
        "/orders/paid",
        "PUT",
        "/orders/paid",
        "repo=shop",
    )


def test_commit_metadata_is_read():
    [tier] = [commit for commit in stored_commits(1) if commit["topic"] == "retry.1h"]
    assert list(finished_beyond(tier["offset"], tier["metadata"])) == [1]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_gateway_takes_over_the_stored_topics_and_database(new_gateway, sink, version):
    names = ("fine", "late", "released", "dying", "paused")
    tables = {name: {"url": sink.url(name), "types": [name], "retry": ["1h"]} for name in names}
    tables["ordered"] = {"url": sink.url("ordered"), "types": ["ordered"], "order_by": "source"}
    in_order = ["ordered:shop:evt_ordered", "ordered:shop:evt_ordered-next"] if version > 1 else []
    gateway = new_gateway(sources={"shop": source()}, destinations=tables)
    load_database(gateway, version)
    operate(gateway, Operator.ensure_topics)
    producer = Producer({**gateway.servers.kafka, "enable.idempotence": True})
    for record in stored_records(version):
        value, topic = base64.b64decode(record["value"]), f"{gateway.prefix}.{record['topic']}"
        producer.produce(topic, value, record["key"], headers=record["headers"])
    assert producer.flush(30) == 0
    for group in {commit["group"] for commit in stored_commits(version)}:
        consumer = Consumer({**gateway.servers.kafka, "group.id": f"{gateway.prefix}.{group}"})
        own = [commit for commit in stored_commits(version) if commit["group"] == group]
        offsets = [TopicPartition(f"{gateway.prefix}.{c['topic']}", 0, c["offset"], c["metadata"]) for c in own]
        consumer.commit(offsets=offsets, asynchronous=False)
        consumer.close()

    gateway.start()

    assert inside(gateway, lambda _, database: findings.last_report(database)).deliveries["dead"] == 1 + bool(in_order)
    assert problems(gateway) == {}
    wait_for_status(gateway, "fine", "delivered", 2)  # The second was still to be fanned out.
    assert gateway.outcome(gateway.send("shop", id="fine", type="fine")) == "duplicate"
    assert not sink.of("paused")
    operate(gateway, destinations.resume, "paused")
    operate(gateway, destinations.retry_now, "late")
    operate(gateway, replays.of_letters, LetterFilter())
    for name in ("paused", "late", "dying"):
        wait_for_status(gateway, name, "delivered", 1)
    until(lambda: len(sink.of("ordered")) >= len(in_order), "the ordered deliveries")
    assert [call.key for call in sink.of("ordered")] == in_order
    assert sorted(call.name for call in sink.calls if call.name != "ordered") == ["dying", "fine", "late", "paused"]
    accepted = {base64.b64decode(record["value"]) for record in stored_records(version) if record["topic"] == "events"}
    assert {call.body for call in sink.calls} <= accepted


@pytest.mark.parametrize("name", ["backup.zip", "backup_partitioned.zip"])
def test_a_stored_backup_is_loaded_whole(new_gateway, name):
    async def load_backup(_, database):
        with (FOLDER / "format_2" / name).open("rb") as file:
            await load(database, archive := Archive(file), "hookyard", KafkaIdentity("cluster", None), print)
        return archive.manifest

    gateway = new_gateway()
    tables = inside(gateway, load_backup).tables
    assert tables["events"].rows
    tables.pop("expiring_claims", None)  # A queue of retention's own, which it no longer needs.
    assert {table: len(gateway.sql(f"select from {table}")) for table in tables} == {
        table: it.rows for table, it in tables.items()
    }
    assert gateway.sql("select from analytics_attempts where outcome = 'delivered' and http_status = 200")
    assert gateway.sql("select from claims where id = claim_id('shop', 'evt_fine')")


def test_a_stored_erasure_is_applied_to_a_database_that_lacks_it(new_gateway):
    async def recall(connections, database):
        await migrate(database)
        await kafka_copy.recall(connections, database)
        return list(connections.control.erased), await erasures.confirmed(database)

    gateway = new_gateway()
    load_database(gateway, 2)
    operate(gateway, Operator.ensure_topics)
    stored = [json.loads(line) for line in (FOLDER / "format_2" / "erasure.jsonl").read_text().splitlines()]
    for record in stored:
        gateway.produce("control", base64.b64decode(record["value"]), record["headers"].items(), record["key"])

    [event_id], [erasure] = inside(gateway, recall)

    assert holds(json.loads(records.encode(erasure)), json.loads(base64.b64decode(stored[-1]["value"])))
    assert gateway.sql("select status from deliveries where event_id = %s", event_id) == [{"status": "erased"}]
    assert not gateway.sql("select from bodies where event_id = %s", event_id)
