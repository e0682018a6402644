"""Moves a spool's records to Kafka, oldest first. A record is removed only after Kafka has confirmed it.

A kill in between sends it again. Both copies have one id, so they stay one event.
"""

import asyncio
import contextlib
import fcntl
import os
import time
from collections.abc import Callable
from functools import cached_property, partial
from itertools import takewhile

import structlog

from audit.database import Database
from audit.store import results
from backbone.kafka.producer import BY_KEY, Producer, is_too_large
from backbone.model import metrics
from backbone.model.errors import UserError
from backbone.model.records import ENVELOPE_HEADER, SetAside
from backbone.runtime.process import Runtime
from backbone.runtime.waiting import next_tick
from backbone.spool.queue import Entry
from backbone.topics.publisher import TOO_LARGE
from ingress.spool.spool import Spool

log = structlog.get_logger()


class Drain:
    def __init__(self, runtime: Runtime, spool: Spool, database: Callable[[], Database | None]) -> None:
        self._runtime, self._spool, self._database = runtime, spool, database

    async def run(self) -> None:
        await self._runtime.topics_made.wait()
        spool = self._spool
        while True:
            spool.was_appended_to.clear()
            if not os.access(spool.queue.not_empty, os.F_OK):
                spool.note("read", None)
                spool.note("send", None)
                await next_tick(1, spool.was_appended_to)  # Another process may append, and then die.
                continue
            try:
                await self._drain_with_lock()
            except OSError as error:
                spool.note("read", f"cannot be drained: {error.strerror}")
            await asyncio.sleep(1 if spool.problems.keys() & {"read", "send"} else 0.1)

    @cached_property
    def _producer(self) -> Producer:
        """It has no timeout, because a record that timed out could be overtaken by the next."""
        return self._runtime.new_producer(linger=0, timeout=None)

    async def _drain_with_lock(self) -> None:
        spool, sent = self._spool, 0
        with spool.drain_lock.open("ab") as lock, contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            while batch := await spool.run("read", spool.queue.oldest):
                if confirmed := await self._send(batch):
                    os.utime(lock.fileno())
                    await spool.run("read", partial(spool.queue.remove_through, confirmed[-1]))
                    sent += len(confirmed)
                if len(confirmed) < len(batch):
                    break
        if sent:
            log.info("sent spooled records to Kafka", records=sent)

    async def _send(self, batch: dict[int, Entry]) -> list[int]:
        """The ids of the records up to the first that Kafka refused."""
        runtime = self._runtime
        # Kafka keeps the order of a batch only within one partition.
        partition = 0 if any(it.order_by for it in runtime.config.destinations.values()) else BY_KEY
        sends = [
            self._producer.send(f"{runtime.topics.prefix}.{it.topic}", it.key, it.body, it.headers, partition)
            for it in batch.values()
        ]
        errors = {number: await send for number, send in zip(batch, sends, strict=True)}
        for number, error in errors.items():
            if is_too_large(error) and await self._set_aside(batch[number]):
                errors[number] = None
        error = next(filter(None, errors.values()), None)
        self._spool.note("send", error and f"cannot be drained, because Kafka refuses its records: {error}")
        return list(takewhile(lambda number: not errors[number], errors))

    async def _set_aside(self, entry: Entry) -> bool:
        """Put a record that Kafka will never take straight into PostgreSQL, or it would hold up all that follow."""
        database, envelope = self._database(), dict(entry.headers)[ENVELOPE_HEADER]
        if database is None or not self._runtime.database_checked.is_set():
            return False
        topic = f"{self._runtime.topics.prefix}.{entry.topic}"
        why, text = TOO_LARGE.format(topic), envelope.decode("latin-1")
        note = SetAside(topic=topic, partition=-1, offset=-1, at=time.time(), problem=why, envelope=text)
        try:
            await results.store_set_aside(database, note, entry.body)
        except UserError:
            return False
        log.error("record set aside", topic=topic, why=why)
        metrics.SET_ASIDE.inc()
        return True
