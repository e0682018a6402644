"""What became of each of a provider's event ids. The ids are in temporary tables, so they cost no memory here."""

import contextlib
from collections.abc import AsyncIterator, Collection, Sequence
from typing import NamedTuple

from audit.database import Database, Row, Session, as_json
from audit.database.fragments import has_id_like, has_provider_id, of_event
from backbone.model import ids

_PAGE = 10_000

_PREPARE = """
create temporary table listed (id text collate "C", n bigint generated always as identity (cache 10000));
create temporary table unwritten (id text collate "C", state text, key text collate "C", variant text collate "C")
"""
_LIST = "insert into listed select json_array_elements_text(%(ids)s::json)"
_NOTE_UNWRITTEN = """
insert into unwritten select u ->> 0, u ->> 1, u ->> 2, u ->> 3 from json_array_elements(%(unwritten)s::json) as u
"""


def _has_id(text: str) -> str:
    """True for the source's events with this id. "is true" keeps the planner off the index on `source`."""
    return f"{has_provider_id('e', text)} and (e.source = %(source)s) is true"


_KNOWN = f"""
select id from json_array_elements_text(%(ids)s::json) as asked(id)
where (select true from events e where {_has_id("asked.id")} limit 1)
"""

_WITH_LEADING_ZEROS = f"""
select padded.provider_event_id from listed l, lateral (
    select provider_event_id from events e
    where {has_id_like("e", "l.id")}
        and (source = %(source)s and provider_event_id <> l.id and ltrim(provider_event_id, '0') = l.id) is true
    offset 0
) as padded
where l.id ~ '^[0-9]+$' and padded.provider_event_id not in (select id from listed where id like '0%%')
    and (select true from events e where {_has_id("l.id")} and padded.provider_event_id is not null limit 1) is null
limit 1
"""


def _rank(state: str, *order: str) -> str:
    return f"array_position('{{{','.join(order)}}}'::text[], {state})"


# Of the deliveries to one destination, an open dead letter counts most, and then a success.
_AT_DESTINATION = ("dead", "delivered", "pending", "retrying", "erased", "discarded", "filtered", "replayed")
_SHOWN_AS = "'{dead,delivered,waiting,waiting,erased,discarded,unrouted,waiting}'::text[]"
_WORST_DESTINATION = f"""
select destination, ({_SHOWN_AS})[min({_rank("d.state", *_AT_DESTINATION)})] as state
from delivery_states d
where {of_event("d.id", "original.id")} and (destination = coalesce(%(destination)s, destination)) is true
group by 1
"""
# A duplicate stands for its original. One that was dropped although it differed counts only if nothing else has its id.
_WORST_EVENT = f"""
select * from (
    select original.id as event_id, worst.destination, e.outcome = 'duplicate' and e.reason is not null as dropped,
        coalesce(worst.state, (
            select case when outcome = 'routed' and %(destination)s::text is null then 'waiting' else 'unrouted' end
            from events where id = original.id
        ), 'unknown') as state
    from events e
    cross join lateral (select coalesce(e.duplicate_of, e.id) as id) as original
    left join lateral (
        select * from ({_WORST_DESTINATION}) as each
        order by {_rank("state", "dead", "discarded", "waiting", "erased", "delivered", "unrouted")} limit 1
    ) as worst on true
    where {_has_id("l.id")} offset 0
) as each
order by dropped, {_rank("state", "dead", "discarded", "waiting", "unrouted", "unknown", "erased", "delivered")},
    event_id
limit 1
"""
_STATES = f"""
declare states no scroll cursor with hold for
with new as (
    -- Without the copies of events that are already written.
    select distinct id from unwritten u where state = 'waiting' and not exists (
        select from claims c
        where c.id in (claim_id(%(source)s, u.key), claim_id(%(source)s, u.key || %(separator)s || u.variant))
            and (c.variant <> u.variant) is not true)
), rejected as (
    select unnest(unverified_ids) as id from events where outcome = 'rejected' and source = %(source)s
    union select id from unwritten where state = 'rejected'
)
select l.id as provider_event_id,
    case when is_new and (found.dropped or found.state in ('dead', 'discarded')) is not true then 'waiting'
        when not found.dropped then found.state
        -- A claim outlives its event's history.
        when (
            select not exists (select from events where id = c.event_id) from claims c
            where c.id = claim_id(%(source)s, l.id)
        ) then 'unknown'
        when found.dropped then 'discarded'
        when l.id <> stored_key(%(source)s, l.id) then 'erased'
        when is_rejected then 'rejected'
        else 'missing' end as state,
    found.event_id, found.destination
from (
    select id, n, new.id is not null as is_new, rejected.id is not null as is_rejected
    from (select id, min(n) as n from listed group by id) as once left join new using (id) left join rejected using (id)
    order by n offset 0
) as l
left join lateral ({_WORST_EVENT}) as found on true
"""


class Unwritten(NamedTuple):
    """An event or a rejected request that is in Kafka or a spool, and may not be in PostgreSQL."""

    id: str
    state: str
    key: str | None = None
    variant: str | None = None


@contextlib.asynccontextmanager
async def workspace(database: Database) -> AsyncIterator[Session]:
    """The session that the other functions need."""
    async with database.session() as session:
        try:
            await session.execute(_PREPARE)
            yield session
        finally:
            with contextlib.suppress(Exception):  # If the connection is broken, these went with it.
                await session.execute("close all; discard temporary")


async def add_ids(session: Session, provider_ids: Sequence[str]) -> None:
    await session.execute(_LIST, {"ids": as_json(provider_ids)})


async def add_unwritten(session: Session, unwritten: Sequence[Unwritten]) -> None:
    await session.execute(_NOTE_UNWRITTEN, {"unwritten": as_json(unwritten)})


async def known(session: Session, source: str, texts: Collection[str]) -> set[str]:
    """Those that are the id of one of the source's events."""
    return {row["id"] for row in await session.rows(_KNOWN, {"source": source, "ids": as_json(list(texts))})}


async def with_leading_zeros(session: Session, source: str) -> str | None:
    """A stored id that is listed only without its leading zeros."""
    await session.execute("analyze listed")
    found: str | None = await session.value(_WITH_LEADING_ZEROS, {"source": source})
    return found


async def events_set_aside(session: Session, events_topic: str) -> bool:
    sql = "select exists (select from set_aside where dismissed_at is null and topic = %(topic)s and envelope <> '')"
    return bool(await session.value(sql, {"topic": events_topic}))


async def states(session: Session, source: str, destination: str | None) -> AsyncIterator[list[Row]]:
    """Each id once, in the order of the list, with its `state` and the `event_id` and `destination` that decide it."""
    await session.execute("analyze listed, unwritten")
    await session.execute(_STATES, {"source": source, "destination": destination, "separator": ids.KEY_SEPARATOR})
    while page := await session.rows(f"fetch {_PAGE} from states"):
        yield page
