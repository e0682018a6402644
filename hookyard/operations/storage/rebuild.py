"""Bringing a restored database up to date from the topics, with destinations paused and nothing sent."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from audit.database.migrate import migrate
from audit.erasure import kafka_copy
from audit.ledger.repair import exclusively
from audit.store import positions
from audit.store.positions import Gap
from hookyard.operations.deliveries import destinations
from hookyard.operations.operator import Operator
from hookyard.operations.storage.ledger import repair_with_lock
from hookyard.operations.storage.read_back import Progress, missing, read_back


class Rebuilt(Struct, kw_only=True):
    dry_run: bool
    read: dict[str, int]
    """Records that the database lacked and Kafka still had, by topic."""
    lost: dict[str, int]
    """Records that neither has."""
    paused: list[str]
    queued: int = 0
    """Deliveries with no kind that they were made. They are sent on resuming, and some may be repeats."""
    reopened: int = 0
    """Dead letters whose records were deleted. Some may have been discarded since the backup."""

    @property
    def needed(self) -> bool:
        return bool(self.read or self.lost)


async def rebuild(operator: Operator, *, dry_run: bool = False, progress: Progress = lambda _: None) -> Rebuilt:
    """Safe beside running stages, and to run again after an interruption."""
    await migrate(operator.database)
    await operator.ensure_topics()
    if not dry_run:
        await kafka_copy.recall(operator.connections, operator.database)
    async with exclusively(operator.database):
        gaps = await missing(operator)
        paused = await to_pause(operator) if gaps else []
        if dry_run or not gaps:
            return planned(gaps, paused, dry_run)
        for name in paused:
            await destinations.pause(operator, name)
        return await rebuild_with_lock(operator, gaps, paused, progress)


async def to_pause(operator: Operator) -> list[str]:
    """The destinations that are running, except those that take alerts: an operator must go on being told."""
    config, control = operator.config, operator.connections.control
    await control.catch_up()
    return [name for name in config.destinations if not control.paused(name) and name not in config.alert_destinations]


def planned(gaps: list[Gap], paused: list[str], dry_run: bool) -> Rebuilt:
    read, lost = _sizes(gap for gap in gaps if gap.kept), _sizes(gap for gap in gaps if not gap.kept)
    return Rebuilt(dry_run=dry_run, read=read, lost=lost, paused=paused)


async def rebuild_with_lock(operator: Operator, gaps: list[Gap], paused: list[str], progress: Progress) -> Rebuilt:
    done = planned(gaps, paused, dry_run=False)
    done.reopened = await read_back(operator, [gap for gap in gaps if gap.kept], progress)
    async with operator.database.transaction() as session:
        await positions.write_off(session, ["requests"], gaps)
        subject = f"read {done.read}; lost {done.lost}".replace("'", "")
        await operator.record("rebuild", subject, sum(done.read.values()), session)
    repaired = await repair_with_lock(operator, progress)
    done.queued = repaired.queued
    done.reopened += sum(problem.count for problem in repaired.found.problems if problem.kind == "letter_record_lost")
    return done


def _sizes(gaps: Iterable[Gap]) -> dict[str, int]:
    sizes = Counter[str]()
    for gap in gaps:
        sizes[positions.kind_of(gap.partition[0])] += len(gap.offsets)
    return dict(sizes)
