"""How far each source has caught up, and the events that it has found missing. Times are seconds since the epoch."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Self

import msgspec
from msgspec import Struct

from audit.database import Database, Session, as_json


def is_erased_key(source: str) -> str:
    """True if the event with the `key` of `m` must not be fetched."""
    hashed = f"key_hash({source}, m.key)"
    return f"exists (select from erased where id in ('fetch:' || {hashed}, 'key:' || {hashed}))"


class Failure(Struct):
    since: float
    last: float
    problem: str
    needs_operator: bool


class Unlisted(Struct):
    """A period whose events the provider could not list."""

    since: float
    until: float
    why: str


class Progress(Struct, kw_only=True):
    """A stored format: a field may be added with a default."""

    started_at: float
    """When catching up was switched on. Earlier events are history."""
    position: float
    """Regular listings have got this far."""
    marker: str | None = None
    """What the provider's API wants to remember from the start. None until it has been started."""
    listed_at: float = 0
    horizon: float = 0
    """The oldest time that the provider listed then."""
    compared: list[tuple[float, float]] = []
    """The periods whose missing events have all been found."""
    unlisted: list[Unlisted] = []
    asked_at: list[float] = []
    """The latest requests for a redelivery, which providers ration."""
    ask_at: float = 0
    """When the rations allow the next."""
    paused_until: float = 0
    """The provider has asked not to be called before this."""
    failure: Failure | None = None
    gap_until: float = 0
    """The end of the source's latest open gap in which Hookyard could not accept requests. It is read afresh."""

    @classmethod
    def starting(cls, now: float) -> Self:
        return cls(started_at=now, position=now)


class Missed(Struct):
    key: str
    provider_event_id: str
    at: float
    resend: str | None = None
    body: bytes | None = None
    other_version: bool = False
    tries: int = 0
    due: float = 0
    problem: str | None = None


class Count(Struct):
    """The missed events of a period."""

    arrived: list[str]
    """The keys of those that have come back."""
    missing: int
    expected: int
    """Of the missing, those with no known problem."""
    untried: int


class CatchUpStatus(Struct):
    compared_until: datetime
    missing: int
    """Events that the provider lists and that have not come back yet."""
    recovered: int
    """Events that came back and that no gap has counted. If this keeps growing, the webhook does not reach us."""


class Stuck(Struct):
    """The missed events of one source that have the same problem."""

    source: str
    problem: str
    other_version: bool
    count: int
    since: float
    until: float
    ids: list[str]
    """The provider's ids of the first few."""
    unreported: list[str]
    """The keys of those that no gap has described yet."""


_SAVE = """
insert into catch_ups values (%(source)s, %(progress)s::jsonb)
on conflict (source) do update set progress = excluded.progress
"""
_LOCK = "(hashtext('hookyard catch-up'), hashtext(%(source)s))"
_PROGRESS = """
select source, progress || jsonb_build_object('gap_until', (
    select coalesce(extract(epoch from max(until)), 0) from gaps g
    where closed_at is null and alert_type = 'ingress.gap' and g.source = c.source
)) as progress
from catch_ups c
"""
_STATUS = """
select source, to_timestamp((progress->>'position')::float8) as compared_until, missing, recovered
from catch_ups c, lateral (
    select count(*) filter (where not arrived) as missing, count(*) filter (where arrived) as recovered
    from missed_events m where m.source = c.source
) as counts
"""
_ADD = """
insert into missed_events as m (source, key, provider_event_id, at, resend, body, other_version, problem)
select %(source)s, key, provider_event_id, at, resend, decode(body, 'base64'), other_version, problem
from json_to_recordset(%(missed)s::json) as new(
    key text, provider_event_id text, at float8, resend text, body text, other_version boolean, problem text)
on conflict (source, key) do update
set (resend, body, other_version, problem, tries, due, arrived) = (
    excluded.resend, excluded.body, excluded.other_version, excluded.problem, 0, 0, false)
where %(again)s
"""
_CLAIMED = "(select true from claims c where c.id = claim_id(%(source)s, m.key) limit 1)"
_SETTLE = f"""
with here as (select key, tries from missed_events m where source = %(source)s and not arrived and {_CLAIMED}),
by_themselves as (delete from missed_events where source = %(source)s and key in (select key from here where tries = 0))
update missed_events set (arrived, body, problem) = (true, null, null)
where source = %(source)s and key in (select key from here where tries > 0)
"""
_DUE = f"""
select {", ".join(Missed.__struct_fields__)} from missed_events
where source = %(source)s and not arrived and not other_version and due <= %(now)s
order by tries, at, found desc limit %(limit)s
"""
_SAVE_TRIES = """
update missed_events m set (tries, due, problem) = (new.tries, new.due, new.problem)
from json_to_recordset(%(tried)s::json) as new(key text, tries int, due float8, problem text)
where (m.source, m.key) = (%(source)s, new.key)
"""
_STUCK = """
select source, problem, other_version, count(*), min(at) as since, max(at) as until,
    (array_agg(provider_event_id order by at, key))[:5] as ids,
    coalesce(array_agg(key) filter (where not reported), '{}') as unreported
from missed_events where problem is not null group by 1, 2, 3 order by since
"""
_IN_PERIOD = "from missed_events where source = %(source)s and at between %(since)s and %(until)s"
_COUNT = f"""
select coalesce(array_agg(key) filter (where arrived), '{{}}') as arrived,
    count(*) filter (where not arrived) as missing, count(*) filter (where not arrived and problem is null) as expected,
    count(*) filter (where tries = 0 and not other_version) as untried
{_IN_PERIOD}
"""


@contextlib.asynccontextmanager
async def locked(database: Database, source: str) -> AsyncIterator[Session | None]:
    """A session that is alone in catching up for this source, or None. The lock ends with its connection."""
    async with database.session() as session:
        if not await session.value(f"select pg_try_advisory_lock{_LOCK}", {"source": source}):
            yield None
            return
        try:
            yield session
        finally:
            await session.execute(f"select pg_advisory_unlock{_LOCK}", {"source": source})


async def progress(session: Session) -> dict[str, Progress]:
    return {row["source"]: msgspec.convert(row["progress"], Progress) for row in await session.rows(_PROGRESS)}


async def status(session: Session) -> dict[str, CatchUpStatus]:
    return {row["source"]: msgspec.convert(row, CatchUpStatus) for row in await session.rows(_STATUS)}


async def save(session: Session, source: str, progress: Progress) -> None:
    await session.execute(_SAVE, {"source": source, "progress": as_json(progress)})


async def forget(session: Session, sources: Sequence[str]) -> None:
    for table in ("missed_events", "catch_ups"):
        await session.execute(f"delete from {table} where source = any(%(sources)s)", {"sources": list(sources)})


async def held(session: Session, source: str, keys: Sequence[str]) -> set[str]:
    """Those that an accepted event has, or that are erased. A rejected request does not count: anyone can send one."""
    sql = f"select key from unnest(%(keys)s::text[]) as m(key) where {_CLAIMED} or {is_erased_key('%(source)s')}"
    return {row["key"] for row in await session.rows(sql, {"source": source, "keys": list(keys)})}


async def add(session: Session, source: str, missed: Sequence[Missed], *, again: bool) -> None:
    """With `again`, those that are already known start afresh. Otherwise they stay as they are."""
    await session.execute(_ADD, {"source": source, "missed": as_json(missed), "again": again})


async def settle(session: Session, source: str) -> None:
    """Mark the events that have come back, and drop those that arrived before they were asked for."""
    await session.execute(_SETTLE, {"source": source})


async def due(session: Session, source: str, now: float, limit: int) -> list[Missed]:
    """Oldest first, but those that have had fewer tries before the others."""
    return msgspec.convert(await session.rows(_DUE, {"source": source, "now": now, "limit": limit}), list[Missed])


async def save_tries(session: Session, source: str, tried: Sequence[Missed]) -> None:
    rows = [msgspec.structs.replace(missed, body=None) for missed in tried]
    await session.execute(_SAVE_TRIES, {"source": source, "tried": as_json(rows)})


async def stuck(session: Session) -> list[Stuck]:
    return msgspec.convert(await session.rows(_STUCK), list[Stuck])


async def mark_reported(session: Session, reported: Sequence[Stuck]) -> None:
    sql = "update missed_events set reported = true where source = %(source)s and key = any(%(keys)s)"
    for it in reported:
        await session.execute(sql, {"source": it.source, "keys": it.unreported})


async def count(session: Session, source: str, since: float, until: float) -> Count:
    return msgspec.convert(await session.one(_COUNT, {"source": source, "since": since, "until": until}), Count)


async def delete(session: Session, source: str, keys: Sequence[str]) -> None:
    sql = "delete from missed_events where source = %(source)s and key = any(%(keys)s)"
    await session.execute(sql, {"source": source, "keys": list(keys)})


async def expire(session: Session, source: str, before: float) -> None:
    """An event that has not come back is kept until a gap has described it."""
    sql = f"delete {_IN_PERIOD} and (arrived or reported)"
    await session.execute(sql, {"source": source, "since": 0, "until": before})
