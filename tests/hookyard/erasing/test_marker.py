"""A marker in every place and form. After its erasure it is nowhere, and nothing brings it back."""

import gzip
import io
import json
import time
from urllib.parse import urlencode

from aiohttp import web

from audit.backup.archive import Archive
from audit.store import catching_up
from audit.store.catching_up import Missed
from backbone.model import ids
from backbone.model.records import RequestHead
from backbone.spool.queue import Entry, SpoolQueue
from backbone.topics.publisher import key_and_headers
from hookyard.operations.deliveries import destinations
from hookyard.operations.storage import backups
from ingress.intake import Intake
from tests.audit.support import inside, operate, problems, repair, wait_for_status, wait_until_committed
from tests.hookyard.console.clients import call
from tests.hookyard.erasing.traces import in_spool, in_tables, in_topics
from tests.support.waiting import until

TRACE = "zqjaneqz"
MARKER = f"{TRACE}@example.com"
TOPICS = ("events", "requests", "attempts", "dead-letter")


def event(id, type, email=MARKER):
    return {"id": id, "type": type, "email": email}


def make_gateway(new_gateway, sink):
    retries = {"fine": [], "echo": [], "dying": [], "late": ["1h"], "paused": [], "ordered": []}
    tables = {name: {"url": sink.url(name), "types": [name], "retry": retry} for name, retry in retries.items()}
    tables["ordered"]["order_by"] = "body.email || body.customer"
    sources = {
        "shop": {"provider": "hmac", "secrets": ["s3cret-of-shop"], "id_field": "id", "type_field": "type"},
        "crm": {"provider": "hubspot", "secrets": ["s3cret-of-crm"]},
    }
    gateway = new_gateway(sources=sources, destinations=tables)
    gateway.configure(destinations={"lake": {"topic": f"{gateway.prefix}-lake", "types": ["fine"]}})
    sink.answers |= dict.fromkeys(("dying", "late", "ordered"), lambda call: web.Response(status=500, body=call.body))
    sink.answers["echo"] = lambda _: web.Response(text=f"updated {MARKER}")
    return gateway


def plant(gateway):
    """Return the id of the first event."""

    def post(body, target="/in/shop", **headers):
        signed = gateway.signed("shop", body)
        assert gateway.post(target, signed.body, dict(signed.headers) | headers).status == 202

    first = gateway.send("shop", event("plain", "fine")).json["id"]
    gateway.send("shop", event("plain", "fine"))
    post(json.dumps(event("escaped", "fine", MARKER.upper())).replace("@", "\\u0040").encode())
    post(urlencode(event("form", "fine")).encode(), **{"Content-Type": "application/x-www-form-urlencoded"})
    post(gzip.compress(json.dumps(event("gzip", "fine")).encode()), **{"Content-Encoding": "gzip"})
    post(event("header", "fine", None), **{"X-Customer": MARKER})
    post(event("query", "fine", None), f"/in/shop?{urlencode({'for': MARKER})}")
    post(event(f"id-{MARKER}", "dying", None))
    for name in ("dying", "late", "paused"):
        post(event(name, name))
    post(event("in-order-1", "ordered"))
    post(event("in-order-2", "ordered"))
    post(event("echoed", "echo", "john@example.com"))
    post(event("innocent", "fine", "john@example.com"))
    assert gateway.post("/in/shop", json.dumps(event(f"forged-{MARKER}", "fine")).encode()).status == 401
    items = [{"eventId": n, "subscriptionType": "fine", "propertyValue": it} for n, it in enumerate([MARKER, "john"])]
    assert gateway.send("crm", items).status == 202
    gateway.produce("events", MARKER.encode())
    missed = Missed("listed", "listed", time.time(), body=json.dumps(event("listed", "fine")).encode())
    inside(gateway, lambda _, database: catching_up.add(database, "elsewhere", [missed], again=False))
    gateway.sql("insert into actions values ('1', now(), 'cli:ann', 'replay', %s)", f"provider_event_id=id-{MARKER}")

    for destination, status, count in (("fine", "delivered", 9), ("lake", "delivered", 9), ("echo", "delivered", 1)):
        wait_for_status(gateway, destination, status, count)
    wait_for_status(gateway, "late", "retrying", 1)
    gateway.wait_for_rows("select from dead_letters", 3)
    gateway.wait_for_rows("select from set_aside")
    gateway.wait_for_rows("select from events where outcome in ('rejected', 'batch', 'duplicate')", 3)
    gateway.wait_for_rows("select from alerts where type = 'delivery.dead_lettered' and subject = 'dying'")
    # As an earlier release wrote it.
    gateway.sql(
        "update other_attempts set error = %s where delivery_id like '%%.late'", f"HTTP 302 Found: to /{MARKER}"
    )
    wait_until_committed(gateway, *TOPICS)
    return first


def spool(gateway, body):
    signed, intake, now = gateway.signed("shop", body), Intake(gateway.config, "shop"), time.time()
    head = RequestHead("POST", signed.url, "127.0.0.1", list(signed.headers))
    [(received, content)] = intake.events(ids.new_id(now), head, intake.verify(head, signed.body, now), now)
    queue = SpoolQueue(gateway.config)
    assert queue.append([[Entry("events", now, *key_and_headers(received), content)]], 2**30) == [True]
    return queue


def back_up(gateway):
    operate(gateway, backups.back_up, file := io.BytesIO(), print)
    file.seek(0)
    return Archive(file)


def history(gateway):
    return gateway.sql("""
        select e.id, e.outcome, d.destination, d.status, b.body from events e
        left join deliveries d on d.event_id = e.id left join bodies b on b.event_id = e.id
        where e.source <> 'hookyard' and outcome not in ('rejected', 'batch') order by 1, 3
    """)


def answers(gateway):
    paths = ["/", "/api/status", "/api/actions", "/api/erasures", "/api/events/export", "/api/deliveries", "/api/gaps"]
    paths += [f"{api}/events/{row['id']}" for row in gateway.sql("select id from events") for api in ("", "/api")]
    paths += [f"/api/dead-letters/{row['delivery_id']}" for row in gateway.sql("select * from dead_letters")]
    found = {path: call(gateway, path) for path in [*paths, "/api/destinations/ordered/keys", "/erasures"]}
    assert {path: answer.status for path, answer in found.items() if answer.status != 200} == {}
    return {path for path, answer in found.items() if TRACE.encode() in answer.body.lower()}


def test_a_marker_is_erased_everywhere_and_nothing_brings_it_back(new_gateway, sink):
    gateway = make_gateway(new_gateway, sink)
    front = gateway.start("ingress", "fanout", "audit", "monitor", wait=False)
    gateway.start("delivery", "retry", "console")
    front.wait_until_ready()
    operate(gateway, destinations.pause, "paused")
    backup_of_nothing = back_up(gateway)
    first = plant(gateway)
    front.stop()
    backup_of_everything = back_up(gateway)
    ingress = gateway.start("ingress")
    assert gateway.send("shop", event(f"lagging-{MARKER}", "fine")).status == 202
    assert gateway.post("/in/shop", json.dumps(event("lagging", "fine")).encode()).status == 401
    ingress.stop()
    still_open = spool(gateway, event(f"spooled-{MARKER}", "fine"))
    sent = len(sink.calls)

    assert in_tables(gateway, TRACE) >= {
        *("bodies.body", "bodies.envelope", "other_attempts.response", "other_attempts.error"),
        *("deliveries.first_response", "dead_letters.response"),
        *("events.provider_event_id", "events.unverified_ids", "dead_letters.job_id", "set_aside.body"),
        *("outbox.order_key", "deliveries.order_key", "missed_events.body", "actions.subject"),
    }
    assert in_spool(gateway, TRACE) and answers(gateway)

    done = gateway.run("erase", "--containing", MARKER.title(), "--yes")

    assert "6 unfinished deliveries will end without being sent: 2 to dying, 1 to late, 2 to ordered" in done.stderr
    assert f"lake (the stream {gateway.prefix}-lake, 7 events)" in done.stdout
    assert "Kafka's copies are due to go by" in done.stdout
    assert in_tables(gateway, TRACE) == in_spool(gateway, TRACE) == answers(gateway) == set()
    assert TRACE not in (done.stdout + done.stderr).lower()
    del still_open

    # The stages that lagged catch up, the paused destination goes on, and providers send their events again.
    gateway.start("ingress", "fanout", "audit", "monitor")
    operate(gateway, destinations.resume, "paused")
    operate(gateway, destinations.retry_now, "late")
    wait_for_status(gateway, "fine", "erased", 2)
    for again in (event("plain", "fine"), event(f"id-{MARKER}", "dying", None), event(f"spooled-{MARKER}", "fine")):
        assert gateway.outcome(gateway.send("shop", again)) == "duplicate"
    wait_until_committed(gateway, *TOPICS, "destination.paused", "retry.1h")
    assert call(gateway, f"/api/events/{first}/replay", {}).json["error"].endswith("it has been erased.")
    assert call(gateway, "/api/events/replay", {"status": "erased"}).json["count"] == 0
    assert call(gateway, "/api/dead-letters/replay", {"all": True}).json["count"] == 0
    assert call(gateway, "/api/sources/shop/recover", {}).json["recovered"] == 0
    assert inside(gateway, lambda _, database: catching_up.held(database, "elsewhere", ["listed", "x"])) == {"listed"}
    assert repair(gateway).found.ok
    assert in_tables(gateway, TRACE) == set()
    before = history(gateway)
    assert sorted(json.loads(row["body"])["id"] for row in before if row["body"] and b"email" in row["body"]) == [
        *("echoed", "innocent", "innocent")
    ]
    totals = call(gateway, f"/api/report?month={time.strftime('%Y-%m', time.gmtime())}").json["totals"]
    assert (totals["deliveries"], totals["delivered"], totals["erased"]) == (29, 19, 10)
    listed = call(gateway, "/api/reconcile?source=shop", ["plain", "late", f"id-{MARKER}"]).json
    assert (listed["ok"], listed["totals"]["delivered"], listed["totals"]["erased"]) == (True, 1, 2)

    for backup in (backup_of_everything, backup_of_nothing):
        if backup is backup_of_everything:  # As on a new server, where only Kafka knows of the erasure.
            gateway.sql("truncate erasures, erasure_items, erased")
        assert operate(gateway, backups.restore, backup, print).report.ok
        assert in_tables(gateway, TRACE) == set()
        assert history(gateway) == before

    [erasure] = call(gateway, "/api/erasures").json["items"]
    assert erasure["state"] != "closed" and in_topics(gateway, TRACE) >= {"events", "attempts"}

    def trim():
        return call(gateway, f"/api/erasures/{erasure['id']}/trim", {}).json["state"] == "closed"

    until(trim, lambda: f"the erasure to close: {call(gateway, '/api/erasures').json}")
    assert in_topics(gateway, TRACE) == in_tables(gateway, TRACE) == in_spool(gateway, TRACE) == set()
    assert answers(gateway) == set()
    assert TRACE not in gateway.logs.lower().replace(f"id-{MARKER}", "")  # A logged alert names its events' ids.
    assert problems(gateway) == {} and len(sink.calls) == sent
