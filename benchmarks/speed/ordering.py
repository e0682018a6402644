"""What `order_by` costs, against the same gateway without it."""

import asyncio
import json
from pathlib import Path

from benchmarks.speed import rig
from benchmarks.speed.rates import delivered, median_arrival
from benchmarks.speed.rounds import Measure, Row

KEYS = 1000


def with_keys(bench):
    """The real payloads, with each of the keys in turn."""
    real, path = Path(bench.real).read_text().splitlines(), Path(bench.folder, "keyed.jsonl")
    path.write_text("".join(f'{{"customer":{n},{real[n % len(real)][1:]}\n' for n in range(KEYS)))
    return path


def ordered(bench, **settings):
    return bench.hookyard({"one": bench.to("one", order_by="body.customer", **settings)})


async def many_keys(bench):
    with ordered(bench) as ours, bench.hookyard() as plain:
        sides = [bench.sending(side, with_keys(bench)) for side in (ours, plain)]
        for warm_up in sides:
            await warm_up()
        rate = Measure(f"Delivered in order, {KEYS:,} keys", delivered, "/s", 0.5, beside_is="unordered")
        yield await bench.compare(*sides, rate)


async def lone_event(bench):
    with ordered(bench) as ours, bench.hookyard() as plain:
        sides = [bench.sending(side, with_keys(bench), max(5, bench.events // 200), rate=10) for side in (ours, plain)]
        for warm_up in sides:
            await warm_up()
        arrival = Measure("Arrival of a lone event, in order", median_arrival, "ms", 1.5, True, "unordered")
        yield await bench.compare(*sides, arrival)


async def busy_key(bench):
    with bench.hookyard({"one": bench.to("one", order_by="source")}) as gateway:
        rate = Measure("Delivered in order, one key", delivered, "/s", 1, beside_is="the least allowed")
        yield await bench.compare(bench.sending(gateway, bench.real, bench.events // 40), 20, rate)


async def held_key(bench):
    # Its time cannot be read, so the first of these becomes a dead letter and holds all the others.
    held, backlog = Path(bench.folder, "held.jsonl"), bench.letters
    held.write_text(json.dumps({"customer": "held", "time": "never", **json.loads(bench.small.read_text())}) + "\n")

    async def memory_with(gateway, more):
        await bench.load.send(gateway.port, held, more, copies=0)
        await bench.sending(gateway, with_keys(bench), KEYS)()  # Once these have arrived, the others are stored.
        return sum(map(rig.pss_mib, gateway.pids.values()))

    with ordered(bench, order_time="body.time") as full, ordered(bench, order_time="body.time") as empty:
        before, after = await memory_with(full, backlog // 5), await memory_with(full, backlog - backlog // 5)
        [waiting] = await asyncio.to_thread(full.sql, "select count(*) from outbox where order_key = 'held'")
        if waiting["count"] != backlog - 1:
            raise RuntimeError(f"{waiting['count']} deliveries wait, not {backlog - 1}")
        yield Row(f"Memory, {backlog:,} behind one key", after, before, "MiB", 1.1, True, "a fifth of them")

        await asyncio.to_thread(full.sql, "checkpoint")
        await bench.sending(empty, with_keys(bench), KEYS)()
        rate = Measure(f"Other keys, {backlog:,} behind one key", delivered, "/s", 0.8, beside_is="none behind")
        yield await bench.compare(*(bench.sending(side, with_keys(bench)) for side in (full, empty)), rate)
