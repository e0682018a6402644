"""The monitor's queries. Each reads only what is new or unfinished, so its cost does not grow with the history."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from audit.database import Session, as_json
from audit.database.fragments import RECORDED_BETWEEN, has_provider_id, of_event
from audit.queries import following
from audit.store.alerts import EventRef
from backbone.config import ALERT_SOURCE

T = TypeVar("T")

SAMPLE = 5
"""How many of its events an alert names."""
PAGE = 1000
_NEW_EVENTS = 20_000


class NewLetters(Struct):
    destination: str
    last_number: int
    count: int
    """Of the unresolved ones. Dead alerts do not count."""
    error: str
    events: list[EventRef]
    reason: str = "exhausted"


class Affected(Struct):
    count: int
    events: list[EventRef]
    waiting: bool = True
    """False if all of them are dead letters."""


class NewRows(Struct):
    """Newly stored requests with the same source and reason."""

    source: str
    reason: str
    count: int
    since: float
    until: float
    first: str
    last: str


class Rejection(Struct):
    id: str
    at: float
    reason: str
    headers: list[str] = []
    """The names of its headers. Only for `missing_signature`."""
    has_event_id: bool = False
    recovered: bool = False
    resent: bool = False
    """The provider has also sent each of its events in a request that was accepted."""


class Refused(Struct):
    """Requests that one process answered in one minute without storing them."""

    source: str
    answer: int
    count: int
    minute: float
    instance: str = ""
    first_at: float | None = None
    last_at: float | None = None

    def until(self, now: float) -> float:
        return max(self.minute, min(now, self.minute + 60))


class NewType(Struct, frozen=True):
    source: str
    type: str
    event_id: str
    provider_event_id: str | None
    verified: bool


_REF = "e.id, e.source, left(e.type, 200) as type, left(e.provider_event_id, 200) as provider_event_id"

_NEW_LETTERS = f"""
select destination, max(number) as last_number, count(*) filter (where counts) as count,
    coalesce(max(last_error) filter (where counts and place_from_last = 1), '') as error,
    coalesce(max(reason) filter (where counts and place_from_last = 1), '') as reason,
    coalesce(json_agg(json_build_object('id', event_id, 'source', source, 'type', left(type, 200),
        'provider_event_id', left(provider_event_id, 200))) filter (where counts and place <= {SAMPLE}), '[]') as events
from (
    select *, row_number() over (partition by destination, counts order by number) as place,
        row_number() over (partition by destination, counts order by number desc) as place_from_last
    from (
        select destination, number, event_id, source, type, provider_event_id, last_error, reason,
            resolution is null and source <> '{ALERT_SOURCE}' as counts
        from (
            (select * from dead_letters where number > %(seen)s order by number limit 20000)
            union all
            select * from dead_letters
            where resolution is null and destination = any(%(reopened)s::text[]) and number <= %(seen)s
        ) as letters
    ) as new
) as placed
group by 1
"""
# The order forces the index. The planner would expect every destination to have letters, and read from the start.
_HAS_LETTER = f"""(
select from unresolved_dead_letters where destination = any(array[name]) and source <> '{ALERT_SOURCE}'
order by destination, died_at limit 1
)"""
_WAITING = f"""
from deliveries where status in ('pending', 'retrying') and status <> 'delivered' and source <> '{ALERT_SOURCE}'
"""
_AFFECTED = f"""
with affected as (
    select event_id, true as waiting {_WAITING} and destination = %(destination)s
    union all
    select event_id, false from open_dead_letters where destination = %(destination)s and source <> '{ALERT_SOURCE}'
)
select count(distinct event_id) as count, coalesce(bool_or(waiting), false) as waiting, (
    select coalesce(json_agg(first), '[]') from (
        select {_REF} from (select distinct event_id from affected order by 1 limit {SAMPLE}) as a
        join events e on e.id = a.event_id
    ) as first
) as events
from affected
"""
_PAGE_END = f"""
select position from events where {RECORDED_BETWEEN}
order by position offset {_NEW_EVENTS} limit 1
"""
_NEW_ROWS = f"""
select source, coalesce(reason, '') as reason, count(*), min(id) as first, max(id) as last,
    extract(epoch from min(received_at))::float8 as since, extract(epoch from max(received_at))::float8 as until
from (select * from events where {RECORDED_BETWEEN} offset 0) as new
where {{condition}} group by 1, 2 order by 1, 2
"""
# An envelope may hold escapes that jsonb refuses, so it is searched as text.
_HEADER_NAMES = r"""
select (regexp_matches(encode(substring(envelope for 8192), 'escape'), '\["([\w-]+)","', 'g'))[1] from bodies
where event_id = e.id and reason = 'missing_signature'
"""
_REJECTIONS = f"""
select id, extract(epoch from received_at)::float8 as at, reason, has_event_id, array({_HEADER_NAMES}) as headers,
    (select true from events r where r.id >= e.id || '-r' and r.id < e.id || '-s' limit 1) is not null as recovered,
    has_event_id and not exists (
        select from unnest(unverified_ids) as claimed where (
            select true from events v
            where {has_provider_id("v", "claimed")}
                and v.source || '' = e.source and v.outcome in ('routed', 'unrouted')
            limit 1
        ) is null
    ) as resent
from events e, lateral (select coalesce(cardinality(unverified_ids), 0) > 0 as has_event_id) as ids
where outcome = 'rejected' and source = %(source)s and id >= %(first)s order by id limit {PAGE}
"""
_UNSENT_COPIES = f"""
select {_REF} from events e
where outcome = 'duplicate' and id between %(first)s and %(last)s and source = %(source)s and reason = %(reason)s
    and (select true from deliveries d where {of_event("d.id", "e.id")} limit 1) is null
order by id limit {PAGE}
"""
_NEW_REFUSALS = """
select source, answer, count - counted as count, extract(epoch from minute)::float8 as minute, instance,
    extract(epoch from first_at)::float8 as first_at, extract(epoch from last_at)::float8 as last_at
from refusals where count > counted and answer = any(%(answers)s::smallint[]) order by refusals.minute limit 5000
"""
_COUNTED = """
update refusals r set counted = r.counted + new.count
from json_to_recordset(%(refused)s::json) as new(minute float8, instance text, source text, answer int, count bigint)
where (r.minute, r.instance, r.source, r.answer) = (to_timestamp(new.minute), new.instance, new.source, new.answer)
"""
_BUDGET_SPENT = """
select coalesce(sum(total), 0) from tallies
where kind = 'source' and name = %(source)s and label in ('rejected', 'handshake') and minute >= to_timestamp(%(since)s)
"""
_NEW_TYPES = f"""
select t.source, t.type, t.first_event as event_id, left(e.provider_event_id, 200) as provider_event_id,
    coalesce(e.verified, true) as verified
from (select * from types where not routed and not told and source <> '{ALERT_SOURCE}' limit 5000) as t
left join lateral (select * from events where id = t.first_event limit 1) as e on true
order by t.first_event
"""
_TOLD = """
update types t set told = true from unnest(%(sources)s::text[], %(types)s::text[]) as new(source, type)
where t.source = new.source and t.type = new.type and not t.routed
"""


async def new_letters(session: Session, seen: int, reopened: list[str]) -> list[NewLetters]:
    """The letters after number `seen`, and the older unresolved ones of the `reopened` destinations."""
    return await _rows(session, NewLetters, _NEW_LETTERS, {"seen": seen, "reopened": reopened})


async def with_letters(session: Session, destinations: list[str]) -> set[str]:
    """Those that have an unresolved dead letter. Dead alerts do not count."""
    return await _having(session, destinations, _HAS_LETTER)


async def with_undelivered(session: Session, destinations: list[str]) -> set[str]:
    """Those that have a waiting delivery or an unresolved dead letter. Alerts do not count."""
    return await _having(session, destinations, f"select {_WAITING} and destination = name union all {_HAS_LETTER}")


async def affected(session: Session, destination: str) -> Affected:
    """The events that wait for a destination or are its dead letters. Alerts do not count."""
    return (await _rows(session, Affected, _AFFECTED, {"destination": destination}))[0]


async def why_waiting(session: Session, destination: str) -> str | None:
    """The last error of the oldest delivery that waits without having used an attempt."""
    sql = "select last_error from deliveries where status = 'pending' and destination = %(name)s order by id limit 1"
    error: str | None = await session.value(sql, {"name": destination})
    return error


async def next_position(session: Session, after: int) -> int:
    """Where the next page of newly stored events ends. No event will be added between `after` and there."""
    end = max(after, (await following.end_of_log(session)).position)
    return (end > after and await session.value(_PAGE_END, {"after": after, "end": end})) or end


async def new_accepted(session: Session, after: int) -> tuple[int, list[NewRows]]:
    """This and the next two return the position to continue from, and what was stored after the given one."""
    return await _new_rows(session, after, "outcome in ('routed', 'unrouted', 'duplicate')")


async def new_rejections(session: Session, after: int) -> tuple[int, list[NewRows]]:
    return await _new_rows(session, after, "outcome = 'rejected'")


async def new_conflicts(session: Session, after: int) -> tuple[int, list[NewRows]]:
    return await _new_rows(session, after, "outcome = 'duplicate' and reason is not null")


async def rejections(session: Session, source: str, first_id: str) -> list[Rejection]:
    """One page, oldest first."""
    return await _rows(session, Rejection, _REJECTIONS, {"source": source, "first": first_id})


async def unsent_copies(session: Session, source: str, reason: str, first: str, last: str) -> list[EventRef]:
    """One page of the duplicates with this reason that have not been replayed, oldest first."""
    parameters = {"source": source, "reason": reason, "first": first, "last": last}
    return await _rows(session, EventRef, _UNSENT_COPIES, parameters)


async def new_refusals(session: Session, answers: Sequence[int]) -> list[Refused]:
    """Oldest first. Each count leaves out what was passed to `mark_counted`."""
    return await _rows(session, Refused, _NEW_REFUSALS, {"answers": list(answers)})


async def mark_counted(session: Session, refused: Sequence[Refused]) -> None:
    await session.execute(_COUNTED, {"refused": as_json(refused)})


async def budget_spent(session: Session, source: str, since: float) -> float:
    return float(await session.value(_BUDGET_SPENT, {"source": source, "since": since}))


async def new_unrouted_types(session: Session) -> list[NewType]:
    return await _rows(session, NewType, _NEW_TYPES, {})


async def mark_reported(session: Session, types: Sequence[NewType]) -> None:
    await session.execute(_TOLD, {"sources": [it.source for it in types], "types": [it.type for it in types]})


async def own_set_aside(session: Session) -> int:
    """How many set-aside records that Hookyard may have written are neither retried nor dismissed."""
    return int(await session.value("select count(*) from set_aside where dismissed_at is null and envelope <> ''"))


async def _new_rows(session: Session, after: int, condition: str) -> tuple[int, list[NewRows]]:
    if (end := await next_position(session, after)) == after:
        return end, []
    return end, await _rows(session, NewRows, _NEW_ROWS.format(condition=condition), {"after": after, "end": end})


async def _having(session: Session, destinations: list[str], rows: str) -> set[str]:
    sql = f"select name from unnest(%(names)s::text[]) as name, lateral (select from ({rows}) as r limit 1) as found"
    return {row["name"] for row in await session.rows(sql, {"names": destinations})} if destinations else set()


async def _rows(session: Session, kind: type[T], sql: str, parameters: dict[str, Any]) -> list[T]:
    return msgspec.convert(await session.rows(sql, parameters), list[kind])  # type: ignore[valid-type]
