"""Memory, idle CPU and start-up of everything under `hookyard up`, its own Kafka and PostgreSQL included."""

import asyncio
import contextlib
import subprocess
import sys
import tempfile
import time
from operator import itemgetter
from pathlib import Path

import psutil

from benchmarks.speed import rig
from benchmarks.speed.rounds import Measure
from tests.support.gateway import toml
from tests.support.ports import free_port

_SETTLING = 10
_AT_REST = 30
"""Long enough for each periodic chore to come round a few times."""


class Up:
    def __init__(self, folder):
        self.port, self._console_port = free_port(), free_port()
        self.path = Path(tempfile.mkdtemp(dir=folder)) / "hookyard.toml"

    def command(self, *arguments):
        return [sys.executable, "-P", "-m", "hookyard", *arguments, "--config", str(self.path)]

    @contextlib.contextmanager
    def running(self, destinations):
        ports = {
            "ingress": {"listen": f"127.0.0.1:{self.port}"},
            "console": {"listen": f"127.0.0.1:{self._console_port}"},
        }
        self.path.write_text(toml({**ports, "sources": {"bench": rig.SOURCE}, "destinations": destinations}))
        began = time.monotonic()
        with subprocess.Popen(self.command("up"), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                if not process.stdout.readline():
                    raise RuntimeError("`hookyard up` did not start")
                self.pid, self.took = process.pid, time.monotonic() - began
                yield self
            finally:
                process.terminate()

    async def peak_during(self, work):
        task, peak = asyncio.ensure_future(work), 0.0
        while not task.done():
            await asyncio.wait([task], timeout=1)
            peak = max(peak, await self.memory())
        task.result()
        return peak

    async def memory(self):
        return await asyncio.to_thread(rig.pss_mib, self.pid)

    async def cpu_at_rest(self):
        """In percent of a core."""
        before = rig.cpu_seconds(self.pid)
        await asyncio.sleep(_AT_REST)
        return (rig.cpu_seconds(self.pid) - before) * 100 / _AT_REST

    def stages_mib(self):
        """Without the servers, whose caches fill up to their own fixed sizes."""
        return sum(rig.pss_mib(child.pid) for child in psutil.Process(self.pid).children() if "run" in child.cmdline())


def limit(what, figure, unit):
    return Measure(what, figure, unit, 1, at_most=True, beside_is="the limit")


async def idle(bench):
    up, one = Up(bench.folder), {"one": bench.to("one")}

    async def start():
        with up.running(one):
            return up.took

    await start()
    yield await bench.compare(start, 10, limit("Ready after a warm start", float, "s"), steady=True)
    with up.running(one):
        await asyncio.sleep(_SETTLING)
        yield await bench.compare(up.cpu_at_rest, 5, limit("CPU, idle", float, "% of a core"), steady=True)
        yield await bench.compare(up.memory, 450, limit("Memory, idle", float, "MiB"), steady=True)


async def many_destinations(bench):
    up, one = Up(bench.folder), {"one": bench.to("one")}
    with up.running(one):
        await asyncio.sleep(_SETTLING)
        before = await up.memory()
    with up.running(one | {f"d{n}": bench.to(f"other{n}", types=["none"]) for n in range(199)}):
        await asyncio.sleep(_SETTLING)
        bench.notes.append(f"Idle with 200 destinations: {await up.cpu_at_rest():.0f}% of a core.")
        added = limit("Memory that 200 destinations add", lambda mib: mib - before, "MiB")
        yield await bench.compare(up.memory, 200, added, steady=True)


async def backlog(bench):
    """A destination that hangs lets a backlog grow. Then it is fixed, and the backlog drains."""
    up, short, long = Up(bench.folder), bench.events * 2 // 3, bench.events * 20 // 3
    with up.running({"one": bench.to("one")}):
        yield await bench.compare(
            lambda: up.peak_during(bench.load.send(up.port, bench.real, 3 * bench.events)),
            1024,
            limit("Memory at full load", float, "MiB"),
            steady=True,
        )
        live = bench.load.run.delivered_per_second

    async def grow_and_drain():
        held = []
        with up.running({"one": bench.to("hang", timeout="2s", retry=["1s"] * 50, pause_after="never")}):
            for more in (short, long - short):
                await bench.load.send(up.port, bench.real, more, copies=0)
                await asyncio.sleep(3)
                held.append(up.stages_mib())
        with up.running({"one": bench.to("one")}):
            run = await bench.load.receive(copies=1)
        return {"memory": 100 * held[1] / held[0], "rate": 100 * run.flow_per_second / live}

    yield await bench.compare(
        grow_and_drain,
        100,
        Measure(f"Stages' memory, backlog of {long:,}", itemgetter("memory"), "%", 1.1, True, f"of {short:,}"),
        Measure("Delivered while the backlog drains", itemgetter("rate"), "%", 1, beside_is="live traffic"),
        steady=True,
    )
