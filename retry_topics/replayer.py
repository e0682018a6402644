"""Sends the outbox's replays as fast as each destination takes them, and replays the dead letters of an outage."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import structlog

from audit.database import Database
from audit.store import dead_letters, outbox, results
from audit.store.dead_letters import LetterFilter
from backbone.kafka.admin import Committed
from backbone.kafka.client import Partition
from backbone.model import ids
from backbone.model.errors import Unavailable
from backbone.model.records import Action
from backbone.runtime.process import Runtime
from backbone.runtime.waiting import next_tick, retrying, wait_for_event
from backbone.topics import backlog
from backbone.topics.control import Breaker, Recovery
from retry_topics import replay
from retry_topics.pace import Pace, first_round

log = structlog.get_logger()

_POLL_EVERY = 0.5
_LARGEST_ROUND = 1000
_PROBES_EACH = 5
_MOST_TO_PROBE_WITH = 10


def wanted_for_probing(open_for: float, probe_every: float) -> int:
    """How many deliveries an open breaker should have to probe with. Dead letters make up the number.

    With none, a quiet destination would stay paused; with one, a bad payload could keep it so.
    """
    return min(_MOST_TO_PROBE_WITH, 1 + int(open_for / (_PROBES_EACH * probe_every)))


def has_read(bounds: Mapping[Partition, tuple[int, int]], committed: Mapping[Partition, Committed]) -> bool:
    """Whether a consumer group has reached these end offsets. Deleted records count as read."""
    return all(low == end or (at in committed and committed[at].offset >= end) for at, (low, end) in bounds.items())


async def run(runtime: Runtime, database: Database) -> None:
    await runtime.topics_made.wait()
    while not await wait_for_event(runtime.database_checked, _POLL_EVERY):
        if runtime.stopping.is_set():
            return
    with contextlib.suppress(Unavailable):
        await retrying(runtime.control.catch_up, "read the control topic", runtime.stopping.is_set)
    replayer = Replayer(runtime, database)
    jobs = [runtime.spawn(_repeat(job)) for job in (replayer.start_draining, replayer.replay_after_outages)]
    await runtime.stopping.wait()
    for job in jobs:
        job.cancel()
    await replayer.stop()


async def _repeat(job: Callable[[], Awaitable[None]]) -> None:
    while True:
        await retrying(job, "look for replays")
        await next_tick(_POLL_EVERY)


class Replayer:
    def __init__(self, runtime: Runtime, database: Database) -> None:
        self._runtime, self._database = runtime, database
        self._draining: dict[str, asyncio.Task[None]] = {}
        self._open_breakers: dict[tuple[str, float], tuple[float, float]] = {}
        """By key and `opened_at`: when it opened, and when it was last checked, on the monotonic clock."""

    async def start_draining(self) -> None:
        """Start a task for each destination with waiting replays. Those of a removed one stay in the outbox."""
        self._draining = {name: task for name, task in self._draining.items() if not task.done()}
        for name in await outbox.destinations(self._database):
            if name in self._runtime.config.destinations and name not in self._draining:
                self._draining[name] = self._runtime.spawn(retrying(partial(self._drain, name), "send replays"))

    async def stop(self) -> None:
        """Wait for the current round of replays. If it were cancelled, they would be sent again."""
        if self._draining:
            await asyncio.wait(self._draining.values(), timeout=5)

    async def _drain(self, name: str) -> None:
        pace, stopping, sent_at = Pace(), self._runtime.stopping, time.monotonic()
        while not stopping.is_set():
            # Fan-out may have reloaded first. Without its new `order_by`, waiting deliveries would be sent as replays.
            await self._runtime.live.refresh()
            if not (destination := self._runtime.config.destinations.get(name)):
                return
            if room := pace.room(first_round(destination)):
                if not (sent := await replay.send(self._runtime, self._database, name, min(room, _LARGEST_ROUND))):
                    return
                pace.note_sent(sent, sent_at := time.monotonic())
            if room <= _LARGEST_ROUND:
                await asyncio.sleep(min(1.0, 0.05 + (time.monotonic() - sent_at) / 10))
            pace.note_unattempted(await outbox.unattempted(self._database, list(pace.waiting)), time.monotonic())

    async def replay_after_outages(self) -> None:
        control, configured = self._runtime.control, self._runtime.config.destinations
        for key, recovery in control.all(Recovery):
            if recovery.destination in configured:
                await self._wait_for_audit_log()
                await self._replay_letters(recovery.destination, recovery.since, recovery.until, None)
                await control.put(key, None)
                await control.catch_up()
        known, found = self._open_breakers, {}
        for key, breaker in control.all(Breaker):
            name, now = key.split("/")[1], time.monotonic()
            if breaker.opened_at and breaker.failing_since and name in configured:
                new = now - max(0.0, time.time() - breaker.opened_at), -math.inf
                (opened, checked), every = known.get((key, breaker.opened_at), new), configured[name].probe_every
                if now - checked >= every:
                    checked = now
                    if await self._has_fewer_waiting(name, wanted_for_probing(now - opened, every)):
                        await self._replay_letters(name, breaker.failing_since, breaker.opened_at, 1)
                found[key, breaker.opened_at] = opened, checked
        self._open_breakers = found

    async def _wait_for_audit_log(self) -> None:
        """Wait until PostgreSQL has every dead letter that is on the topic now."""
        admin, topics = self._runtime.admin, self._runtime.topics
        bounds = await admin.bounds((await admin.cluster()).partitions([topics.dead_letter]))
        while not has_read(bounds, await admin.committed(topics.group("audit"))):
            await asyncio.sleep(_POLL_EVERY)

    async def _has_fewer_waiting(self, name: str, than: int) -> bool:
        admin, topics = self._runtime.admin, self._runtime.topics
        if await dead_letters.work_waiting(self._database, name, than) >= than:
            return False
        count = self._runtime.config.destinations[name].partitions if name in self._runtime.config.destinations else 0
        bounds = await admin.bounds((topics.destination(name), index) for index in range(count))
        committed = await admin.committed(topics.group("delivery"))
        return sum(backlog.unfinished(*ends, committed.get(at))[1] for at, ends in bounds.items()) < than

    async def _replay_letters(self, name: str, since: float, until: float, limit: int | None) -> None:
        # The start has a margin because failures that end together may be counted out of order.
        outage = LetterFilter(destination=name, reason="exhausted", since=since - 0.001, until=until)
        async with self._database.transaction() as session:
            await outbox.lock(session)
            if planned := await dead_letters.plan_replays(session, outage, f"recovery {name}", limit=limit):
                now, why = time.time(), "to probe the breaker" if limit else "after an outage"
                subject = f"dead letters of {name}, {why}"
                action = Action(
                    id=ids.new_id(now), at=now, actor="hookyard", action="replay", subject=subject, count=planned
                )
                await results.store_actions(session, [action])
                log.info(f"replaying dead letters {why}", destination=name, count=planned)
