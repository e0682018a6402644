"""The chores that run by themselves: the hourly ledger, retention, the janitor, and the end of erasures."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from audit.database import Database
from audit.erasure import carrying_out
from audit.ledger import findings, inspection, slices
from audit.ledger.watch import Watch
from audit.upkeep import backfill, janitor, partitioning, resolved, retention
from backbone.config.settings import Retention
from backbone.model.errors import UserError
from backbone.runtime.process import Runtime
from backbone.runtime.waiting import retrying

log = structlog.get_logger()

_SOONEST = 1.0
_LATEST = 60.0
_SPARED_A_SECOND = 1000
"""Each pass looks again at old unfinished work, so a long backlog makes passes rarer."""
_EMPTY_EVERY = 10
"""Passes of retention, counted from the last change of its settings."""
_SLICE_REST = 10
"""The daily reading of the history takes at most one part in this many of the time."""


def interval(*ages: float) -> float:
    """Short enough that nothing outstays its setting by much."""
    return max(_SOONEST, min(_LATEST, *(age / 2 for age in ages)))


async def run(runtime: Runtime, database: Database) -> None:
    """Runs for ever, and waits out outages. Any number of processes may run it at once."""

    watch, source_bodies = Watch(runtime, database), retention.SourceBodies()
    settings, passes = runtime.config.retention, -1

    # Each chore returns the least time to rest after it.

    async def compare_counts() -> float:
        if await watch.counts_differ():
            await findings.check_now(database)
        return 0

    async def check() -> float:
        if await watch.topics_changed():
            await findings.check_now(database)
        if await findings.claim_turn(database):
            report = await retrying(lambda: inspection.check(runtime, database), "check the ledger")
            if not report.ok:
                log.error("the ledger does not add up; run `hookyard check`", problems=report.summary)
        return 0

    async def read_history() -> float:
        started = time.monotonic()
        while (balanced := await slices.read_oldest(database)) is not None:
            if not balanced:
                await findings.check_now(database)
            await asyncio.sleep(min(_LATEST, _SLICE_REST * (time.monotonic() - started)))
            started = time.monotonic()
        return 0

    async def expire() -> float:
        nonlocal settings, passes
        passes, settings = passes + 1 if settings == runtime.config.retention else 0, runtime.config.retention
        done = await retention.expire(database, settings, time.time(), empties=passes % _EMPTY_EVERY == 0)
        return min(10 * _LATEST, done.spared / _SPARED_A_SECOND)

    async def mark_resolved() -> float:
        return min(10 * _LATEST, await resolved.mark(database) / _SPARED_A_SECOND)

    async def add_partitions() -> float:
        await partitioning.add(database, runtime.config.retention, time.time())
        return 0

    async def expire_by_source() -> float:
        await source_bodies.expire(database, runtime.config.keep_bodies, runtime.config.retention, time.time())
        return 0

    async def trim() -> float:
        await janitor.trim(runtime, database)
        return 0

    async def tend_erasures() -> float:
        await carrying_out.tend(runtime, database)
        return 0

    async def repeat(chore: Callable[[], Awaitable[float]], doing: str, every: Callable[[Retention], float]) -> None:
        while True:
            try:
                rest = await retrying(chore, doing)
            except UserError as error:  # A permission that is lacking must not stop the stages beside this one.
                log.error(f"cannot {doing}", problem=str(error))
                rest = _LATEST
            except Exception:
                log.exception(f"cannot {doing}; the other chores go on")
                rest = _LATEST
            since, config = time.monotonic(), runtime.config
            while runtime.config is config and time.monotonic() - since < max(rest, every(config.retention)):
                await asyncio.sleep(_SOONEST)

    await asyncio.gather(
        retrying(
            lambda: backfill.read_rejected_ids(database, runtime.config.providers), "read the ids of rejected requests"
        ),
        repeat(check, "check the ledger", lambda _: 5.0),
        repeat(read_history, "read the history", lambda _: _LATEST),
        repeat(compare_counts, "compare PostgreSQL with Kafka", lambda _: 15.0),
        repeat(tend_erasures, "finish erasures", lambda kept: min(15.0, interval(kept.events_topic))),
        repeat(mark_resolved, "mark replayed deliveries", lambda _: _LATEST),
        repeat(add_partitions, "add partitions", lambda _: _LATEST),
        repeat(expire, "delete old rows", lambda kept: interval(kept.bodies, kept.history, kept.rejected)),
        repeat(
            expire_by_source,
            "delete old bodies",
            lambda kept: interval(kept.bodies, *runtime.config.keep_bodies.values()),
        ),
        repeat(trim, "trim the topics", lambda kept: interval(kept.events_topic, kept.bodies, kept.rejected)),
    )
