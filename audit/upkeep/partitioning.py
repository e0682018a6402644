"""Adds partitions ahead of time, and drops those whose time has passed."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from audit.database import Database, Session, partitions
from audit.database.partitions import BODIES, HISTORY, Partition, Tables
from audit.upkeep import yielding
from backbone.config.settings import DAY, Retention
from backbone.model import ids

SMALL = 8 * 2**20
"""Tables that are smaller stay in one partition."""
MOST_COPIED = 128 * 2**20
"""While a table is locked. Eight times as much may be read."""
_AHEAD = 3600


def _ages(retention: Retention) -> list[tuple[Tables, float]]:
    return [(BODIES, retention.bodies), (HISTORY, retention.history)]


def next_start(existing: Sequence[Partition], age: float, now: float) -> float | None:
    """When a new partition is to begin, if it is time to add one. The last is kept empty, which makes that quick.

    A partition spans a twelfth of the retention. In a young database they begin at a day, and double.
    """
    last = ids.time_of(existing[-1].start)
    if last > now + _AHEAD or sum(it.bytes for it in existing) < SMALL:
        return None
    so_far = last - ids.time_of(existing[1].start) if existing[1:] else 0
    return max(last, now) + max(2 * _AHEAD, min(age / 12, max(DAY, so_far), 90 * DAY))


async def add(database: Database, retention: Retention, now: float) -> None:
    async def split(tables: Tables, age: float, session: Session) -> None:
        await partitions.lock(session, tables)
        if start := next_start(await partitions.of(session, tables), age, now):  # Or another process did it.
            await partitions.split(session, tables, start)

    for tables, age in _ages(retention):
        due = next_start(await partitions.of(database, tables), age, now)
        if due and await yielding.unless_busy(database, partial(split, tables, age)):
            await database.execute(f"analyze {', '.join(tables)}")  # Autovacuum does only the partitions.


async def drop_expired(database: Database, retention: Retention, now: float) -> None:
    """Drop the partitions whose time has passed. The few rows that are spared go to the oldest."""

    async def first_pair(tables: Tables, age: float, session: Session) -> tuple[Partition, Partition] | None:
        before = ids.first_id_at(max(0, now - age))
        for earlier, later in pairwise(await partitions.of(session, tables)):
            if later.end <= before and later.bytes < MOST_COPIED and earlier.bytes < 8 * MOST_COPIED:
                return earlier, later
        return None

    async def merge(tables: Tables, age: float, session: Session) -> None:
        await partitions.lock(session, tables)
        if pair := await first_pair(tables, age, session):
            await partitions.merge(session, tables, *pair)

    for tables, age in _ages(retention):
        while await first_pair(tables, age, database) and await yielding.unless_busy(
            database, partial(merge, tables, age)
        ):
            pass
