"""The janitor, retention and the ledger as they run by themselves, in two audit processes at once."""

import pytest
from confluent_kafka import Consumer, TopicPartition

from audit.store.dead_letters import LetterFilter
from hookyard.operations.deliveries import destinations, letters
from tests.audit.support import bounds, delete_records, operate, problems, source, wait_for_status
from tests.support.waiting import until


@pytest.fixture(scope="module")
def gateway(module_gateway, module_sink):
    retries = {"fine": [], "dying": [], "late": ["1h"], "paused": []}
    tables = {name: {"url": module_sink.url(name), "types": [name], "retry": retry} for name, retry in retries.items()}
    gateway = module_gateway(sources={"shop": source()}, destinations=tables, retention={"bodies": "2s"})
    gateway.configure(destinations={"lake": {"topic": f"{gateway.prefix}-lake", "types": ["fine"]}})
    module_sink.answers |= {"dying": 500, "late": 500}
    second = gateway.start("audit", wait=False)
    gateway.start()
    second.wait_until_ready()
    return gateway


def trimmed_to(gateway, topic, offset):
    until(lambda: bounds(gateway, topic)[0] >= offset, f"{topic} to be trimmed to {offset}", every=0.2)
    assert bounds(gateway, topic)[0] == offset


def test_only_finished_work_is_deleted(gateway):
    analyst = Consumer({**gateway.servers.kafka, "group.id": f"{gateway.prefix}-analyst"})
    analyst.commit(offsets=[TopicPartition(f"{gateway.prefix}.events", 0, 0)], asynchronous=False)
    analyst.close()
    operate(gateway, destinations.pause, "paused")
    for name in ("late", "paused", "dying", "fine"):
        gateway.send_many("shop", 3, name, type=name)
    wait_for_status(gateway, "fine", "delivered", 3)
    by_offset = gateway.wait_for_rows("select delivery_id from dead_letters order by log_offset", 3)

    trimmed_to(gateway, "destination.fine", 3)
    trimmed_to(gateway, "destination.late", 3)
    bodies = "select type, count(*) from bodies join events on id = event_id where source = 'shop' group by 1"
    until(lambda: len(gateway.sql(bodies)) == 3, "the delivered bodies to be deleted")
    assert {row["type"]: row["count"] for row in gateway.sql(bodies)} == {"late": 3, "paused": 3, "dying": 3}
    untouched = ("events", "attempts", "dead-letter", "retry.1h", "destination.paused")
    assert [bounds(gateway, topic)[0] for topic in untouched] == [0] * 5

    first_and_last = LetterFilter(delivery_ids=(by_offset[0]["delivery_id"], by_offset[2]["delivery_id"]))
    operate(gateway, letters.discard, first_and_last)
    trimmed_to(gateway, "dead-letter", 1)

    gateway.reconfigure(retention={"events_topic": "2s", "history": "2s"})
    until(lambda: bounds(gateway, "events")[0] >= 12, "events to be trimmed, though an analyst has read none")
    events = "select from events where source = 'shop'"
    until(lambda: len(gateway.sql(events)) == 3 + 3 + 1, "the finished events to be deleted")
    assert len(gateway.records(f"{gateway.prefix}-lake")) == 3
    assert gateway.send("shop", id="fine-0", type="fine").json["status"] == "duplicate"
    assert problems(gateway) == {}

    operate(gateway, destinations.resume, "paused")
    trimmed_to(gateway, "destination.paused", 3)


def test_the_ledger_runs_by_itself_when_it_is_due(gateway):
    [first] = gateway.wait_for_rows("select due_at - now() as wait from ledger where report ->> 'ok' = 'true'")
    assert 50 * 60 < first["wait"].total_seconds() <= 3600
    gateway.send("shop", type="late")
    until(lambda: (found := bounds(gateway, "destination.late"))[0] == found[1] > 0, "the retry to be on its tier")
    wait_for_status(gateway, "late", "retrying", 1)
    delete_records(gateway, "retry.1h")

    gateway.sql("update ledger set due_at = now()")

    gateway.wait_for_rows("select from ledger where report -> 'problems' -> 0 ->> 'kind' = 'stranded'")
    until(lambda: "the ledger does not add up" in gateway.logs, "the mismatch to be logged")


def test_the_history_is_read_again_after_a_day(gateway):
    gateway.sql("update ledger set due_at = 'infinity'; update ledger_slices set read_at = now() - interval '25 hours'")
    gateway.reconfigure(retention={"rejected": "6d"})  # Ends the chores' rest.
    gateway.wait_for_rows("select from ledger_slices where read_at > now() - interval '1 hour'")
