"""Ordered destinations in one gateway that has two partitions of each topic. Each test has a destination of its own."""

import itertools
import json

import psycopg
import pytest

from audit.store.dead_letters import LetterFilter
from backbone.model import records
from hookyard.operations import status
from hookyard.operations.deliveries import destinations, letters, replays, waiting_keys
from hookyard.operations.storage import backups
from tests.audit.support import delete_records, operate, problems, repair, source, wait_for_status
from tests.hookyard.console.clients import Session, call
from tests.support.waiting import until

SETTINGS = {
    "retried": {"retry": ["200ms"], "partitions": 2},
    "held": {},
    "passed": {"on_dead": "continue"},
    "plain": {"order_by": None, "concurrency": 1},
    "sorted": {"order_time": "body.n", "order_wait": "1h"},
    "broken": {"order_by": "length(body.customer)"},
    "stream": {"url": None},
    "removed": {},
    "stale": {"retry": ["1h"]},
    "lagging": {},
    "repaired": {},
    "restored": {"retry": ["1h"]},
}
ON_PARTITION = "lag_1", "lag_4"
"""Provider event ids that go to partition 0, and to partition 1."""
_ids = itertools.count()


@pytest.fixture(scope="module")
def sink(module_sink):
    return module_sink


@pytest.fixture(scope="module")
def gateway(module_gateway, sink):
    tables = {
        name: {"url": sink.url(name), "types": [name], "order_by": "body.customer", "retry": [], **settings}
        for name, settings in SETTINGS.items()
    }
    gateway = module_gateway(sources={"shop": source()}, kafka={"partitions": 2}, alerts={"backlog_after": "2s"})
    tables["stream"]["topic"] = f"{gateway.prefix}.analysts"
    gateway.configure(destinations=tables)
    gateway.start("all")
    return gateway


def send(gateway, name, customer, *numbers):
    """One after the other. Return the event ids."""
    bodies = [{"id": f"evt_{next(_ids)}", "type": name, "customer": customer, "n": n} for n in numbers]
    return [gateway.send("shop", body).json["id"] for body in bodies]


def seen(sink, name, customer, count):
    """The numbers in all of a customer's attempts, once there are so many."""
    return [call.json["n"] for call in sink.wait(name, count, lambda call: call.json["customer"] == customer)]


def fails(*numbers):
    return lambda call: 500 if call.json["n"] in numbers else 200


def wait_for_key(gateway, name, state, waiting):
    def found():
        keys = operate(gateway, waiting_keys.listing, name, 10)
        return [(key.state, key.waiting) for key in keys] == [(state, waiting)]

    until(found, f"{waiting} deliveries behind a {state} one", every=0.2)


def change(gateway, name, **settings):
    gateway.reconfigure(destinations={name: gateway.tables["destinations"][name] | settings})


def test_each_key_keeps_its_order_through_retries(gateway, sink):
    sink.answers["retried"] = lambda call: (
        500 if call.json["n"] % 3 == 0 and call.headers["Hookyard-Attempt"] == "1" else 200
    )
    for n, customer in itertools.product(range(5), "abc"):
        send(gateway, "retried", customer, n)
    for customer in "abc":
        assert seen(sink, "retried", customer, 7) == [0, 0, 1, 2, 3, 3, 4]


def test_a_dead_letter_holds_only_its_key_until_it_is_replayed_or_discarded(gateway, sink):
    sink.answers["held"] = fails(0, 2)
    operate(gateway, destinations.pause, "held")
    first, *_ = send(gateway, "held", "<a>", 0, 1, 2, 3)
    wait_for_key(gateway, "held", "pending", 3)
    alerts = "select convert_from(body, 'utf8') as message from alerts where subject = 'held' and type = '{}'"
    assert "3 deliveries to held are waiting" in gateway.wait_for_rows(alerts.format("key.waiting"))[0]["message"]
    operate(gateway, destinations.resume, "held")
    send(gateway, "held", "b", 10)
    send(gateway, "held", None, 20)
    assert (seen(sink, "held", "b", 1), seen(sink, "held", None, 1)) == ([10], [20])
    wait_for_key(gateway, "held", "dead", 3)

    sentence = "1 key is held by a dead letter, and 3 deliveries wait behind it."
    assert sentence in gateway.wait_for_rows(alerts.format("delivery.dead_lettered"))[0]["message"]
    [shown] = [it for it in operate(gateway, status.status).destinations if it.name == "held"]
    assert (shown.waiting_in_order, shown.replays) == (3, 0) and sentence in " ".join(shown.problems)
    [key] = gateway.json("destinations", "keys", "held")
    assert (key["key"], key["held_by"], key["last_error"]) == ("<a>", f"{first}.held", "HTTP 500 Internal Server Error")
    assert call(gateway, "/api/destinations/held/keys").json["items"] == [key]
    assert b"&lt;a&gt;" in Session(gateway).get("/destinations/held/keys").body
    assert problems(gateway) == {}

    sink.answers["held"] = fails(2)
    operate(gateway, replays.of_letters, LetterFilter(destination="held"))
    wait_for_key(gateway, "held", "dead", 1)
    until(lambda: operate(gateway, letters.discard, LetterFilter(destination="held")), "the dead letter")
    assert seen(sink, "held", "<a>", 5) == [0, 0, 1, 2, 3]


def test_with_continue_later_events_pass_and_replays_keep_their_order(gateway, sink):
    sink.answers["passed"] = fails(0, 1, 2)
    send(gateway, "passed", "a", 0, 1, 2, 3)
    gateway.wait_for_rows("select from dead_letters where destination = 'passed'", 3)
    assert seen(sink, "passed", "a", 4) == [0, 1, 2, 3]
    sink.answers["passed"] = 200
    operate(gateway, replays.of_letters, LetterFilter(destination="passed"))
    assert seen(sink, "passed", "a", 7)[4:] == [0, 1, 2]


def test_replays_start_oldest_first_without_order_by_too(gateway, sink):
    sink.answers["plain"] = 500
    send(gateway, "plain", "a", 0, 1, 2, 3)
    gateway.wait_for_rows("select from dead_letters where destination = 'plain'", 4)
    sink.answers["plain"] = 200
    operate(gateway, replays.of_letters, LetterFilter(destination="plain"))
    assert seen(sink, "plain", "a", 8)[4:] == [0, 1, 2, 3]


def test_waiting_events_are_sorted_by_time_and_a_late_one_is_marked(gateway, sink):
    send(gateway, "sorted", "a", 30, 4, 20)
    wait_for_key(gateway, "sorted", "none", 3)
    change(gateway, "sorted", order_wait="100ms")
    assert seen(sink, "sorted", "a", 3) == [4, 20, 30]
    send(gateway, "sorted", "a", 10, 30)
    assert [call.headers.get("Hookyard-Late") for call in sink.wait("sorted", 5)] == [None, None, None, "true", None]


def test_an_expression_that_fails_makes_a_dead_letter(gateway, sink):
    send(gateway, "broken", 7, 0)
    [letter] = gateway.wait_for_rows("select * from dead_letters where destination = 'broken'")
    assert letter["last_error"].startswith("order_by failed: length() takes") and not sink.of("broken")


def test_a_stream_has_the_key_as_its_kafka_key(gateway):
    send(gateway, "stream", "cus_1", 0, 1, 2)
    wait_for_status(gateway, "stream", "delivered", 3)
    found = [(record.key(), json.loads(record.value())["n"]) for record in gateway.records("analysts")]
    assert found == [(b"cus_1", 0), (b"cus_1", 1), (b"cus_1", 2)]


def test_changing_and_removing_order_by_strands_nothing(gateway, sink):
    sink.answers["removed"] = fails(0)
    send(gateway, "removed", "a", 0, 1, 2)
    wait_for_key(gateway, "removed", "dead", 2)
    gateway.wait_for_rows("select from dead_letters where destination = 'removed'")
    change(gateway, "removed", order_by="type")
    sink.answers["removed"] = fails(2)
    operate(gateway, replays.of_letters, LetterFilter(destination="removed"))
    assert seen(sink, "removed", "a", 4) == [0, 0, 1, 2]

    send(gateway, "removed", "b", 2, 3)
    wait_for_status(gateway, "removed", "dead", 3)
    gateway.wait_for_rows("select from outbox where order_key = 'removed'")
    change(gateway, "removed", order_by=None)
    assert seen(sink, "removed", "b", 2) == [2, 3]


def test_a_retry_that_a_crash_left_behind_does_not_follow_its_successors(gateway, sink):
    sink.answers["stale"] = fails(0)
    send(gateway, "stale", "a", 0, 1)
    wait_for_key(gateway, "stale", "retrying", 1)
    [retry] = until(lambda: gateway.records("retry.1h"), "the retry")
    sink.answers["stale"] = 200
    # As after a crash before the commit: the first attempt is made again, and now succeeds.
    gateway.produce("destination.stale", retry.value(), [(records.ENVELOPE_HEADER, dict(retry.headers())["hookyard"])])
    wait_for_status(gateway, "stale", "delivered", 2)

    operate(gateway, destinations.retry_now, "stale")
    released = f"released/{retry.topic()}/{retry.partition()}/stale".encode()
    until(lambda: released in [record.key() for record in gateway.records("control")], "the timer to release it")
    send(gateway, "stale", "a", 2)
    assert seen(sink, "stale", "a", 4) == [0, 0, 1, 2]


def test_an_event_waits_for_an_earlier_one_on_a_partition_that_lags(gateway, sink):
    with psycopg.connect(gateway.postgres_url) as blocker:  # Fan-out cannot store a batch of partition 0 meanwhile.
        blocker.execute("select from hookyard.positions where topic like '%.events' and log_partition = 0 for update")
        for n, name in enumerate(ON_PARTITION):
            gateway.send("shop", {"id": name, "type": "lagging", "customer": "a", "n": n})
        wait_for_key(gateway, "lagging", "none", 1)
    assert seen(sink, "lagging", "a", 2) == [0, 1]


def test_a_repair_keeps_the_order(gateway, sink):
    operate(gateway, destinations.pause, "repaired")
    send(gateway, "repaired", "a", 0, 1, 2)
    wait_for_key(gateway, "repaired", "pending", 2)
    delete_records(gateway, "destination.repaired")
    assert repair(gateway).queued == 1
    operate(gateway, destinations.resume, "repaired")
    assert seen(sink, "repaired", "a", 3) == [0, 1, 2]


def test_a_restore_keeps_the_order_and_repeats_nothing(gateway, sink):
    sink.answers["restored"] = fails(0, 3)
    send(gateway, "restored", "a", 0, 1)
    wait_for_key(gateway, "restored", "retrying", 1)
    file = gateway.folder / "backup.zip"
    with file.open("wb") as opened:
        operate(gateway, backups.back_up, opened, lambda _: None)
    sink.answers["restored"] = fails(3)
    send(gateway, "restored", "a", 2, 3, 4, 5)
    operate(gateway, destinations.retry_now, "restored")
    wait_for_key(gateway, "restored", "retrying", 2)

    assert "Everything is accounted for" in gateway.run("restore", file, "--yes").stdout
    send(gateway, "restored", "a", 6)
    wait_for_key(gateway, "restored", "retrying", 3)
    sink.answers["restored"] = 200
    operate(gateway, destinations.retry_now, "restored")
    assert seen(sink, "restored", "a", 9) == [0, 0, 1, 2, 3, 3, 4, 5, 6]
