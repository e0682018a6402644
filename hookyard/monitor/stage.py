"""The monitor stage. Each job is a task of its own, so a slow or broken one does not stop the others."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import structlog

from audit.database import Database
from backbone.model.errors import Unavailable
from backbone.runtime.process import Runtime
from backbone.runtime.waiting import next_tick
from hookyard.monitor import direct
from hookyard.monitor.catching_up import CatchingUp
from hookyard.monitor.raising import Raiser
from hookyard.monitor.rules import CHECKS
from hookyard.monitor.storage import StorageWatch
from hookyard.operations.monitoring import processes

log = structlog.get_logger()

_MINUTE = 60.0
_MIN_INTERVAL = 0.2
_BROKEN_AFTER = 3


async def run(runtime: Runtime) -> None:
    url = runtime.config.postgres_url()
    async with (
        Database(url, connections=2) as database,
        Database(url, connections=1) as probe,  # A slow query of ours must not look like an outage.
        runtime.new_reader(fetch_wait=2) as reader,
    ):
        raiser = Raiser(runtime, database, reader)
        storage = StorageWatch(runtime, probe, raiser)

        def start(name: str, job: Callable[[], Coroutine[Any, Any, None]], every: Callable[[], float]) -> None:
            tasks.append(runtime.spawn(watched(name, job, every)))

        async def watched(name: str, job: Callable[[], Coroutine[Any, Any, None]], every: Callable[[], float]) -> None:
            try:
                await repeat(name, job, every, partial(note, name))
            finally:
                broken.discard(name)

        def note(name: str, is_broken: bool) -> None:
            """A monitor that cannot do a job counts as missing, so that somebody notices."""
            broken.add(name) if is_broken else broken.discard(name)
            runtime.set_ready("monitor", not broken)

        tasks: list[asyncio.Task[None]] = []
        broken = {"starting"}
        catching_up = CatchingUp(runtime, database, raiser, watched)
        try:
            start("storage", storage.check, lambda: 1 if storage.failing else 3)
            await runtime.database_checked.wait()
            for check in CHECKS:
                start(check.name, partial(raiser.run, check), partial(check.every, runtime))
            start("catch_up", catching_up.follow_configuration, lambda: 1)
            start("sending", raiser.send, lambda: 0)
            start("heartbeat_url", HeartbeatUrl(runtime, storage).call, lambda: 2)
            await runtime.topics_made.wait()
            note("starting", False)
            await runtime.stopping.wait()
        finally:
            catching_up.stop()
            for task in tasks:
                task.cancel()


async def repeat(
    name: str,
    job: Callable[[], Coroutine[Any, Any, None]],
    every: Callable[[], float],
    note_broken: Callable[[bool], None],
) -> None:
    quiet_until, failures = 0.0, 0
    while True:
        interval, began = every(), time.monotonic()
        try:
            await job()
            failures = 0
        except Unavailable:
            interval = min(interval, 1) or 1  # The storage watch reports it.
        except Exception:
            failures += 1
            if time.monotonic() >= quiet_until:
                quiet_until = time.monotonic() + _MINUTE
                log.exception("a monitor job failed; the others continue", job=name)
        note_broken(failures >= _BROKEN_AFTER)
        rest = next_tick if time.monotonic() - began < _MIN_INTERVAL else asyncio.sleep  # A slow job rests in full.
        await rest(max(_MIN_INTERVAL, interval))


class HeartbeatUrl:
    """`heartbeat_url`: called while all is running, so that an outside service notices when the calls stop."""

    def __init__(self, runtime: Runtime, storage: StorageWatch) -> None:
        self._runtime, self._storage = runtime, storage
        self._due = self._warned_at = time.monotonic()

    async def call(self) -> None:
        config, now = self._runtime.config, time.monotonic()
        if not config.alerts.heartbeat_url or now < self._due or self._storage.failing:
            return
        if missing := processes.missing_stages(await processes.living(self._runtime)):
            if now - max(self._warned_at, self._due) >= _MINUTE:
                self._warned_at = now
                log.warning("heartbeat_url is not called while stages are missing", stages=missing)
        elif error := await direct.call_heartbeat_url(config):
            self._due = now + _MINUTE / 4
            log.warning("heartbeat_url could not be called", error=error)
        else:
            self._due = now + _MINUTE - 2
