"""Gives the disk back: empties a partition that is mostly expired rows or free space, and puts back what must stay.

The events to keep are found first, with no lock. Under the lock, only what has changed since is added.
"""

import time
from functools import partial
from typing import NamedTuple

from audit.database import Database, Row, Session, partitions
from audit.database.partitions import BODIES, HISTORY, Partition, Tables
from audit.store import outbox
from audit.upkeep import yielding
from audit.upkeep.partitioning import MOST_COPIED
from audit.upkeep.sparing import FINISHED, LONG_FINISHED
from backbone.config.settings import Retention
from backbone.model import ids

MOST_KEPT = 50_000
"""Events that are put back."""
LEAST_GAIN = 2**20
_PAGE = 5000


def _expired(column: str) -> str:
    return f"{column} >= %(start)s and {column} < %(before)s"


def _young(table: str, column: str) -> str:
    return f"select * from {table} where {column} >= %(before)s and {column} < %(end)s"


def _kept(table: str, column: str) -> str:
    """The young rows, and those of spared events. A row's id is its event's, or that and a dot and more."""
    return f"""
        {_young(table, column)}
        union all
        select r.* from unnest(%(spared)b::text[]) as e(id), lateral (
            select * from {table}
            where {_expired(column)} and {column} >= e.id and {column} < e.id || '/'
                and split_part({column}, '.', 1) = e.id
            offset 0
        ) as r
    """


# Whatever has become unfinished since the events were looked at is among these.
_MAY_BE_UNFINISHED = f"""
select event_id as id from deliveries
where {_expired("id")} and status <> 'delivered' and status in ('pending', 'retrying', 'dead')
union select event_id from deliveries where {_expired("id")} and created_at > %(began)s - interval '1 minute'
union select event_id from outbox where {_expired("delivery_id")}
union select event_id from dead_letters where {_expired("delivery_id")} and resolution is null
"""


class _Rule(NamedTuple):
    tables: Tables
    """The first has one row for each event."""
    age: float
    may_go: str
    row_size: str


async def empty_expired(database: Database, retention: Retention, now: float) -> None:
    for rule in (
        _Rule(BODIES, retention.bodies, FINISHED, "100 + pg_column_size(envelope) + pg_column_size(body)"),
        _Rule(HISTORY, retention.history, LONG_FINISHED, "pg_column_size(t.*)"),
    ):
        cutoff = max(0, now - rule.age)
        for partition in await partitions.of(database, rule.tables):
            before = min(partition.end, ids.first_id_at(cutoff))
            if partition.start < before and partition.bytes > LEAST_GAIN:
                values = {"start": partition.start, "before": before, "end": partition.end, "cutoff": cutoff}
                await _empty_if_it_pays(database, rule, partition, values)


async def _empty_if_it_pays(database: Database, rule: _Rule, partition: Partition, values: Row) -> None:
    values["began"] = await database.value("select now()")
    if (spared := await _spared(database, rule, values)) is None:
        return
    values["spared"], kept = spared, 0
    for table, column in rule.tables.items():
        sql = f"select coalesce(sum({rule.row_size}), 0) from ({_kept(table, column)}) as t"
        kept += await database.value(sql, values)
    if kept < MOST_COPIED and 3 * kept + LEAST_GAIN < partition.bytes:
        await yielding.unless_busy(database, partial(_empty, rule, partition, values))


async def _spared(database: Database, rule: _Rule, values: Row) -> list[str] | None:
    """The old events that must stay. None if they and the young ones are too many."""
    table, column = next(iter(rule.tables.items()))
    young = await database.value(f"select count(*) from ({_young(table, column)} limit {MOST_KEPT + 1}) as t", values)
    sql = f"""
        with old as materialized (
            select {column} as id from {table} where {_expired(column)} and {column} > %(after)s
            order by 1 limit {_PAGE})
        select max(id) as last, count(*), array(select id from old where not ({rule.may_go})) as spared from old
    """
    spared: list[str] = []
    after = ""
    while young + len(spared) <= MOST_KEPT:
        started = time.monotonic()
        [page] = await database.rows(sql, values | {"after": after})
        if not page["count"]:
            return spared
        after = page["last"]
        spared += page["spared"]
        await yielding.rest(started)
    return None


async def _empty(rule: _Rule, partition: Partition, values: Row, session: Session) -> None:
    await outbox.lock(session)  # Or a replay could be planned for a body that is being deleted.
    await partitions.lock(session, rule.tables)
    if partition[:2] not in [it[:2] for it in await partitions.of(session, rule.tables)]:
        return  # Another process has split or merged it.
    sql = f"select array(select id from ({_MAY_BE_UNFINISHED}) as old where not ({rule.may_go}))"
    values = values | {"spared": list({*values["spared"], *await session.value(sql, values)})}
    for table, column in rule.tables.items():
        name = partition.of(table)
        await session.execute(f"create temporary table kept (like {name} including storage including compression)")
        await session.execute(f"insert into kept {_kept(table, column)}", values)
        await session.execute(f"truncate {name}; insert into {name} select * from kept; drop table kept")
