"""Replays in bulk: sending dead letters again, and finding what a destination has missed."""

import asyncio
from functools import partial
from statistics import median
from time import perf_counter

from audit.queries.history import HistoryFilter
from benchmarks.speed import rig
from benchmarks.speed.rounds import Measure, Row
from hookyard.operations.deliveries import replays
from tests.audit.support import operate

# One event in a thousand has no delivery.
_HISTORY = """
with old as (
    select n, rpad(lpad(to_hex(((extract(epoch from now()) - 86400) * 1e6)::bigint + n * 1000), 13, '0'), 24, '0') as id
    from generate_series(1, %s::bigint) as n
), event as (
    insert into events (id, received_at, log_offset, position, size, verified, source, outcome, type)
    select id, now(), n, n, 2, true, 'bench', 'routed', 'type-' || n %% 20 from old
), body as (
    insert into bodies select id, '{}', '{}' from old
)
insert into deliveries (id, event_id, destination, source, status)
select id || '.one', id, 'one', 'bench', 'delivered' from old where n %% 1000 > 0
"""
# A volatile function keeps it on one core, whatever the machine has.
_JOIN = """
select count(*), random() from events e
where not exists (select from deliveries d where d.event_id = e.id and d.destination = 'one')
"""


async def dead_letters(bench):
    """The large replay runs once: it lasts long enough to even out noise."""
    many, few = bench.letters, bench.letters // 50
    with bench.hookyard() as gateway:

        async def send_to(path):
            settings = {"one": bench.to(path, retry=[], pause_after="never")}
            await asyncio.to_thread(gateway.reconfigure, destinations=settings)

        async def replayed(count):
            await send_to("fail")
            run = await bench.load.send(gateway.port, bench.small, count, copies=0)
            all_dead = f"select from dead_letters where resolution is null having count(*) = {count}"
            await asyncio.to_thread(gateway.wait_for_rows, all_dead, timeout=600)
            await send_to("one")
            run.began = perf_counter()
            await asyncio.gather(
                asyncio.to_thread(gateway.run, "dlq", "replay", "--all", "--yes"), bench.load.receive(1)
            )
            await rig.audit_lag(gateway)
            return run

        await bench.warm(gateway)
        small = median([(await replayed(few)).flow_per_second for _ in range(bench.rounds)])
        live = median([(await bench.sending(gateway, bench.small)()).delivered_per_second for _ in range(bench.rounds)])
        large = await replayed(many)
        what = f"Replayed, {many:,} dead letters"
        yield Row(f"{what}, from the first arrival", large.flow_per_second, small, "/s", 0.9, beside_is=f"{few:,}")
        yield Row(f"{what}, from the command's start", large.delivered_per_second, live, "/s", 0.5, beside_is="live")


async def missing(bench):
    count = bench.history // 20
    with bench.hookyard(processes=[]) as gateway:
        await asyncio.to_thread(gateway.run, "migrate")
        await asyncio.to_thread(gateway.sql, _HISTORY, count)
        await asyncio.to_thread(gateway.sql, "vacuum analyze")

        def dry_run():
            return operate(gateway, partial(replays.of_matches, missing=True, dry_run=True), HistoryFilter()).count

        async def timed(count_missing):
            began = perf_counter()
            if (found := await asyncio.to_thread(count_missing)) != count // 1000:
                raise RuntimeError(f"{found} events are missing, not {count // 1000}")
            return (perf_counter() - began) * 1000

        yield await bench.compare(
            partial(timed, dry_run),
            partial(timed, lambda: gateway.sql(_JOIN)[0]["count"]),
            Measure(f"`replay --missing --dry-run`, {count:,} events", float, "ms", 5, True, "one bare join"),
        )
