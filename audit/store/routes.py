"""Routes: which destinations have received each type of each source, and the events to compare that with."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct

from audit.database import Row, Session, as_json
from audit.database.fragments import RECORDED_BETWEEN, by_name, in_name_order, of_event
from backbone.config import ALERT_SOURCE

KEPT = 20
"""How many of its latest event ids a route or a flow has."""
PAGE = 500

_TYPE = "left(coalesce(e.type, ''), 200)"
_SENT_TO = f"select distinct destination from deliveries d where {of_event('d.id', 'e.id')}"


class Route(Struct):
    source: str
    type: str
    destination: str
    delivered: list[str] = []
    """The ids of its latest events, newest first."""
    filter: str | None = None
    """A filter that is known to pass one of them. Empty for a destination without a filter."""
    fields: list[str] = []
    """The fields that this filter reads and that every sampled event had."""
    reported: bool = False
    """A loss was reported, and nothing has been delivered since."""


class Flow(Struct):
    """Newly stored events with the same source and type that fan-out sent to the same destinations."""

    source: str
    type: str
    verified: bool
    destinations: list[str]
    count: int
    since: float
    until: float
    first: str
    latest: list[str]
    """Ids, newest first."""


class Stored(Struct):
    id: str
    type: str
    verified: bool
    destinations: list[str]
    """Those that have a delivery of it."""
    replayed_to: list[str] = []


_FLOWS = f"""
select source, type, verified, destinations, count(*), min(id) as first,
    (array_agg(id order by id desc))[:{KEPT}] as latest,
    extract(epoch from min(received_at))::float8 as since, extract(epoch from max(received_at))::float8 as until
from (
    select id, source, {_TYPE} as type, verified, received_at, array({_SENT_TO} and replay = 0 order by 1) destinations
    from (select * from events where {RECORDED_BETWEEN} offset 0) as e
    where outcome in ('routed', 'unrouted') and source <> '{ALERT_SOURCE}'
    offset 0
) as new
group by 1, 2, 3, 4 order by first
"""
_FIND = """
select r.* from unnest(%(sources)s::text[], %(types)s::text[]) as wanted(source, type), lateral (
    select * from routes where (source, type) = (wanted.source, wanted.type) offset 0
) as r
"""
_OF_SOURCES = """
select r.* from unnest(%(sources)s::text[]) as name, lateral (select * from routes where source = name limit 2000) as r
"""
_SAVE = """
insert into routes select * from json_populate_recordset(null::routes, %(routes)s::json)
on conflict (source, type, destination) do update
set (delivered, filter, fields, reported) = (excluded.delivered, excluded.filter, excluded.fields, excluded.reported)
"""
_WATCH_AGAIN = """
update routes set reported = false
where reported and source = %(source)s and destination = %(destination)s
    and (%(types)s::text[] is null or type = any(%(types)s::text[]))
"""
_STORED = f"""
select id, {_TYPE} as type, verified, array({_SENT_TO}) as destinations,
    array({_SENT_TO} and replay > 0) as replayed_to
from events e
where {by_name("source", "%(source)s", "id", "%(first)s", "%(last)s")}
    and id between %(first)s and %(last)s and outcome in ('routed', 'unrouted')
order by {in_name_order("source", "id")} limit {PAGE}
"""
_SAMPLE_BODIES = f"""
select b.* from (
    select id, sum(size) over (order by number) - size as bytes_before
    from unnest(%(ids)s::text[]) with ordinality as wanted(id, number) join events using (id)
) as sized join bodies b on b.event_id = sized.id
where bytes_before < {4 * 2**20}
"""


async def flows(session: Session, after: int, end: int) -> list[Flow]:
    """The events stored between two positions, oldest first. Alerts are left out."""
    return msgspec.convert(await session.rows(_FLOWS, {"after": after, "end": end}), list[Flow])


async def find(session: Session, types: Collection[tuple[str, str]]) -> list[Route]:
    """The routes of these pairs of a source and a type."""
    wanted = {"sources": [source for source, _ in types], "types": [name for _, name in types]}
    return msgspec.convert(await session.rows(_FIND, wanted), list[Route])


async def of_sources(session: Session, sources: Collection[str]) -> list[Route]:
    return msgspec.convert(await session.rows(_OF_SOURCES, {"sources": list(sources)}), list[Route]) if sources else []


async def save(session: Session, routes: Sequence[Route]) -> None:
    await session.execute(_SAVE, {"routes": as_json(routes)})


async def watch_again(session: Session, source: str, destination: str, types: list[str] | None) -> None:
    """For routes whose loss has been made good. None stands for every type."""
    await session.execute(_WATCH_AGAIN, {"source": source, "destination": destination, "types": types})


async def sample_bodies(session: Session, event_ids: list[str]) -> list[Row]:
    """The envelopes and bodies of the first of these events, up to one page or a few megabytes."""
    return await session.rows(_SAMPLE_BODIES, {"ids": event_ids[:PAGE]})


async def stored(session: Session, source: str, first: str, last: str) -> list[Stored]:
    """One page of a source's events between two ids, oldest first."""
    return msgspec.convert(await session.rows(_STORED, {"source": source, "first": first, "last": last}), list[Stored])
