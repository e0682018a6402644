"""The monitor's decisions, with the time given."""

import re
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from audit.ledger.findings import Report, problems, summary
from audit.queries.symptoms import Affected, NewLetters, NewType
from audit.store.alerts import EventRef
from backbone.runtime.heartbeats import Heartbeat
from backbone.topics.backlog import Lag
from backbone.topics.control import Breaker
from hookyard.monitor.notice import when
from hookyard.monitor.rules import (
    CHECKS,
    backlogs,
    configuration,
    dead_letters,
    destinations,
    disk,
    ingress_down,
    ledger,
    outages,
    set_aside,
    silence,
    unrouted,
)
from hookyard.monitor.rules.outages import Failure
from hookyard.monitor.storage import Journal

T = 1_800_000_000
GIB = 2**30


def kinds(notices):
    return [notice.type for notice in notices]


def test_ten_thousand_dead_letters_make_a_few_alerts_that_count_them_all():
    memory, told = dead_letters.Memory(), []
    for second in range(8000):
        new = [NewLetters("crm", 2 * second + 2, 2, "HTTP 500", [EventRef("e", "stripe")])] if second < 5000 else []
        told += [(second, notice.count) for notice in dead_letters.decide(memory, new, {"crm"}, T + second, 1)]
    told += [(9000, notice.count) for notice in dead_letters.decide(memory, [], {"crm"}, T + 9000, 1)]
    assert [second for second, _ in told] == [0, 60, 360, 1260, 4860, 9000]
    assert sum(count for _, count in told) == 10_000
    assert kinds(dead_letters.decide(memory, [], set(), T + 9001, 1)) == ["delivery.dead_lettered.resolved"]
    assert len(dead_letters.decide(memory, [NewLetters("crm", 10_001, 1, "HTTP 500", [])], {"crm"}, T + 9002, 1)) == 1


def test_a_letter_that_was_replayed_before_it_was_seen_raises_nothing():
    assert not dead_letters.decide(dead_letters.Memory(), [NewLetters("crm", 1, 1, "HTTP 500", [])], set(), T, 1)


def test_a_source_that_has_never_spoken_is_silent_from_when_it_was_first_watched():
    memory = silence.Memory()
    found = [kinds(silence.decide(memory, {"stripe": 60}, {}, T + seconds)) for seconds in (0, 60, 61, 62)]
    assert found == [[], [], ["source.silent"], []]


@pytest.mark.parametrize(
    ("first", "end", "queue", "alerts"),
    [
        (lambda t: 0, lambda t: 1, {}, [(300, "backlog.growing")]),
        (lambda t: 10 * t, lambda t: 10 * t + 50, {}, []),
        (lambda t: 100 * t, lambda t: max(100 * t, 100_000), {}, []),
        (lambda t: t, lambda t: 100_000, {}, [(1800, "backlog.growing")]),
        (lambda t: t, lambda t: 1000 + 2 * t, {}, [(300, "backlog.growing")]),
        (lambda t: 0, lambda t: t + 1, {"state": "ignored"}, []),
        (lambda t: 0, lambda t: 1, {"delay": 1000}, [(1400, "backlog.growing")]),
        (
            lambda t: 0 if t < 500 else t,
            lambda t: t + 1,
            {},
            [(300, "backlog.growing"), (500, "backlog.growing.resolved")],
        ),
    ],
    ids=["stuck", "busy", "draining", "draining for hours", "too slow", "breaker open", "a tier", "caught up"],
)
def test_backlogs(first, end, queue, alerts):
    memory, found = backlogs.Memory(), []
    for t in range(0, 2000, 10):
        lag = Lag("delivery", "topic", 0, first(t), end(t), end(t) - first(t))
        behind = backlogs.watch(memory, [backlogs.Queue("crm", lag, **queue)], 300, T + t)
        found += [(t, kind) for kind in kinds(backlogs.decide(memory, behind, (), 300, T + t))]
    assert found == alerts


def test_an_open_backlog_alert_follows_its_cause():
    memory, lag = backlogs.Memory(), Lag("delivery", "topic", 0, 0, 9, 9)
    steps = [
        (0, "held"),
        (10, "held"),
        (20, "paused"),
        (400, "moving"),  # The time to drain counts from here, however long ago the last check was.
        (699, "moving"),
        (700, "moving"),
        (710, "moving"),
    ]
    found = [
        (at, notice.command)
        for at, state in steps
        for notice in backlogs.decide(memory, {"crm": [backlogs.Queue("crm", lag, state=state)]}, (), 300, T + at)
    ]
    assert found == [(0, "hookyard status"), (20, "hookyard destinations resume crm"), (700, "hookyard status")]


def test_a_disk_at_its_limit_does_not_flap():
    memory = disk.Memory()
    frees = [11, 9.9, 10.1, 9.9, 12, 9.9, 12, 12]
    found = [
        kinds(disk.decide(memory, "/data", free * GIB, 100 * GIB, None, T + 5 * n)) for n, free in enumerate(frees)
    ]
    assert found == [[], ["disk.low"], [], [], [], [], [], ["disk.low.resolved"]]


def test_a_mismatch_is_told_again_only_for_a_new_kind():
    def report(*names):
        found = problems(dict.fromkeys(names, (1, ["id"])))
        rest = {"requests": {}, "deliveries": {}, "unwritten": {}, "set_aside": 0}
        return Report(at=datetime.now(UTC), ok=not found, summary=summary(found), problems=found, **rest)

    memory = ledger.Memory()
    reports = [None, report(), report("stranded"), report("stranded"), report("stranded", "events_lost"), report()]
    found = [kinds(ledger.decide(memory, it)) for it in reports]
    assert found == [[], [], ["ledger.mismatch"], [], ["ledger.mismatch"], ["ledger.mismatch.resolved"]]


def test_a_short_outage_is_not_told_and_two_long_ones_have_different_keys():
    memory = outages.Memory(numbers={"kafka": 7})
    steps = [(0, 29), (None, 30), (40, 70), (40, 80), (None, 90), (100, 130)]
    for since, now in steps:
        outages.decide(
            memory, {} if since is None else {"kafka": Failure(T + since, now - since, "no answer")}, 30, T + now
        )
    assert [raised.key.removeprefix("storage.unavailable") for raised in memory.unrecorded] == [
        ":kafka:7",
        ".resolved:kafka:7",
        ":kafka:8",
    ]


def test_an_outage_that_a_lost_monitor_raised_is_resolved_by_its_successor():
    recorded = outages.decide(outages.Memory(numbers={"kafka": 7}), {"kafka": Failure(T, 30, "no answer")}, 30, T + 30)
    successor = outages.Memory(numbers={"kafka": 7})
    outages.adopt(successor, recorded)
    assert [it.key for it in outages.decide(successor, {}, 30, T + 60)] == ["storage.unavailable.resolved:kafka:7"]


def test_the_memories_of_the_previous_release_are_read():
    dump = (Path(__file__).parents[2] / "audit/format_1/database.sql").read_text()
    stored = dict(re.findall(r"alert_memories VALUES \('(\w+)', \d+, '\\x(\w+)'", dump))
    read = {
        it.name: msgspec.json.decode(bytes.fromhex(stored[it.name]), type=it.memory)
        for it in CHECKS
        if it.name in stored
    }
    assert read.keys() == {"letters", "unrouted", "gaps"}
    assert (read["letters"].destinations["dying"].backoff.times, read["gaps"].offset) == (1, 22)


def test_a_journal_that_cannot_be_written_is_kept_in_memory(tmp_path):
    journal = Journal(tmp_path)
    journal.save()
    (tmp_path / "outages.json.new").mkdir()
    journal.memory.numbers["kafka"] = 7
    journal.save()
    with journal.locked() as ours, Journal(tmp_path).locked() as theirs:
        assert (ours, theirs, journal.memory.numbers) == (True, False, {"kafka": 7})


def test_a_monitor_that_restarts_during_an_outage_keeps_its_start():
    memory = outages.Memory()
    outages.decide(memory, {"kafka": Failure(T, 5, "no answer")}, 30, T + 5)
    (raised,) = outages.decide(memory, {"kafka": Failure(T + 20, 30, "no answer")}, 30, T + 50)
    assert raised.alert.details["since"] == when(T)


@pytest.mark.parametrize(("name", "verb"), [("relay", "replay"), ("crm", "list")])
def test_only_the_destination_that_made_a_loop_needs_its_dead_letters(name, verb):
    error = 'delivery loop: this event came back to the source "shop" through the destination "relay". Correct the url'
    (notice,) = dead_letters.decide(
        dead_letters.Memory(), [NewLetters(name, 1, 1, error, [], "unprepared")], {name}, T, 1
    )
    assert notice.command == f"hookyard dlq {verb} --destination {name}" and "Fix the destination" not in notice.message


def failing(memory, now, since=T, configured=("crm",), busy=("crm",), waiting=True):
    affected = {name: Affected(2, [], waiting) for name in busy}
    breakers = {name: Breaker(failing_since=since) for name in configured}
    return destinations.decide(memory, breakers, configured, busy, affected, 300, now)


@pytest.mark.parametrize("end", [{"configured": ()}, {"busy": ()}], ids=["removed", "nothing waits"])
def test_a_destination_is_failing_only_after_its_time_and_while_something_is_undelivered(end):
    memory = destinations.Memory()
    assert [kinds(failing(memory, T + seconds)) for seconds in (299, 300, 301)] == [[], ["destination.failing"], []]
    assert kinds(failing(memory, T + 302, **end)) == ["destination.failing.resolved"]
    assert not failing(memory, T + 303, **end)


def test_a_failing_destination_with_only_dead_letters_is_promised_no_retries():
    (notice,) = failing(destinations.Memory(), T + 300, waiting=False)
    assert notice.command == "hookyard dlq replay --destination crm" and "No retry is waiting" in notice.message


def test_a_clock_that_steps_back_an_hour_delays_no_alert_by_more_than_its_own_wait():
    back, memory = T - 3600, destinations.Memory()
    assert [kinds(failing(memory, now)) for now in (T + 1, back, back + 300)] == [[], [], ["destination.failing"]]

    memory = silence.Memory()
    steps = [(T, {"stripe": T}), (back, {}), (back + 50, {"stripe": back + 50}), (back + 110, {}), (back + 111, {})]
    found = [kinds(silence.decide(memory, {"stripe": 60}, last, now)) for now, last in steps]
    assert found == [[], [], [], [], ["source.silent"]]

    memory, queue = backlogs.Memory(), backlogs.Queue("crm", Lag("delivery", "topic", 0, 0, 1, 1))
    assert [list(backlogs.watch(memory, [queue], 300, now)) for now in (T, back, back + 300)] == [[], [], ["crm"]]


def test_thousands_of_new_types_make_a_few_alerts_and_a_senders_type_stays_out_of_the_shell():
    new = [NewType("crm", name, "id", None, True) for name in ["a; rm -rf ~", "--yes", *map(str, range(2998))]]
    notices, waiting = unrouted.decide(unrouted.Memory(), new, T)
    assert ([notice.count for notice in notices], waiting) == ([1] * 10 + [2990], [])
    assert notices[0].command == notices[1].command == "hookyard replay --source crm --missing"


@pytest.mark.parametrize("at_once", [1, 300])
def test_three_hundred_sources_with_an_unrouted_type_each_make_a_few_alerts(at_once):
    memory, waiting, notices = unrouted.Memory(), [], []
    for turn in range(1000):
        new = [NewType(f"s{n}", "ping", "id", None, True) for n in range(300)][turn * at_once :][:at_once]
        told, waiting = unrouted.decide(memory, waiting + new, T + 5 * turn)
        notices += told
    assert len(notices) <= 11 and sum(notice.count for notice in notices) == 300


def test_a_configuration_mistake_is_named_once_and_ends_when_no_process_has_it():
    def beat(problem):
        return Heartbeat(
            instance="a", host="h", pid=1, started_at=T, at=T, stages={"fanout": True}, config_problem=problem
        )

    memory = configuration.Memory()
    (notice,) = configuration.decide(memory, [beat(None), beat("line 3: no such key")])
    assert "line 3: no such key" in notice.message
    steps = [[beat("line 3: no such key")], [], [beat("line 4")], [beat(None)]]
    found = [kinds(configuration.decide(memory, living)) for living in steps]
    assert found == [[], [], ["config.invalid"], ["config.invalid.resolved"]]


def test_records_that_are_set_aside_keep_an_alert_open():
    memory = set_aside.Memory()
    found = [kinds(set_aside.decide(memory, count, T + n)) for n, count in enumerate((0, 1, 2, 0, 1))]
    assert found == [[], ["record.set_aside"], [], ["record.set_aside.resolved"], ["record.set_aside"]]


def test_an_ingress_that_stays_down_raises_an_alert_and_a_restart_does_not():
    memory = ingress_down.Memory()
    steps = [(0, T), (5, None), (10, T), (24, T), (25, T), (26, T), (27, None)]
    found = [(at, kind) for at, since in steps for kind in kinds(ingress_down.decide(memory, since, T + at))]
    assert found == [(25, "ingress.down"), (27, "ingress.down.resolved")]
