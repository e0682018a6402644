"""Gaps: events of one source that did not get through, and will not without help."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from audit.database import Session, as_json
from audit.database.conditions import Conditions
from audit.store.alerts import EventRef

Cause = Literal[
    "outage",
    "refused",
    "unknown_source",
    "rejected",
    "conflict",
    "reused_token",
    "not_routed",
    "filter",
    "field_missing",
    "not_listed",
    "not_returned",
    "other_version",
]
"""Nothing is stored for the first three, so only the provider can fill those."""
Closure = Literal["filled", "retried", "acknowledged"]


class Gap(Struct, kw_only=True):
    """A gap as operators see it."""

    id: str
    cause: Cause
    source: str
    destination: str | None
    since: datetime
    until: datetime
    count: int | None
    """How many requests or events it has. None if that is not known."""
    problem: str
    """What happened, and how to fill the gap."""
    command: str | None
    closed_at: datetime | None
    closed_as: Closure | None
    closed_by: str | None
    recovered: int | None
    """How many events came back, if catching up filled it."""


class OpenGap(Struct, kw_only=True):
    """A gap as the monitor works on it. Times are seconds since the epoch."""

    id: str
    cause: Cause
    source: str
    destination: str | None = None
    since: float
    until: float
    count: int | None = None
    problem: str = ""
    command: str | None = None
    alert_type: str
    alert_subject: str | None = None
    closed_as: Closure | None = None
    recovered: int | None = None
    events: list[EventRef] = []
    details: dict[str, Any] = {}
    """These go into the alert's `details`."""
    first: str = ""
    """The oldest stored event or request that may still be undelivered."""
    last: str = ""
    notes: dict[str, Any] = {}
    """Whatever else its rule needs to remember."""


class GapFilter(Struct, frozen=True, kw_only=True):
    ids: Sequence[str] | None = None
    source: str | None = None
    alert_type: str | None = None
    alert_subject: str | None = None
    closed_too: bool = False

    def conditions(self) -> Conditions:
        where = Conditions()
        where.add("id = any(?::text[])", None if self.ids is None else list(self.ids))
        where.add("source = ?", self.source)
        where.add("alert_type = ?", self.alert_type)
        where.add("alert_subject = ?", self.alert_subject)
        if not self.closed_too:
            where.require("closed_at is null")
        return where


_SAVE = """
insert into gaps
select id, cause, source, destination, to_timestamp(since), to_timestamp(until), count, problem, command, alert_type,
    alert_subject, state, case when closed_as is not null then now() end, closed_as, null, recovered
from jsonb_array_elements(%(gaps)s::jsonb) as state, jsonb_to_record(state) as g(id text, cause text, source text,
    destination text, since float8, until float8, count bigint, problem text, command text, alert_type text,
    alert_subject text, closed_as text, recovered bigint)
on conflict (id) do update
set (since, until, count, problem, command, alert_subject, state, closed_at, closed_as, recovered) = (
    excluded.since, excluded.until, excluded.count, excluded.problem, excluded.command, excluded.alert_subject,
    excluded.state, excluded.closed_at, excluded.closed_as, excluded.recovered)
"""
_STILL_OPEN = """
select array(select state from gaps where closed_at is null and alert_type = %(type)s order by since, id) as gaps,
    array(select subject from alerts where closed_at is null and type = %(type)s) as subjects
"""
_ALERTS_WITHOUT_GAPS = """
select type, subject from alerts a
where closed_at is null
    and (type, subject) in (select alert_type, alert_subject from gaps where id = any(%(ids)s))
    and not exists (select from gaps where closed_at is null and (alert_type, alert_subject) = (a.type, a.subject))
"""


async def find(session: Session, wanted: GapFilter, limit: int) -> list[Gap]:
    """Newest first."""
    where, columns = wanted.conditions(), ", ".join(Gap.__struct_fields__)
    sql = f"select {columns} from gaps where {where} order by since desc, source, id limit {where.parameter(limit)}"
    return msgspec.convert(await session.rows(sql, where.parameters), list[Gap])


async def count(session: Session, wanted: GapFilter) -> int:
    where = wanted.conditions()
    return int(await session.value(f"select count(*) from gaps where {where}", where.parameters))


async def still_open(session: Session, alert_type: str) -> tuple[list[OpenGap], set[str]]:
    """The open gaps of this type of alert, oldest first, and the subjects of its open alerts."""
    [row] = await session.rows(_STILL_OPEN, {"type": alert_type})
    return msgspec.convert(row["gaps"], list[OpenGap]), set(row["subjects"])


async def save(session: Session, gaps: Sequence[OpenGap]) -> None:
    await session.execute(_SAVE, {"gaps": as_json(gaps)})


async def acknowledge(session: Session, wanted: GapFilter, actor: str) -> list[str]:
    """Return the ids of the gaps that this closed."""
    where = wanted.conditions()
    changes = f"closed_at = now(), closed_as = 'acknowledged', closed_by = {where.parameter(actor)}"
    rows = await session.rows(f"update gaps set {changes} where {where} returning id", where.parameters)
    return [row["id"] for row in rows]


async def alerts_without_gaps(session: Session, closed: list[str]) -> list[tuple[str, str]]:
    """The type and subject of each open alert whose last gaps were these."""
    return [(row["type"], row["subject"]) for row in await session.rows(_ALERTS_WITHOUT_GAPS, {"ids": closed})]
