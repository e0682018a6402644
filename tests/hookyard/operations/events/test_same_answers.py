"""The command line, the API, the pages, the exports and the SQL views answer a question in the same way."""

import csv
import io
import json
import subprocess
from urllib.parse import quote

import pytest

from audit.upkeep import backfill
from tests.audit.support import inside
from tests.hookyard.console.clients import call
from tests.support.waiting import until

SOURCES = ("stripe", "deaths", "tailed", "followed", "renamed")


@pytest.fixture(scope="module")
def gateway(module_gateway, module_sink):
    sources = {name: {"provider": "stripe", "secrets": ["whsec_s"]} for name in SOURCES}
    once = {"retry": [], "pause_after": "never"}
    gateway = module_gateway(
        sources=sources | {"hubspot": {"provider": "hubspot", "secrets": ["s"]}, "form": {"provider": "none"}},
        destinations={
            "billing": {"url": module_sink.url("billing"), "sources": ["stripe", "deaths"]},
            "crm": {"url": module_sink.url("crm"), "sources": ["deaths"], **once},
            "late": {"url": module_sink.url("late"), "sources": ["tailed"], **once},
            "removed": {"url": module_sink.url("removed"), "sources": ["renamed"]},
        },
    )
    gateway.start("ingress", "delivery", "retry", "audit", "console")
    gateway.fanout = gateway.start("fanout")
    return gateway


def items(gateway, target):
    answer = call(gateway, target)
    assert answer.status == 200, answer.body
    return answer.json["items"]


def names(rows):
    return sorted(row["provider_event_id"] for row in rows)


def wait_for_deliveries(gateway, destination, status, count):
    gateway.wait_for_rows(f"select from deliveries where destination = '{destination}' and status = '{status}'", count)


def test_dead_means_that_it_still_needs_an_operator(gateway, module_sink):
    module_sink.answers["crm"] = 500
    sent = {
        name: gateway.send("deaths", {"id": name}).json["id"] for name in ("open", "fixed", "again", "dropped", "back")
    }
    gateway.wait_for_rows("select from dead_letters where destination = 'crm'", 5)
    call(gateway, "/api/dead-letters/replay", {"ids": ["crm:again"]})
    gateway.wait_for_rows("select from dead_letters where destination = 'crm'", 6)
    wait_for_deliveries(gateway, "crm", "dead", 6)
    module_sink.answers["crm"] = 200
    call(gateway, "/api/dead-letters/discard", {"ids": ["crm:dropped", "crm:back"]})
    call(gateway, "/api/dead-letters/replay", {"ids": ["crm:fixed"]})
    call(gateway, "/api/events/back/replay", {"to": "crm"})
    wait_for_deliveries(gateway, "crm", "delivered", 2)
    wait_for_deliveries(gateway, "billing", "delivered", 5)

    right = {"dead": ["again", "open"], "replayed": ["again", "back", "fixed"], "discarded": ["dropped"]}
    for status, expected in right.items():
        query = f"source=deaths&status={status}"
        assert names(items(gateway, f"/api/events?{query}")) == expected
        deliveries = items(gateway, f"/api/deliveries?{query}")
        assert (names(deliveries), {row["status"] for row in deliveries}) == (expected, {status})
        page = call(gateway, f"/events?{query}").body.decode()
        assert sorted(name for name, event_id in sent.items() if event_id in page) == expected
        replay = call(gateway, "/api/events/replay", {"source": "deaths", "status": status, "dry_run": True})
        assert replay.json["destinations"] == {"crm": len(expected)}
    assert names(gateway.json("events", "list", "--source=deaths", "--status=dead")) == right["dead"]
    assert names(gateway.json("deliveries", "list", "--destination=crm", "--status=replayed")) == right["replayed"]
    assert sorted(row["event"]["id"] for row in items(gateway, "/api/dead-letters?destination=crm")) == right["dead"]

    final = {"open": "dead", "fixed": "delivered", "again": "dead", "dropped": "discarded", "back": "delivered"}
    export = call(gateway, "/api/events/export?source=deaths&format=csv").body.decode()
    assert export.startswith("id,received_at,source,type,provider_event_id,verified,outcome,reason,duplicate_of,size,")
    assert {row["provider_event_id"]: row["results"] for row in csv.DictReader(io.StringIO(export))} == {
        name: f"billing=delivered crm={status}" for name, status in final.items()
    }
    lines = map(json.loads, call(gateway, "/api/events/export?source=deaths").body.splitlines())
    assert {row["provider_event_id"]: row["results"]["crm"] for row in lines} == final
    view = gateway.sql("select * from analytics_deliveries where destination = 'crm'")
    assert {(row["event_id"], row["final_status"]) for row in view} == {(sent[name], final[name]) for name in final}
    assert sum(row["status"] == "dead" for row in view) == 4


def test_a_rejected_request_is_found_by_its_id_and_is_never_taken_for_the_event(gateway):
    def forge(event_id):
        assert gateway.post("/in/stripe", json.dumps({"id": event_id}).encode()).status == 401

    forge("evt_real")
    real = gateway.send("stripe", {"id": "evt_real"}).json["id"]
    for event_id in ("evt_real", "evt_lost", "evt_lost"):
        forge(event_id)
    gateway.post("/in/hubspot", b'[{"eventId": 11}, {"eventId": 12}]')
    gateway.wait_for_rows("select from events where source in ('stripe', 'hubspot')", 6)

    listed = gateway.run("events", "list", "--provider-event-id", "evt_lost").stdout
    assert listed.count("evt_lost (unverified)") == 2
    assert "evt_lost (unverified)" in gateway.run("events", "show", "evt_lost").stdout
    assert b"(unverified)" in call(gateway, "/events/evt_lost").body
    assert [
        (row["provider_event_id"], row["verified"]) for row in items(gateway, "/api/events?provider_event_id=12")
    ] == [("12", False)]
    assert "was rejected" in call(gateway, "/api/events/evt_lost/replay", {}).json["error"]

    assert len(items(gateway, "/api/events?provider_event_id=evt_real")) == 3
    event = call(gateway, "/api/events/evt_real").json
    assert (event["id"], event["duplicates"]) == (real, [])
    assert call(gateway, "/find?q=evt_real").headers["Location"] == f"/events/{real}"
    assert call(gateway, "/api/events/evt_real/replay", {"dry_run": True}).json["count"] == 1
    assert len(gateway.sql("select from analytics_requests where provider_event_id = 'evt_real'")) == 1

    gateway.sql("update events set unverified_ids = null")  # As an earlier release stored them.
    inside(gateway, lambda connections, database: backfill.read_rejected_ids(database, connections.config.providers))
    assert len(items(gateway, "/api/events?provider_event_id=evt_lost")) == 2


def test_pasted_spaces_hide_nothing_and_a_form_is_searched_as_it_is_shown(gateway):
    gateway.post("/in/form", b"email=carl%40example.com", {"Content-Type": "application/x-www-form-urlencoded"})
    sent = [gateway.send("stripe", {"id": name, "type": "pasted.type"}).json["id"] for name in ("evt_p", "evt_own ")]
    gateway.wait_for_rows("select from events where type = 'pasted.type' or source = 'form'", 3)
    assert len(items(gateway, f"/api/events?q={quote('email = carl@example.com')}")) == 1
    assert names(items(gateway, "/api/events?provider_event_id=evt_own%20")) == ["evt_own "]
    for space in map(quote, " \t\xa0\u200b\ufeff"):
        assert names(items(gateway, f"/api/events?provider_event_id={space}evt_p{space}")) == ["evt_p"]
        assert len(items(gateway, f"/api/deliveries?type={space}pasted.*{space}&source=stripe{space}")) == 2
        for name in ("evt_p", sent[0]):
            assert call(gateway, f"/api/events/{name}{space}").json["id"] == sent[0]
            assert call(gateway, f"/find?q={space}{name}").headers["Location"] == f"/events/{sent[0]}"


def test_a_mistyped_name_is_refused_and_one_from_the_history_is_not(gateway):
    for command in (("events", "list"), ("events", "tail"), ("deliveries", "list"), ("dlq", "list")):
        done = gateway.run(*command, "--source", "strpe", check=False)
        assert (done.returncode, "no such source; did you mean stripe?" in done.stderr) == (2, True)
    for path in (
        "/events",
        "/dead-letters",
        "/api/events",
        "/api/events/export",
        "/api/deliveries",
        "/api/dead-letters",
    ):
        answer = call(gateway, f"{path}?destination=biling")
        assert (answer.status, b"no such destination; did you mean billing?" in answer.body) == (400, True)
    for path in ("/api/events/replay", "/api/dead-letters/replay", "/api/dead-letters/discard"):
        assert "did you mean stripe?" in call(gateway, path, {"source": "strpe"}).json["error"]

    gateway.send("renamed", {"id": "old"})
    wait_for_deliveries(gateway, "removed", "delivered", 1)
    gateway.reconfigure(sources={"renamed": None}, destinations={"removed": None})
    assert names(gateway.json("events", "list", "--source", "renamed", "--destination", "removed")) == ["old"]
    assert items(gateway, "/api/dead-letters?source=renamed&destination=removed") == []


@pytest.fixture
def running(gateway, tmp_path):
    """Starts a command, and returns a function that gives the JSON lines that it has printed."""
    processes = []

    def start(*arguments):
        path = tmp_path / str(len(processes))
        with path.open("wb") as output:
            processes.append(subprocess.Popen(gateway.argv(*arguments, "--json"), stdout=output))
        return lambda: [json.loads(line) for line in path.read_text().split("\n")[:-1]]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_no_follower_misses_an_event_that_is_recorded_after_a_newer_one(gateway, module_sink, running):
    first = gateway.send("followed", {"id": "first"}).json["id"]
    gateway.wait_for_rows("select from events where source = 'followed'")
    printed = [
        running("events", "tail", "--source=followed"),
        running("listen", "--source=followed", "--since=1h", "--to", module_sink.url("laptop")),
    ]
    until(lambda: all(lines() for lines in printed), "the commands to start")
    gateway.fanout.stop()
    gateway.send("followed", {"id": "lagging"})
    gateway.post("/in/followed", b"{}")
    gateway.wait_for_rows("select from events where source = 'followed'", 2)
    # As if fan-out had been down for a minute before this request came.
    gateway.sql("""
        insert into events (id, received_at, log_offset, size, verified, source, outcome)
        select analytics_id_at(at) || '00000000000', at, 0, 0, false, 'followed', 'handshake'
        from (values (now() + interval '1 minute')) as later(at)
    """)
    page = until(
        lambda: len((page := call(gateway, f"/api/events?source=followed&after={first}").json)["items"]) == 2 and page,
        "both requests",
    )
    gateway.fanout = gateway.start("fanout")

    for after in (page["cursor"], page["items"][-1]["id"]):
        found = until(lambda after=after: items(gateway, f"/api/events?source=followed&after={after}"), "the event")
        assert names(found) == ["lagging"]
    for lines in printed:
        until(lambda lines=lines: lines()[-1]["provider_event_id"] == "lagging", "the event to be printed")
    assert [len(lines()) for lines in printed] == [4, 2]


def test_tail_prints_an_event_that_reaches_the_status_later(gateway, module_sink, running):
    module_sink.answers["late"] = 500
    gateway.send("tailed", {"id": "before"})
    wait_for_deliveries(gateway, "late", "dead", 1)
    call(gateway, "/api/destinations/late/pause", {})
    gateway.send("tailed", {"id": "paused"})
    wait_for_deliveries(gateway, "late", "pending", 1)
    printed = running("events", "tail", "--source=tailed", "--status=dead")
    replayed = running("events", "tail", "--destination=late", "--status=replayed")
    until(printed, "the command to start")
    gateway.send("tailed", {"id": "new"})
    call(gateway, "/api/destinations/late/resume", {})
    until(lambda: len(printed()) >= 3, "both deaths")
    assert names(printed()) == ["before", "new", "paused"]
    # The letter is written from another topic than the attempt that made the delivery dead.
    gateway.wait_for_rows("select from dead_letters where destination = 'late'", 3)
    call(gateway, "/api/dead-letters/replay", {"ids": ["late:new"]})
    assert names(until(replayed, "the replayed event")) == ["new"]
