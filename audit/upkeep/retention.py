"""Deletes old rows in small batches, sparing whatever belongs to unfinished work.

Ids sort by time, so each table is its own queue: a pass starts at the oldest row that is left, and stops at the first
that is too young. Only what was spared is looked at twice.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, NamedTuple

from audit.database import Database, Row
from audit.database.fragments import of_event
from audit.ledger import slices
from audit.store import outbox
from backbone.config.settings import DAY, Retention
from backbone.model import ids

CLAIMS_AT_LEAST = 35 * DAY
"""Adyen sends an event again for thirty days."""
_BATCH = 500
_SWEEP_EVERY = 3600
_SWEEP_REST = 10
"""However short `keep_bodies` is, sweeps take at most one part in this many of the time."""


# Each look-up is a subquery with a limit, so that it stays an index probe whatever the statistics say.
# What the ledger would report counts as unfinished: deleting it would hide the loss.
_FINISHED = f"""
(select true from deliveries d where {of_event("d.id", "old.id")} and (
    d.status in ('pending', 'retrying')
    or d.status = 'dead' and (select true from dead_letters l where l.delivery_id = d.id) is null) limit 1) is null
and (select true from unresolved_dead_letters l where {of_event("l.delivery_id", "old.id")} limit 1) is null
and (select true from outbox o where {of_event("o.delivery_id", "old.id")} limit 1) is null
and ((select true from deliveries d where {of_event("d.id", "old.id")} limit 1)
    or (select outcome from events e where e.id = old.id) is distinct from 'routed')
"""


def _old(table: str, column: str, condition: str = "true") -> str:
    return f"""old as materialized (
        select {column} as id from {table} where {column} > %(after)s and {column} < %(before)s and {condition}
        order by {column} limit {_BATCH})"""


def _belonging(table: str, column: str) -> str:
    """By the rows' addresses, found event by event: a join on a range could be planned as a scan of the table."""
    found = f"select ctid from {table} where {of_event(column, 'old.id')} offset 0"
    return f"delete from {table} where ctid = any(array(select r.ctid from gone old, lateral ({found}) as r))"


_RESULT = "select max(id) as last, count(*) as seen, (select count(*) from gone) as deleted from old"

_BODIES = f"""
with {_old("bodies", "event_id")},
gone as (delete from bodies where event_id = any(array(select id from old where {_FINISHED})) returning 1)
{_RESULT}
"""

_BODIES_OF_SOURCE = f"""
with old as materialized (
    -- With the array and this order, only the index of (source, id) fits.
    select id from events where source = any(array[%(source)s]) and id > %(after)s and id < %(before)s
    order by source, id limit {_BATCH}
), stored as materialized (select id from old where (select true from bodies where event_id = old.id)),
gone as (delete from bodies where event_id = any(array(select id from stored old where {_FINISHED})) returning 1)
{_RESULT}
"""

_UNVERIFIED = f"""
with {_old("events", "id", "outcome <> 'routed' and outcome = %(outcome)s")},
gone as (delete from events where id = any(array(select id from old)) returning id),
their_bodies as (delete from bodies where event_id = any(array(select id from gone)))
{_RESULT}
"""

_HISTORY = f"""
with {_old("events", "id")},
gone as (
    delete from events where id = any(array(
        select id from old where {_FINISHED} and (
            select true from deliveries d where {of_event("d.id", "old.id")}
                and d.attempted_at > to_timestamp(%(cutoff)s) limit 1) is null))
    returning id, source, key, outcome
),
their_bodies as (delete from bodies where event_id = any(array(select id from gone))),
their_deliveries as ({_belonging("deliveries", "id")}),
their_attempts as ({_belonging("attempts", "delivery_id")}),
their_letters as ({_belonging("dead_letters", "delivery_id")}),
their_claims as (
    insert into expiring_claims select id, source, key from gone where outcome in ('routed', 'unrouted')
    on conflict do nothing
)
{_RESULT}
"""

_CLAIMS = f"""
with {_old("expiring_claims", "event_id")},
gone as (delete from expiring_claims where event_id = any(array(select id from old)) returning *),
freed as (
    delete from claims where ctid = any(array(
        select (select ctid from claims c where (c.source, c.key, c.event_id) = (g.source, g.key, g.event_id))
        from gone g))
)
{_RESULT}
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
    yield Rule("claims", max(history, CLAIMS_AT_LEAST), _CLAIMS)
    yield Rule("stray attempts", history, _orphans("attempts"))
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


async def expire(database: Database, retention: Retention, now: float) -> Pass:
    deleted, seen = Counter[str](), 0
    await slices.expiring(database, ids.first_id_at(max(0, now - retention.history)))
    for rule in rules(retention):
        if (cutoff := now - rule.age) <= 0:
            continue
        parameters = {"after": "", "before": ids.first_id_at(cutoff), "cutoff": cutoff, "outcome": rule.outcome}
        async for batch in _batches(database, rule.sql, parameters):
            deleted[rule.name] += batch["deleted"]
            seen += batch["seen"]
    return Pass(+deleted, seen - deleted.total())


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
        await asyncio.sleep(min(1.0, time.monotonic() - started))  # Intake keeps half of the database's time.
