"""`hookyard replay`: one event, and all that match."""

import subprocess

import pytest

from tests.delivery.traffic import (
    Gate,
    destinations,
    id_of,
    send,
    send_batch,
    times_each,
    wait_for_letters,
    wait_for_status,
    wait_until_drained,
)
from tests.support.waiting import until


@pytest.fixture(scope="module")
def gateway(started):
    return started(
        one={},
        also={"types": ["one"]},
        elsewhere={},
        keyed={},
        busy={"concurrency": 4},
        killed={"concurrency": 2, "timeout": "200s"},
        choosy={"filter": "body.wanted"},
    )


def replays(sink, name):
    return sink.of(name, lambda call: call.headers["Hookyard-Replay"] == "true")


def test_one_event_goes_to_all_that_take_it_or_to_the_one_named(gateway, sink):
    event = send(gateway, "one", "evt")
    wait_for_status(gateway, "one", "delivered")
    assert gateway.json("replay", event)[0]["destinations"] == {"one": 1, "also": 1}
    assert gateway.json("replay", event, "--to", "elsewhere")[0]["destinations"] == {"elsewhere": 1}
    first, again = sink.wait("one", 2)
    assert (again.key, again.body, again.headers["Hookyard-Replay"]) == (first.key, first.body, "true")
    assert [call.key for call in sink.wait("also", 2)] == ["also:in:evt"] * 2
    assert [call.body for call in sink.wait("elsewhere")] == [first.body]


def test_a_new_key_is_fresh_and_stays_when_that_replay_dies_and_is_replayed(gateway, sink):
    event = send(gateway, "keyed", "mishandled")
    wait_for_status(gateway, "keyed", "delivered")
    sink.answers["keyed"] = 500
    gateway.run("replay", event, "--new-key")
    wait_for_letters(gateway, "keyed")
    sink.answers["keyed"] = 200
    assert gateway.json("replay", "--destination", "keyed", "--status", "dead", "--yes")[0]["count"] == 1
    original, fresh, again = sink.wait("keyed", 3)
    assert original.key != fresh.key == again.key
    assert original.headers["webhook-id"] != fresh.headers["webhook-id"] == again.headers["webhook-id"]
    assert gateway.sql("select from unresolved_dead_letters where destination = 'keyed'") == []


def test_a_backfill_covers_every_match_and_says_the_count_first(gateway, sink):
    send_batch(gateway, "old", range(2100))
    gateway.wait_for_rows("select from events where type = 'old'", 2100)
    gateway.reconfigure(destinations=destinations(sink, new={"types": ["old"]}))
    unasked = gateway.run("replay", "--to", "new", check=False)
    assert "2,100 deliveries (2,100 to new) to replay." in unasked.stderr
    assert gateway.sql("select from deliveries where destination = 'new'") == []

    done = gateway.run("replay", "--to", "new", "--yes")
    assert "Replayed 2,100 deliveries" in done.stdout
    wait_for_status(gateway, "new", "delivered", 2100)
    assert times_each(sink.of("new")) == dict.fromkeys(range(2100), 1)
    assert gateway.json("replay", "--to", "new", "--missing", "--yes")[0]["count"] == 0


def in_background(gateway, *arguments, stderr=subprocess.DEVNULL):
    return subprocess.Popen(gateway.argv(*arguments), stdout=subprocess.DEVNULL, stderr=stderr)


def test_a_live_event_does_not_wait_behind_a_bulk_replay(gateway, sink):
    send_batch(gateway, "busy", range(200))
    wait_for_status(gateway, "busy", "delivered", 200)
    gate = sink.answers["busy"] = Gate()
    with in_background(gateway, "replay", "--destination", "busy", "--yes", stderr=subprocess.PIPE) as command:
        until(lambda: replays(sink, "busy"), "the replay to begin")
        assert any(line.endswith(b" of 200 sent\n") for line in command.stderr)
        send(gateway, "busy", "live")
        until(lambda: any(b'"live"' in m.value() for m in gateway.records("destination.busy")), "the live event")
        gate.open = True
        sink.wait("busy", where=lambda call: id_of(call) == "live")
        command.kill()
    assert [id_of(call) for call in sink.of("busy")[200:]].index("live") < 20


def test_a_killed_replay_is_finished_by_typing_it_again_and_nothing_goes_twice(gateway, sink):
    send_batch(gateway, "killed", range(20))
    wait_for_status(gateway, "killed", "delivered", 20)
    gate, words = Gate(), ("replay", "--type", "killed", "--since", "1h", "--new-key", "--yes")
    sink.answers["killed"] = gate
    with in_background(gateway, *words) as command:
        gateway.wait_for_rows("select from deliveries where destination = 'killed' and replay > 0", 20)
        until(lambda: len(gateway.sql("select from outbox where destination = 'killed'")) <= 16, "both first rounds")
        command.kill()
    gate.open = True
    send(gateway, "killed", "later")
    wait_for_status(gateway, "killed", "delivered", 41)

    [result] = gateway.json(*words)
    assert (result["count"], result["earlier"]) == (21, 20)
    wait_for_status(gateway, "killed", "delivered", 42)
    wait_until_drained(gateway, "delivery", "destination.killed")
    assert times_each(replays(sink, "killed")) == dict.fromkeys([*range(20), "later"], 1)
    assert gateway.json(*words, "--dry-run")[0]["earlier"] == 0


def test_repeating_deliveries_does_not_slip_past_the_filter(gateway, sink):
    send(gateway, "choosy", "yes", wanted=True)
    unwanted = send(gateway, "choosy", "no", wanted=False)
    gateway.wait_for_rows("select from events where type = 'choosy'", 2)
    gateway.run("replay", unwanted, "--to", "choosy")
    gateway.run("replay", "--destination", "choosy", "--yes")
    wait_for_status(gateway, "choosy", "filtered")
    wait_for_status(gateway, "choosy", "delivered", 3)
    assert times_each(sink.of("choosy")) == {"yes": 2, "no": 1}


def test_a_backfill_sends_only_what_passes_the_filter(gateway, sink):
    for id, wanted in (("this", True), ("not-this", False)):
        send(gateway, "earlier", id, wanted=wanted)
    gateway.wait_for_rows("select from events where type = 'earlier'", 2)
    added = {"sifting": {"types": ["earlier"], "filter": "body.wanted"}, "taking": {"types": ["earlier"]}}
    gateway.reconfigure(destinations=destinations(sink, **added))
    [result] = gateway.json("replay", "--type", "earlier", "--missing", "--yes")
    assert result["destinations"] == {"sifting": 1, "taking": 2}
    assert [id_of(call) for call in sink.wait("sifting")] == ["this"]


def test_a_misspelt_source_is_not_taken_for_nothing_to_do(gateway):
    assert '"inn": no such source' in gateway.run("replay", "--source", "inn", "--yes", check=False).stderr
