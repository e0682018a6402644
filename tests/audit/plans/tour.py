"""Makes a gateway with a filled history run every statement of the hot path, the monitor and the console."""

import asyncio
import json
import sys
from dataclasses import replace

import psycopg

from audit.database import Database
from audit.database.migrate import migrate
from backbone.runtime.connections import Connections
from tests.audit.plans import judging, rare, recording
from tests.support import filling
from tests.support.gateway import PIPELINE, TOKEN, request
from tests.support.servers import ROOT
from tests.support.waiting import until

PAGES = ["/", "/?window=7d", "/events", "/events/{middle}", "/dead-letters", "/sources", "/destinations", "/actions"]
FILTERS = [
    *("source=stripe", "source=legacy"),
    *("type=invoice.paid", "type=invoice.*", "type=pull_request", "type=*.closed", "type=account.closed", "type=none"),
    *("verified=yes", "verified=no"),
    *("outcome=routed", "outcome=rejected", "outcome=duplicate", "outcome=handshake"),
    *("destination=billing", "destination=archive"),
    *("status=delivered", "status=dead", "status=discarded", "status=retrying"),
    *("provider_event_id={provider_id}", "since=6h", "until=29d", "since=16d&until=15d", "before={middle}"),
    *("source=stripe&type=invoice.*&until=15d", "source=github&outcome=rejected", "destination=crm-sync&status=dead"),
]
API = ["/api/status", "/api/events?after={middle}", "/api/dead-letters", "/api/deliveries"] + [
    f"/api/deliveries?{query}"
    for query in (
        *("source=stripe", "source=legacy", "type=account.closed", "type=invoice.*", "destination=billing"),
        *("destination=archive", "status=dead", "status=discarded", "provider_event_id={provider_id}", "until=29d"),
    )
]
LISTINGS = [*PAGES, *(f"/events?{query}" for query in FILTERS), *API]

_MORE_PAGES = [
    *("/api/events?after=0", "/api/events?after=0&source=legacy", "/api/events?status=replayed"),
    *("/api/deliveries/{middle}.crm-sync", "/api/dead-letters/{letter}", "/find?q={provider_id}"),
    *("/api/dead-letters?destination=billing", "/api/dead-letters?destination=crm-sync&offset=100"),
    *("/destinations/in-order/keys", "/sources/stripe/watch", "/metrics"),
]
_ACTIONS = [
    ("/api/dead-letters/replay", {"all": True, "dry_run": True}),
    ("/api/dead-letters/discard", {"all": True, "dry_run": True}),
    ("/api/dead-letters/replay", {"destination": "broken"}),
    ("/api/dead-letters/replay", {"ids": ["{letter}"]}),
    ("/api/dead-letters/discard", {"ids": ["{other_letter}"]}),
    ("/api/events/{live}/replay", {}),
    ("/api/events/replay", {"source": "stripe", "since": "10m"}),
    ("/api/sources/stripe/recover", {"since": "10m", "dry_run": True}),
    ("/api/destinations/crm-sync/retry-now", {}),
]


def tables(url):
    """The configuration. `url` gives a destination's URL from a path, and one that begins with "fail" must fail."""
    more = {
        "in-order": {"url": url("in-order"), "sources": ["live"], "order_by": "source"},
        "broken": {"url": url("fail"), "sources": ["live"], "retry": [], "pause_after": "never"},
    }
    return {
        "sources": filling.SOURCES | {"live": filling.SOURCES["github"]},
        "destinations": filling.destinations(url) | more,
        "retention": filling.RETENTION,
    }


def examples(gateway):
    """The ids that the pages' targets name."""
    [event] = gateway.sql(
        """
        select id, provider_event_id from events
        where outcome = 'routed' and source = 'stripe' and id > (
            select lpad(to_hex((min(position) + max(position)) / 2), 13, '0') from events)
        order by id limit 1
        """
    )
    return {"middle": event["id"], "provider_id": event["provider_event_id"]}


def run(gateway):
    """Return the watched statements. It fails if one of the required functions has not run."""
    path, required, statements = gateway.folder / "statements", judging.required(), []
    path.write_bytes(b"")
    usual = gateway.argv
    gateway.argv = lambda *arguments: [sys.executable, "-m", recording.__name__, path, *usual(*arguments)[4:]]
    process = gateway.start(*PIPELINE, "monitor", "console", env={"PYTHONPATH": str(ROOT)})
    gateway.argv = usual

    def missing():
        statements.extend(recording.read(file))
        return sorted(required - {name for statement in statements for name in statement.callers})

    try:
        with path.open("rb") as file:
            ids = examples(gateway) | _send_events(gateway)
            _use_the_console(gateway, ids)
            with recording.recording(statements.append):
                asyncio.run(_ask_what_is_rare(gateway, ids))
            until(lambda: not missing(), lambda: f"these to run; call them in {rare.__name__}: {missing()}", 45)
    finally:
        process.kill()
    return [it for it in statements if judging.is_watched(judging.named(it))]


def _send_events(gateway):
    sent = [gateway.send(source, id=f"live-{n}") for n, source in enumerate(["stripe", "github", "live", "live"])]
    sent += [gateway.send("stripe", id="live-0", type=type) for type in (None, "another.type")]
    assert gateway.post("/in/stripe", b'{"id": "forged"}').status == 401
    first = sent[0].json["id"]
    gateway.wait_for_rows(f"select from deliveries where id > '{first}' and status = 'delivered'", 5)
    gateway.wait_for_rows("select from open_dead_letters where destination = 'broken'", 2)
    letters = gateway.sql(
        "select job_id from open_dead_letters where destination = 'crm-sync' order by died_at limit 2"
    )
    return {"live": first, "letter": letters[0]["job_id"], "other_letter": letters[1]["job_id"]}


def _use_the_console(gateway, ids):
    asked = [("GET", target, "") for target in [*LISTINGS, *_MORE_PAGES]]
    asked += [("POST", target, json.dumps(body)) for target, body in _ACTIONS]
    for method, target, body in asked:
        for name, value in ids.items():
            target, body = (text.replace(f"{{{name}}}", value) for text in (target, body))
        answer = request(gateway.console_port, method, target, body.encode(), {"Authorization": f"Bearer {TOKEN}"})
        assert answer.status < 400, f"{target}: {answer.status} {answer.body[-1000:]}"


async def _ask_what_is_rare(gateway, ids):
    async with Connections(gateway.config) as connections, Database(gateway.postgres_url) as database:
        await rare.ask(connections, database, ids)


async def _when_empty(url, statements):
    """The prepared statements again, planned for tables that are known to be empty."""
    found, again = [], []
    async with Database(url) as database:
        await migrate(database)
        await database.execute("analyze")
    for statement in {it.sql: it for it in statements if it.prepared and judging.reads_large_tables(it)}.values():
        kind = psycopg.AsyncRawCursor if isinstance(statement.parameters, list) else psycopg.AsyncCursor
        async with await psycopg.AsyncConnection.connect(url) as connection:
            for name, value in statement.settings.items():
                await connection.execute("select set_config(%s, %s, false)", [name, value])
            with recording.recording(found.append):
                await kind(connection).execute(statement.sql, statement.parameters, prepare=True)
            await connection.rollback()
        assert found[-1].scans, statement.sql
        again.append(replace(found[-1], callers=statement.callers))
    return again


def faults(gateway, statements, servers):
    """A line for each statement of a tour that has a bad plan."""
    judge, empty = judging.Judge(gateway), servers.new_database()
    statements = statements + asyncio.run(_when_empty(empty, statements))
    found = {it.sql: f"{'; '.join(wrong)}: {_end_of(it)}" for it in statements if (wrong := judge.faults(it))}
    return sorted(found.values())


def _end_of(statement):
    return f"… {' '.join(statement.sql.split())[-300:]} {str(statement.parameters)[:200]}"
