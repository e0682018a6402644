"""Tells the rest of the gateway about the spool: what it holds, and when it stood in for Kafka."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial

from audit.database import Database
from audit.store import spools
from backbone.model.errors import UserError
from backbone.runtime.heartbeats import MISSED_AFTER
from backbone.runtime.process import Runtime
from backbone.runtime.waiting import next_tick
from backbone.spool.database import read_state
from backbone.spool.state import Period
from ingress.spool.spool import Spool

_REPORT_EMPTY_EVERY = 5.0
"""An empty spool has no row. This removes one that another process left as it died."""


class Availability:
    """The periods in which requests could be stored without Kafka, and so without a heartbeat to show it.

    The next heartbeats carry them, and the monitor opens no gap for them. They are kept in the spool, so that those of
    a process that has ended count too.
    """

    def __init__(self, runtime: Runtime, spool: Spool) -> None:
        self._runtime, self._spool = runtime, spool
        self._current: Period | None = None
        self._saved: list[Period] = []

    async def run(self) -> None:
        runtime, spool = self._runtime, self._spool
        runtime.spool_periods = self._periods
        while True:
            self._saved = await spool.run("open", self._tidy_and_read) or []
            self._extend(now := time.time())
            if runtime.kafka_answers and (spool.is_draining or not spool.is_ahead):
                spool.note("append", None)
                spool.note("probe", None)
            elif runtime.config.spool_limit and (self._current or "probe" in spool.problems):
                period = self._current or Period(runtime.instance, now, now)
                await spool.run("probe", partial(spool.queue.save_period, period))
            await next_tick(1)

    def _tidy_and_read(self) -> list[Period]:
        self._spool.queue.tidy()
        return self._spool.queue.periods()

    def _periods(self, now: float) -> list[Period]:
        self._extend(now)
        return [period for period in (*self._saved, self._current) if period and period.until <= now]

    def _extend(self, now: float) -> None:
        """A frozen process, or a step of the clock, ends a period too."""
        continues = self._current and 0 <= now - self._current.until < MISSED_AFTER
        since = self._current.since if self._current and continues else now
        listening = "ingress" in self._runtime.busy and not self._runtime.stopping.is_set()
        self._current = Period(self._runtime.instance, since, now) if listening and self._spool.has_room else None


async def report_state(spool: Spool, database: Callable[[], Database | None]) -> None:
    """PostgreSQL shows it to other machines while Kafka is unreachable, and after this one has gone."""
    quiet_until = 0.0
    while True:
        await next_tick(1)
        if time.monotonic() < quiet_until and not spool.problems and not spool.is_ahead:
            continue
        if reachable := database():
            quiet_until = 0.0
            state = await asyncio.to_thread(read_state, spool.queue.folder)
            state.problem = state.problem or next(iter(spool.problems.values()), None)
            with contextlib.suppress(UserError):
                await spools.report(reachable, state)
                if not state.events and not state.problem:
                    quiet_until = time.monotonic() + _REPORT_EMPTY_EVERY
