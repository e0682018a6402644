"""Deletes old rows in small batches, sparing whatever belongs to unfinished work.

Ids sort by time, so each table is its own queue: a pass starts at the oldest row that is left, and stops at the first
that is too young. Only what was spared is looked at twice. Where a whole partition can go, it goes first.
"""

import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, NamedTuple

from audit.database import Database, Row
from audit.database.fragments import by_name, in_name_order, of_event
from audit.ledger import slices
from audit.store import outbox
from audit.upkeep import emptying, partitioning, yielding
from audit.upkeep.sparing import FINISHED, LONG_FINISHED
from backbone.config.settings import DAY, Retention
from backbone.model import ids

CLAIMS_AT_LEAST = 35 * DAY
"""Adyen sends an event again for thirty days."""
_BATCH = 500
_SWEEP_EVERY = 3600
_SWEEP_REST = 10
"""However short `keep_bodies` is, sweeps take at most one part in this many of the time."""

_CLAIM_PAGES = 256


def _old(table: str, column: str, condition: str = "true") -> str:
    return f"""old as materialized (
        select {column} as id from {table} where {column} > %(after)s and {column} < %(before)s and {condition}
        order by {column} limit {_BATCH})"""


def _delete(table: str, column: str, found: str) -> str:
    """The bounds keep it from looking in younger partitions."""
    return f"delete from {table} where {column} < %(before)s and {column} = any(array({found}))"


def _belonging(table: str, column: str) -> str:
    """Found event by event: a join on a range could be planned as a scan of the table."""
    found = f"select {column} from {table} where {of_event(column, 'old.id')} offset 0"
    return _delete(table, column, f"select r.* from gone old, lateral ({found}) as r")


_RESULT = "select max(id) as last, count(*) as seen, (select count(*) from gone) as deleted from old"

_BODIES = f"""
with {_old("bodies", "event_id")},
gone as ({_delete("bodies", "event_id", f"select id from old where {FINISHED}")} returning 1)
{_RESULT}
"""

_BODIES_OF_SOURCE = f"""
with old as materialized (
    select id from events
    where {by_name("source", "%(source)s", "id", "%(after)s", "%(before)s")} and id > %(after)s and id < %(before)s
    order by {in_name_order("source", "id")} limit {_BATCH}
), stored as materialized (select id from old where (select true from bodies where event_id = old.id)),
gone as ({_delete("bodies", "event_id", f"select id from stored old where {FINISHED}")} returning 1)
{_RESULT}
"""

_UNVERIFIED = f"""
with {_old("events", "id", "outcome <> 'routed' and outcome = %(outcome)s")},
gone as ({_delete("events", "id", "select id from old")} returning id),
their_bodies as ({_delete("bodies", "event_id", "select id from gone")})
{_RESULT}
"""

_HISTORY = f"""
with {_old("events", "id")},
gone as ({_delete("events", "id", f"select id from old where {LONG_FINISHED}")} returning id),
their_bodies as ({_delete("bodies", "event_id", "select id from gone")}),
their_deliveries as ({_belonging("deliveries", "id")}),
their_attempts as ({_belonging("other_attempts", "delivery_id")}),
their_letters as ({_belonging("dead_letters", "delivery_id")})
{_RESULT}
"""

_CLAIMS_ARE_DUE = "update claims_expired set cutoff = %(cutoff)s where abs(cutoff - %(cutoff)s) > %(slack)s"
_CLAIMS = f"""
delete from claims c
where ctid >= format('(%%s,0)', %(page)s)::tid and ctid < format('(%%s,0)', %(page)s + {_CLAIM_PAGES})::tid
    and event_id < %(before)s and (select true from events where id = c.event_id) is null
"""


def _orphans(table: str, condition: str = "true") -> str:
    """Rows that were written after their delivery's history was deleted."""
    return f"""
        with {_old(table, "delivery_id")},
        gone as (
            delete from {table} where {condition} and delivery_id = any(array(
                select id from old where (select true from deliveries d where d.id = old.id) is null))
            returning 1)
        {_RESULT}
    """


def _by_time(table: str, column: str, condition: str = "true") -> str:
    return f"""
        with gone as (
            delete from {table} where ctid = any(array(
                select ctid from {table} where {column} < to_timestamp(%(cutoff)s) and {condition} limit {_BATCH}))
            returning 1)
        select '' as last, count(*) as seen, count(*) as deleted from gone
    """


class Rule(NamedTuple):
    name: str
    age: float
    sql: str
    outcome: str | None = None


def rules(retention: Retention) -> Iterator[Rule]:
    history = retention.history
    yield Rule("rejected", retention.rejected, _UNVERIFIED, "rejected")
    yield Rule("handshakes", retention.rejected, _UNVERIFIED, "handshake")
    yield Rule("bodies", retention.bodies, _BODIES)
    yield Rule("events", history, _HISTORY)
    yield Rule("stray attempts", history, _orphans("other_attempts"))
    yield Rule("stray letters", history, _orphans("dead_letters", "resolution is not null"))
    # A row counts a whole minute, and the budgets for rejected requests are read from the tallies.
    counts = max(history, retention.rejected) + 60
    yield Rule("tallies", counts, _by_time("tallies", "minute"))
    yield Rule("refusals", counts, _by_time("refusals", "minute"))
    yield Rule("actions", history, _by_time("actions", "at"))
    yield Rule("alerts", history, _by_time("alerts", "at", "sent and closed_at < to_timestamp(%(cutoff)s)"))
    yield Rule("gaps", history, _by_time("gaps", "closed_at"))
    yield Rule("set aside", retention.bodies, _by_time("set_aside", "dismissed_at"))


class Pass(NamedTuple):
    deleted: Counter[str]
    """Rows, by rule."""
    spared: int


async def expire(database: Database, retention: Retention, now: float, *, empties: bool = True) -> Pass:
    """With `empties`, it first looks for partitions that are worth emptying, which can read many young rows."""
    deleted, seen = Counter[str](), 0
    await slices.expiring(database, ids.first_id_at(max(0, now - retention.history)))
    if empties:
        await emptying.empty_expired(database, retention, now)
    for rule in rules(retention):
        if (cutoff := now - rule.age) <= 0:
            continue
        parameters = {"after": "", "before": ids.first_id_at(cutoff), "cutoff": cutoff, "outcome": rule.outcome}
        async for batch in _batches(database, rule.sql, parameters):
            deleted[rule.name] += batch["deleted"]
            seen += batch["seen"]
    spared = seen - deleted.total()
    await partitioning.drop_expired(database, retention, now)
    deleted["claims"] = await _expire_claims(database, max(retention.history, CLAIMS_AT_LEAST), now)
    return Pass(+deleted, spared)


async def _expire_claims(database: Database, age: float, now: float) -> int:
    """They have no index by time, so the whole table is read, but only 32 times in a claim's life."""
    cutoff, deleted = now - age, 0
    if cutoff <= 0 or not await database.execute(_CLAIMS_ARE_DUE, {"cutoff": cutoff, "slack": age / 32}):
        return 0
    for page in range(0, await database.value("select pg_relation_size('claims') / 8192"), _CLAIM_PAGES):
        started = time.monotonic()
        deleted += await database.execute(_CLAIMS, {"page": page, "before": ids.first_id_at(cutoff)})
        await yielding.rest(started)
    return deleted


class SourceBodies:
    """Deletes the bodies of sources that have `keep_bodies`.

    Only the history knows a body's source, and it outlasts the body, so it is no queue. A pass therefore goes on where
    the last one ended. Now and then a sweep starts from the beginning, for what was spared, or was stored late.
    """

    def __init__(self) -> None:
        self._done_before: dict[str, str] = {}
        self._sweeps: dict[str, tuple[float, float]] = {}
        """When each source's last sweep began, and how long it took."""

    async def expire(self, database: Database, ages: Mapping[str, float], retention: Retention, now: float) -> int:
        """Return how many were deleted. What is older than `retention.bodies` is left to that rule."""
        deleted = 0
        for source, age in ages.items():
            (swept_at, took), started = self._sweeps.get(source, (0, 0)), time.monotonic()
            sweeps = not 0 <= now - swept_at < max(min(age, _SWEEP_EVERY), _SWEEP_REST * took)
            after = ids.first_id_at(max(0, now - retention.bodies)) if sweeps else self._done_before[source]
            before = ids.first_id_at(max(0, now - age))
            async for batch in _batches(
                database, _BODIES_OF_SOURCE, {"source": source, "after": after, "before": before}
            ):
                deleted += batch["deleted"]
            self._done_before[source] = before
            if sweeps:
                self._sweeps[source] = now, time.monotonic() - started
        return deleted


async def _batches(database: Database, sql: str, parameters: dict[str, Any]) -> AsyncIterator[Row]:
    while True:
        started = time.monotonic()
        async with database.transaction() as session:
            await outbox.lock(session)  # Or a replay could be planned for a body that is being deleted.
            batch = (await session.rows(sql, parameters))[0]
        yield batch
        if batch["seen"] < _BATCH:
            return
        parameters = parameters | {"after": batch["last"]}
        await yielding.rest(started)
