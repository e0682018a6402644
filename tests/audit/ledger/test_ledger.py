"""The ledger on one running gateway. Each test leaves it in balance."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from audit.ledger import findings, inspection
from audit.upkeep import janitor
from hookyard.operations.deliveries import destinations
from tests.audit.support import (
    bounds,
    delete_records,
    inside,
    operate,
    problems,
    repair,
    report,
    source,
    wait_for_status,
    wait_until_committed,
)
from tests.support.waiting import until

RETRIES = {
    "fine": [],
    "dying": [],
    "waiting": ["1h"],
    "removed": ["1h"],
    "busy": ["20ms", "40ms"],
    "stranded": ["2h"],
    "released": ["3h"],
    "paused": [],
    "damaged": [],
    "bodiless": ["4h"],
}


@pytest.fixture(scope="module")
def sink(module_sink):
    return module_sink


@pytest.fixture(scope="module")
def gateway(module_gateway, sink):
    tables = {name: {"url": sink.url(name), "types": [name], "retry": retry} for name, retry in RETRIES.items()}
    gateway = module_gateway(sources={"shop": source()}, destinations=tables)
    gateway.start()
    return gateway


def send(gateway, name, count, prefix=None):
    return gateway.send_many("shop", count, prefix or name, type=name)


def test_every_request_is_accounted_for(gateway, sink):
    sink.answers |= {"dying": 500, "waiting": 500, "removed": 500}
    for name, count in {"fine": 4, "dying": 3, "waiting": 2, "removed": 1, "unwanted": 5}.items():
        send(gateway, name, count)
    gateway.send("shop", id="fine-0", type="fine")
    assert gateway.post("/in/shop", b"{}").status == 401
    gateway.wait_for_rows("select from events", 17)
    gateway.wait_for_rows("select from attempts", 10)
    letters = gateway.wait_for_rows("select job_id from dead_letters", 3)
    gateway.run("dlq", "discard", letters[0]["job_id"], "--yes")
    gateway.reconfigure(destinations={"removed": None})

    [found] = gateway.json("check")

    assert (found["ok"], found["problems"]) == (True, [])
    requests, deliveries = +Counter(found["requests"]), +Counter(found["deliveries"])
    assert requests == {"routed": 10, "unrouted": 5, "duplicate": 1, "rejected": 1}
    assert deliveries == {"delivered": 4, "dead": 2, "discarded": 1, "waiting": 2, "held": 1}
    assert gateway.json("check", "--full")[0]["deliveries"] == found["deliveries"]


def test_live_traffic_raises_no_false_alarm(gateway, sink):
    chance = random.Random(1)
    sink.answers["busy"] = lambda _: 200 if chance.random() < 0.3 else 500

    reports = []

    def send_until_checks_have_met_it():
        """A short burst could pass between two checks."""
        for burst in range(1, 300):
            send(gateway, "busy", 30, f"busy{burst}")
            if burst >= 20 and sum(found.deliveries["waiting"] > 2 for found in list(reports)) >= 3:
                break
        return 30 * burst

    async def check_until_all_have_ended(connections, database):
        while not sending.done() or (await database.value(ended)) < sending.result():
            reports.append(await inspection.check(connections, database))
            await janitor.trim(connections, database)

    ended = "select count(*) from deliveries where destination = 'busy' and status in ('delivered', 'dead')"
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send_until_checks_have_met_it)
        inside(gateway, check_until_all_have_ended)

    assert [found.summary for found in reports if not found.ok] == []
    assert max(found.deliveries["waiting"] for found in reports) > 2, "no check met a delivery on its way"


def test_retries_deleted_from_a_tier_are_found_and_only_they_are_sent(gateway, sink):
    operate(gateway, destinations.pause, "paused")
    sink.answers["stranded"] = 500
    send(gateway, "stranded", 5)
    send(gateway, "paused", 3)
    wait_for_status(gateway, "stranded", "retrying", 5)
    wait_for_status(gateway, "paused", "pending", 3)
    wait_until_committed(gateway, "events", "attempts", "destination.stranded")
    lost = {record.key().decode() for record in gateway.records("retry.2h")[:2]}
    delete_records(gateway, "retry.2h", 2)
    delete_records(gateway, "destination.paused", 1)
    sink.answers["stranded"] = 200

    failed = gateway.run("check", check=False)
    assert failed.returncode == 1
    assert "unfinished deliveries are missing from Kafka, so nothing will send them (3)" in failed.stdout
    assert all(name in failed.stdout for name in lost)
    assert not inside(gateway, lambda _, database: findings.last_report(database)).ok

    [repaired] = gateway.json("check", "--repair")
    assert (repaired["ok"], repaired["repaired"]["queued"]) == (True, 3)
    assert {row["id"] for row in wait_for_status(gateway, "stranded", "delivered", 2)} == lost
    assert repair(gateway).queued == 0
    operate(gateway, destinations.resume, "paused")
    wait_for_status(gateway, "paused", "delivered", 3)
    assert (len(sink.of("stranded")), len(sink.of("paused"))) == (5 + 2, 3)
    assert gateway.sql("select count from actions where action = 'repair'") == [{"count": 3}]
    assert inside(gateway, lambda _, database: findings.last_report(database)).ok


def test_a_finished_record_that_is_still_on_its_topic_is_no_place(gateway, sink):
    """Behind another destination's waiting retry, released ones stay on the tier, ahead of the committed offset."""
    gateway.reconfigure(destinations={"ahead": {"url": sink.url("ahead"), "types": ["ahead"], "retry": ["3h"]}})
    sink.answers |= {"ahead": 500, "released": 500}
    send(gateway, "ahead", 1)
    wait_for_status(gateway, "ahead", "retrying", 1)
    send(gateway, "released", 4)
    wait_for_status(gateway, "released", "retrying", 4)
    operate(gateway, destinations.pause, "released")
    operate(gateway, destinations.retry_now, "released")
    until(lambda: bounds(gateway, "destination.released")[1] == 8, "the retries to be released")
    assert problems(gateway) == {}

    delete_records(gateway, "destination.released")
    until(lambda: problems(gateway) == {"stranded": 4}, "the ledger to miss them")
    assert bounds(gateway, "retry.3h") == (0, 5)
    sink.answers["released"] = 200
    repair(gateway)
    operate(gateway, destinations.resume, "released")
    wait_for_status(gateway, "released", "delivered", 4)


def test_rows_that_are_missing_from_the_audit_log_are_found_and_mended(gateway, sink):
    sink.answers["damaged"] = 500
    send(gateway, "damaged", 3)
    no_delivery, no_letter, not_dead = (row["id"] for row in wait_for_status(gateway, "damaged", "dead", 3))
    wait_until_committed(gateway, "events", "destination.damaged", "attempts", "dead-letter")
    gateway.sql("delete from dead_letters where delivery_id in (%s, %s)", no_delivery, no_letter)
    gateway.sql("delete from deliveries where id = %s", no_delivery)
    gateway.sql("update deliveries set status = 'retrying' where id = %s", not_dead)
    sink.answers["damaged"] = 200

    assert problems(gateway) == {"not_fanned_out": 1, "letter_missing": 1, "death_unrecorded": 1}
    repair(gateway)

    assert {row["id"] for row in wait_for_status(gateway, "damaged", "delivered", 2)} == {no_delivery, no_letter}
    assert [row["id"] for row in wait_for_status(gateway, "damaged", "dead", 1)] == [not_dead]
    assert len(sink.of("damaged")) == 3 + 2


def test_what_cannot_be_repaired_fails_until_it_is_acknowledged(gateway, sink):
    sink.answers["bodiless"] = 500
    send(gateway, "bodiless", 1)
    [delivery] = wait_for_status(gateway, "bodiless", "retrying", 1)
    wait_until_committed(gateway, "events", "destination.bodiless", "attempts")
    delete_records(gateway, "retry.4h")
    gateway.sql("delete from bodies where event_id = %s", delivery["event_id"])

    [after] = gateway.json("check", "--repair", check=False)
    assert [(p["kind"], p["examples"]) for p in after["problems"]] == [("body_lost", [delivery["id"]])]
    assert "add --yes" in gateway.run("check", "--acknowledge", check=False).stderr
    assert gateway.json("check", "--acknowledge", "--yes")[0]["acknowledged"] == 1

    wait_for_status(gateway, "bodiless", "discarded", 1)
    assert delivery["id"] in gateway.sql("select subject from actions where action = 'acknowledge'")[0]["subject"]


def test_records_that_are_set_aside_are_shown_and_dismissed(gateway):
    gateway.produce("attempts", b"\xff\x1b[2Jgarbage")
    gateway.wait_for_rows("select from set_aside")
    assert ((found := report(gateway)).ok, found.set_aside) == (True, 1)

    gateway.produce("events", b'{"paid": true}', [("hookyard", json.dumps({"kind": "received", "v": 2}).encode())])
    gateway.wait_for_rows("select from set_aside", 2)
    assert problems(gateway) == {"events_set_aside": 1}

    event, garbage = gateway.json("set-aside", "list")
    assert "format version" in event["problem"]
    assert '{"paid": true}' in gateway.run("set-aside", "show", event["id"]).stdout
    assert gateway.json("set-aside", "show", garbage["id"])[0]["body_encoding"] == "base64"
    assert "No record nope" in gateway.run("set-aside", "dismiss", "nope", check=False).stderr
    gateway.run("set-aside", "dismiss", event["id"])
    assert ((found := report(gateway)).ok, found.set_aside) == (True, 1)
    assert gateway.json("set-aside", "dismiss", "--all", "--yes") == [{"count": 1, "dry_run": False}]
