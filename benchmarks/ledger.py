"""How the ledger's check fares with ten times the history: python -m benchmarks.ledger [EVENTS [RETRIES]]

Exits with 1 if a check of ten times EVENTS takes more than 1.5 times as long, or a total is wrong.
"""

import asyncio
import contextlib
import resource
import statistics
import sys
import tempfile
import time

from audit.database import Database
from audit.database.migrate import migrate
from audit.ledger import inspection
from audit.ledger.findings import Report
from backbone.config.settings import DAY
from backbone.model.records import Delivery, Event
from backbone.runtime.connections import Connections
from backbone.topics.provisioning import ensure_topics
from tests.audit.ledger.filling import fill
from tests.support.gateway import Gateway
from tests.support.servers import shared_servers

TARGET = 1.5
_ROUNDS = 9
_TRAFFIC = 1000
"""Events that arrive between two checks."""

_RETRYING = """
with oldest as (select id from deliveries where status = 'delivered' and replay = 0 order by id limit %(retries)s)
update deliveries set status = 'retrying' where id in (table oldest)
"""


async def put_on_tier(connections: Connections, database: Database) -> None:
    after, sql = "", "select id, event_id from deliveries where status = 'retrying' and id > %(after)s order by id"
    while rows := await database.rows(sql + " limit 5000", {"after": after}):
        after, sends = rows[-1]["id"], []
        for name, event_id in (row.values() for row in rows):
            event = Event(
                id=event_id,
                source="shop",
                key=event_id,
                provider_event_id=None,
                type=None,
                received_at=0,
                verified=True,
                headers=[],
            )
            delivery = Delivery(id=name, destination="crm", event=event)
            sends.append(connections.publisher.to_tier(3600, delivery, event_id.encode() * 85))
        errors = [await send for send in sends]
        assert not any(errors)


async def timed_check(connections: Connections, database: Database, *, full: bool = False) -> tuple[float, Report]:
    began = time.monotonic()
    report = await inspection.check(connections, database, full=full)
    assert report.ok, report
    return time.monotonic() - began, report


async def measure(gateways: dict[int, Gateway], retries: int) -> bool:
    """The two histories take turns, so that other work on the machine slows both alike."""
    now, opened = time.time(), dict[int, tuple[Connections, Database]]()
    times: dict[int, list[float]] = {events: [] for events in gateways}
    async with contextlib.AsyncExitStack() as stack:
        for events, gateway in gateways.items():
            connections = await stack.enter_async_context(Connections(gateway.config))
            database = await stack.enter_async_context(Database(gateway.postgres_url))
            opened[events] = connections, database
            await migrate(database)
            await ensure_topics(connections.admin, gateway.config)
            await fill(database, events, now - 31 * DAY, 29)
            await database.execute(_RETRYING, {"retries": retries})
            await database.execute("vacuum analyze")
            await put_on_tier(connections, database)
            await timed_check(connections, database)
        for number in range(_ROUNDS):
            for events, (connections, database) in opened.items():
                await fill(database, _TRAFFIC, now - DAY + number * 3600, 1 / 24)
                times[events].append((await timed_check(connections, database))[0])
        for events, (connections, database) in opened.items():
            _, plain = await timed_check(connections, database)
            took, full = await timed_check(connections, database, full=True)
            assert (plain.requests, plain.deliveries) == (full.requests, full.deliveries), (plain, full)
            assert (sum(full.requests.values()), full.deliveries["waiting"]) == (events + _ROUNDS * _TRAFFIC, retries)
            print(f"{events:,} events: check {statistics.median(times[events]):.3f} s, check --full {took:.2f} s")
    short, long = map(statistics.median, times.values())
    print(f"ten times the history: {long / short:.2f} times as long (at most {TARGET}), with {retries:,} retries")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")
    return long / short <= TARGET


def main(events: int = 500_000, retries: int = 1000) -> int:
    destinations = {"crm": {"url": "http://127.0.0.1:9/", "retry": ["1h"]}}
    with shared_servers() as servers, contextlib.ExitStack() as stack:
        gateways = {}
        for size in (events, 10 * events):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            gateways[size] = Gateway(servers, folder, destinations=destinations)
            stack.callback(gateways[size].delete_topics)
        return 0 if asyncio.run(measure(gateways, retries)) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
