"""Adds partitions ahead of time, and gives the disk back that old ones take.

Each change takes a table's lock for a moment. If a backup or a long query has it, the change waits for the next pass.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from audit.database import Busy, Database, Row, Session, partitions
from audit.database.partitions import BODIES, HISTORY, Partition, Tables
from audit.store import outbox
from audit.upkeep.sparing import FINISHED, LONG_FINISHED
from backbone.config.settings import DAY, Retention
from backbone.model import ids

SMALL = 8 * 2**20
"""Tables that are smaller stay in one partition."""
MOST_KEPT = 50_000
_MOST_COPIED = 128 * 2**20
"""The most events, and the most bytes, that are copied while a table is locked."""
_AHEAD = 3600
_PAGE = 5000
_LOCK_TRIES = 5

# Whatever has become unfinished since the events were looked at is among these.
_MAY_BE_UNFINISHED = """
select event_id as id from deliveries
where id >= %(start)s and id < %(before)s and status <> 'delivered' and status in ('pending', 'retrying', 'dead')
union select event_id from deliveries
where id >= %(start)s and id < %(before)s and created_at > %(began)s - interval '1 minute'
union select event_id from outbox where delivery_id >= %(start)s and delivery_id < %(before)s
union select event_id from dead_letters
where delivery_id >= %(start)s and delivery_id < %(before)s and resolution is null
"""


class Rule(NamedTuple):
    tables: Tables
    age: float
    may_go: str
    row_size: str


def rules(retention: Retention) -> list[Rule]:
    return [
        Rule(BODIES, retention.bodies, FINISHED, "100 + pg_column_size(envelope) + pg_column_size(body)"),
        Rule(HISTORY, retention.history, LONG_FINISHED, "pg_column_size(t.*)"),
    ]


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
    async def split(rule: Rule, session: Session) -> None:
        await partitions.lock(session, rule.tables)
        if start := next_start(await partitions.of(session, rule.tables), rule.age, now):  # Or another process did it.
            await partitions.split(session, rule.tables, start)

    for rule in rules(retention):
        due = next_start(await partitions.of(database, rule.tables), rule.age, now)
        if due and await _unless_busy(database, partial(split, rule)):
            await database.execute(f"analyze {', '.join(rule.tables)}")  # Autovacuum does only the partitions.


async def empty_expired(database: Database, retention: Retention, now: float) -> None:
    """Empty at one stroke each partition that is mostly expired rows or free space. What must stay is put back."""
    for rule in rules(retention):
        cutoff = max(0, now - rule.age)
        for partition in await partitions.of(database, rule.tables):
            if partition.start < ids.first_id_at(cutoff) and partition.bytes > SMALL // 8:
                await _Emptying(database, rule, partition, cutoff).run()


async def drop_expired(database: Database, retention: Retention, now: float) -> None:
    """Drop the partitions whose time has passed. The few rows that are spared go to the oldest."""

    async def first_pair(rule: Rule, session: Session) -> tuple[Partition, Partition] | None:
        before = ids.first_id_at(max(0, now - rule.age))
        for earlier, later in pairwise(await partitions.of(session, rule.tables)):
            if later.end <= before and later.bytes < _MOST_COPIED and earlier.bytes < 8 * _MOST_COPIED:
                return earlier, later
        return None

    async def merge(rule: Rule, session: Session) -> None:
        await partitions.lock(session, rule.tables)
        if pair := await first_pair(rule, session):
            await partitions.merge(session, rule.tables, *pair)

    for rule in rules(retention):
        while await first_pair(rule, database) and await _unless_busy(database, partial(merge, rule)):
            pass


class _Emptying:
    """The events to keep are found first, with no lock. Under the lock, only what has changed since is added."""

    def __init__(self, database: Database, rule: Rule, partition: Partition, cutoff: float) -> None:
        self._database, self._rule, self._partition = database, rule, partition
        self._before = min(partition.end, ids.first_id_at(cutoff))
        self._parameters: dict[str, object] = {
            "start": partition.start,
            "before": self._before,
            "end": partition.end,
            "cutoff": cutoff,
        }
        table, column = next(iter(rule.tables.items()))
        self._events = f"select {column} as id from {table} where {column} >= %(start)s and {column} < %(end)s"
        self._spared: set[str] = set()

    async def run(self) -> None:
        self._parameters["began"] = await self._database.value("select now()")
        young = f"select count(*) from ({self._events} and {self._column} >= %(before)s limit {MOST_KEPT + 1}) as young"
        room = MOST_KEPT - await self._database.value(young, self._parameters)
        if room < 0:
            return
        async with contextlib.aclosing(self._find_spared()) as pages:
            async for spared in pages:
                self._spared.update(spared)
                if len(self._spared) > room:
                    return
        kept = 0
        for table in self._rule.tables:
            sql = f"select coalesce(sum({self._rule.row_size}), 0) from {self._kept_rows(table)}"
            kept += await self._database.value(sql, self._parameters | {"spared": list(self._spared)})
        if kept < _MOST_COPIED and 3 * kept + SMALL // 8 < self._partition.bytes:
            await _unless_busy(self._database, self._empty)

    @property
    def _column(self) -> str:
        return next(iter(self._rule.tables.values()))

    async def _find_spared(self) -> AsyncGenerator[list[str], None]:
        sql = f"""
            with old as materialized (
                {self._events} and {self._column} > %(after)s and {self._column} < %(before)s order by 1 limit {_PAGE})
            select max(id) as last, count(*), array(select id from old where not ({self._rule.may_go})) as spared
            from old
        """
        page: Row = {"last": "", "count": _PAGE}
        while page["count"] == _PAGE:
            started = time.monotonic()
            [page] = await self._database.rows(sql, self._parameters | {"after": page["last"]})
            yield page["spared"]
            await rest(started)

    async def _empty(self, session: Session) -> None:
        await outbox.lock(session)  # Or a replay could be planned for a body that is being deleted.
        await partitions.lock(session, self._rule.tables)
        if self._partition[:2] not in [it[:2] for it in await partitions.of(session, self._rule.tables)]:
            return  # Another process has split or merged it.
        sql = f"select array(select id from ({_MAY_BE_UNFINISHED}) as old where not ({self._rule.may_go}))"
        spared = [*self._spared, *await session.value(sql, self._parameters)]
        for table in self._rule.tables:
            name = self._partition.of(table)
            await session.execute(f"create temporary table kept (like {name} including storage including compression)")
            await session.execute(
                f"insert into kept select * from {self._kept_rows(table)}", self._parameters | {"spared": spared}
            )
            await session.execute(f"truncate {name}; insert into {name} select * from kept; drop table kept")

    def _kept_rows(self, table: str) -> str:
        """Those that are young, and those of spared events. A row's id is its event's, or that and a dot and more."""
        column = self._rule.tables[table]
        return f"""(
            select * from {table} where {column} >= %(before)s and {column} < %(end)s
            union all
            select r.* from (select distinct unnest(%(spared)b::text[]) as id) as e, lateral (
                select * from {table}
                where {column} >= %(start)s and {column} < %(before)s and {column} >= e.id and {column} < e.id || '/'
                    and split_part({column}, '.', 1) = e.id
                offset 0
            ) as r
        ) as t"""


async def rest(started: float) -> None:
    """For as long as the work took, so that intake keeps half of the database's time."""
    await asyncio.sleep(min(1.0, time.monotonic() - started))


async def _unless_busy(database: Database, change: Callable[[Session], Awaitable[None]]) -> bool:
    """Whether it was done. While it waits for a lock, every stage waits behind it, so it gives up quickly."""
    for _ in range(_LOCK_TRIES):
        with contextlib.suppress(Busy):
            async with database.transaction() as session:
                await session.execute("set local lock_timeout = '50ms'")
                await change(session)
            return True
        await asyncio.sleep(0.2)
    return False
