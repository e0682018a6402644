"""One process's access to the spool. Requests that arrive together share one write and one sync, on a thread."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeVar

import structlog

from backbone.config.settings import DEFAULT_SPOOL
from backbone.model.records import Received
from backbone.runtime.process import Runtime
from backbone.spool.database import SpoolError
from backbone.spool.queue import Entry, SpoolQueue
from backbone.topics.publisher import key_and_headers
from ingress.kafka_store import Item

log = structlog.get_logger()

T = TypeVar("T")
Job = Literal["open", "read", "send", "append", "probe"]

_PAUSE = 0.5
_DRAINING_WITHIN = 2.0


class Spool:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._thread = runtime, ThreadPoolExecutor(1, "spool")
        self.queue = SpoolQueue(runtime.config)
        self.drain_lock = self.queue.folder / "drain.lock"
        """The process that drains holds it, and touches it whenever Kafka has confirmed a batch."""
        self.problems: dict[Job, str] = {}
        """Why each job failed when it last ran."""
        self.was_appended_to = asyncio.Event()
        """Wakes this process's drain."""
        self._waiting: list[tuple[list[Entry], asyncio.Future[bool]]] = []
        self._appending: asyncio.Task[None] | None = None
        self._pause: asyncio.Task[None] | None = None

    @property
    def is_ahead(self) -> bool:
        """Whether it holds records that a new event must not overtake. One that cannot be read holds nothing up."""
        return os.access(self.queue.not_empty, os.F_OK) and self._is_readable

    @property
    def has_room(self) -> bool:
        return bool(self._runtime.config.spool_limit) and self.problems.keys() <= {"send"}

    @property
    def is_draining(self) -> bool:
        try:
            return abs(time.time() - self.drain_lock.stat().st_mtime) < _DRAINING_WITHIN
        except OSError:
            return False

    @property
    def _is_readable(self) -> bool:
        return self.problems.keys().isdisjoint(("open", "read"))

    async def run(self, job: Job, call: Callable[[], T]) -> T | None:
        """Run a call of the queue. If it fails, note the problem and return None."""
        try:
            result = await asyncio.get_running_loop().run_in_executor(self._thread, call)
        except SpoolError as error:
            self.note(job, str(error))
            return None
        if job != "append":
            self.note(job, None)
        return result

    def note(self, job: Job, problem: str | None) -> None:
        if problem is None:
            self.problems.pop(job, None)
            return
        if problem not in self.problems.values():
            log.error(f"the spool {problem}", folder=str(self.queue.folder))
        self.problems[job] = problem

    async def let_drain_finish(self) -> None:
        """Under steady load the spool would never be empty. So while it drains, requests are appended only in bursts.

        The bursts follow the clock, which the processes share. Between two, the drain can reach the end.
        """
        if self.is_draining:
            if self._pause is None or self._pause.done():
                self._pause = self._runtime.spawn(self._until_empty(time.monotonic() + -time.time() % _PAUSE))
            await asyncio.shield(self._pause)

    async def append(self, items: list[Item]) -> bool:
        """Whether they are all on the disk."""
        if not self._is_readable:
            return False
        stored: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append(([_entry(item) for item in items], stored))
        if self._appending is None or self._appending.done():
            self._appending = self._runtime.spawn(self._append_waiting())
        return await asyncio.shield(stored)

    async def _until_empty(self, deadline: float) -> None:
        while self.is_ahead and time.monotonic() < deadline:
            await asyncio.sleep(0.005)

    async def _append_waiting(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            results = await self._append([entries for entries, _ in batch])
            for (_, stored), result in zip(batch, results, strict=True):
                stored.set_result(result)

    async def _append(self, requests: list[list[Entry]]) -> list[bool]:
        # A spool that has been switched off still keeps new events in line until it is drained.
        limit = self._runtime.config.spool_limit or (DEFAULT_SPOOL if self.is_draining else 0)
        fitted = await self.run("append", lambda: self.queue.append(requests, limit)) if limit else None
        if fitted:
            self.was_appended_to.set()
            self.note("append", None if all(fitted) else "is full, so requests get 503. Raise ingress.spool")
        return fitted or [False] * len(requests)


def _entry(item: Item) -> Entry:
    record, body = item
    if isinstance(record, Received):
        return Entry("events", record.event.received_at, *key_and_headers(record), body)
    return Entry("requests", record.received_at, *key_and_headers(record), body)
