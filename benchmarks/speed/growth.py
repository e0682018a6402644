"""What a long history costs. It is written once, and shared by the measurements that need it."""

import asyncio
import time

from audit.database import Database
from audit.ledger import inspection
from backbone.runtime.connections import Connections
from backbone.topics.provisioning import ensure_topics
from benchmarks.speed import rig
from benchmarks.speed.rates import delivered
from benchmarks.speed.rounds import Measure, Row
from tests.audit.plans import judging, tour
from tests.deploy import disk
from tests.support import filling

DAYS = 399
PARTS = 19


def installed(bench):
    tables = tour.tables(lambda path: bench.load.url(path if path.startswith("fail") else f"other-{path}"))
    tables["sources"]["bench"] = rig.SOURCE
    tables["destinations"]["one"] = bench.to("one", sources=["bench"])
    return rig.installed(bench.servers, bench.folder, **tables)


async def filled(bench, count):
    """A gateway that does not run, with so many events. The number of open dead letters is always the same."""

    def fill():
        gateway, began = bench.kept.enter_context(installed(bench)), time.monotonic()
        gateway.run("migrate")
        filling.fill(gateway, count, days=DAYS, letters=bench.letters, parts=PARTS)
        asyncio.run(check(gateway))  # The first check reads everything.
        gateway.sql("checkpoint")
        bench.notes.append(f"Storing and checking {count:,} events took {time.monotonic() - began:.0f} s.")
        return gateway

    if count not in bench.filled:
        bench.filled[count] = await asyncio.to_thread(fill)
    return bench.filled[count]


async def check(gateway):
    """The seconds that a check of the ledger takes."""
    async with Connections(gateway.config) as connections, Database(gateway.postgres_url) as database:
        await ensure_topics(connections.admin, gateway.config)
        began = time.perf_counter()
        if not (report := await inspection.check(connections, database)).ok:
            raise RuntimeError(f"the ledger does not add up: {report.summary}")
        return time.perf_counter() - began


async def history_size(bench):
    parts, each_part = 12, bench.events // 4
    with bench.hookyard() as gateway:
        before = disk.table_sizes(gateway)["history"]
        for _ in range(parts):
            await bench.load.send(gateway.port, bench.small, each_part)
            await rig.audit_lag(gateway)
            await asyncio.to_thread(gateway.sql, disk.VACUUM)
        each = (disk.table_sizes(gateway)["history"] - before) / (parts * each_part)
    yield Row("History of an event, without its body", each, 900, "bytes", 1, True, "the limit")


async def checking(bench):
    long, short = await filled(bench, bench.history), await filled(bench, bench.history // 10)
    what = f"Check of the ledger, {bench.history:,} stored"
    yield await bench.compare(
        lambda: check(long), lambda: check(short), Measure(what, lambda s: s * 1000, "ms", 1.5, True, "a tenth of them")
    )


async def with_history(bench):
    long = await filled(bench, bench.history)
    with installed(bench) as empty, rig.running(empty), rig.running(long):
        await bench.warm(long, empty)
        yield await bench.compare(
            *(bench.sending(side, bench.real) for side in (long, empty)),
            Measure(f"Delivered, {bench.history:,} stored", delivered, "/s", 0.9, beside_is="when empty"),
        )


async def plans(bench):
    gateway = await filled(bench, bench.history)
    statements = await asyncio.to_thread(tour.run, gateway)
    faults = await asyncio.to_thread(tour.faults, gateway, statements, bench.servers)
    distinct = {it.sql: it for it in statements if it.scans}
    slowest = max(statements, key=lambda it: it.seconds)
    async with Database(gateway.postgres_url) as database:
        planning, planned = max([(await _planning(database, it), judging.named(it)) for it in distinct.values()])
    bench.notes += [
        *faults,
        f"Of {len(distinct)} statements, the slowest ran for {slowest.seconds * 1000:.0f} ms, in "
        f"{judging.named(slowest)}. The slowest to plan took {planning:.0f} ms, in {planned}.",
    ]
    what = f"Statements that scan no history, {bench.history:,} stored"
    yield Row(what, len(distinct) - len(faults), len(distinct), "statements", 1, beside_is="all that ran")


async def _planning(database, statement):
    """In milliseconds, on a connection that has planned it before."""
    if statement.prepared or statement.sql.startswith("close"):  # A cursor's plan is reported when it is closed.
        return 0
    async with database.session() as session:
        explain = f"explain (summary, format json) {statement.sql}"
        return min([(await session.value(explain, statement.parameters))[0]["Planning Time"] for _ in range(2)])
