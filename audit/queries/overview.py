"""The figures of `status`. They come from per-minute counts and partial indexes, so a long history costs nothing."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from audit.database import Row, Session, as_json

_AS_LIKE = str.maketrans({"*": "%", "%": r"\%", "_": r"\_", "\\": r"\\"})

_TALLIED = """
select name, label, sum(count)::bigint as count, sum(total) as total from tallies
where kind = %(kind)s and name = any(%(names)s) and label = any(%(labels)s)
    and minute >= to_timestamp(floor(%(since)s / 60) * 60)
group by 1, 2
"""
_REFUSED = """
select source, answer, sum(count)::bigint as count from refusals
where minute >= to_timestamp(floor(%(since)s / 60) * 60) group by 1, 2
"""
_LATEST = """
select wanted.name, max(latest.last_at) as at
from unnest(%(names)s::text[]) as wanted(name), unnest(%(labels)s::text[]) as labels(label), lateral (
    select last_at from tallies t where kind = %(kind)s and t.name = wanted.name and t.label = labels.label
    order by minute desc limit 1
) as latest
group by 1
"""
# A retry waits until its time comes, unless it failed before the `retry-now` order of `released_at`.
_STILL_WAITS = """
next_at > now() and (released_at is null or created_at > to_timestamp(released_at) or exists (
    select from other_attempts a
    where a.delivery_id = d.id and a.outcome = 'retrying' and date_part('epoch', a.at) + a.duration > released_at
))
"""
_UNFINISHED = f"""
select case when {_STILL_WAITS} then 'retries' else 'due_retries' end as what, destination, count(*)
from deliveries d
left join unnest(%(names)s::text[], %(times)s::float8[]) as orders(name, released_at) on name = destination
where status = 'retrying' group by 1, 2
union all select 'dead_letters', destination, count(*) from open_dead_letters group by 2
union all select case when order_key is null then 'replays' else 'in_order' end, destination, count(*)
from outbox group by 1, 2
"""
_WAITING_RETRIES = f"""
select count(*) from deliveries d, (values (%(released_at)s::float8)) as orders(released_at)
where status = 'retrying' and destination = %(destination)s and {_STILL_WAITS}
"""
# A pattern is `exact` and its subtypes, in which only % is special.
_MATCHED = """
select n - 1 as n from json_to_recordset(%(patterns)s::json) as p(n int, sources text[], exact text)
where exists (
    select from types where source = any(p.sources) and (type like p.exact or type like p.exact || '.%%')
)
"""


class Unfinished(Struct):
    """One destination's deliveries."""

    retries: int = 0
    """Not due yet."""
    due_retries: int = 0
    replays: int = 0
    """Not on the destination's topic yet."""
    in_order: int = 0
    """Waiting for their turn in a key's queue."""
    dead_letters: int = 0


async def tallied(session: Session, kind: str, names: list[str], labels: Sequence[str], since: float) -> list[Row]:
    """Each name's `count` and `total` by label."""
    return await session.rows(_TALLIED, {"kind": kind, "names": names, "labels": list(labels), "since": since})


async def refused(session: Session, since: float) -> list[Row]:
    return await session.rows(_REFUSED, {"since": since})


async def last_events(session: Session, sources: list[str]) -> dict[str, datetime]:
    """When each source last accepted an event."""
    return await _latest(session, "source", sources, ["routed", "unrouted", "duplicate"])


async def last_rejections(session: Session, sources: list[str]) -> dict[str, datetime]:
    return await _latest(session, "source", sources, ["rejected"])


async def last_successes(session: Session, destinations: list[str]) -> dict[str, datetime]:
    return await _latest(session, "destination", destinations, ["delivered"])


async def unfinished(session: Session, released_at: Mapping[str, float]) -> dict[str, Unfinished]:
    """By destination. `released_at` has the time of each destination's last `retry-now`."""
    found: dict[str, Unfinished] = {}
    for row in await session.rows(_UNFINISHED, {"names": list(released_at), "times": list(released_at.values())}):
        setattr(found.setdefault(row["destination"], Unfinished()), row["what"], row["count"])
    return found


async def waiting_retries(session: Session, destination: str, released_at: float | None) -> int:
    return int(await session.value(_WAITING_RETRIES, {"destination": destination, "released_at": released_at}))


async def ping(session: Session) -> None:
    await session.execute("select")


async def installed_at(session: Session) -> datetime:
    """When the tables were created."""
    at: datetime = await session.value("select min(at) from migrations")
    return at


async def matched(session: Session, patterns: list[tuple[tuple[str, ...], str]]) -> set[int]:
    """Which of these type patterns, by index, match a type that one of their sources has sent."""
    wanted = [
        {"n": n, "sources": sources, "exact": pattern.translate(_AS_LIKE)}
        for n, (sources, pattern) in enumerate(patterns, 1)
    ]
    return {row["n"] for row in await session.rows(_MATCHED, {"patterns": as_json(wanted)})}


async def set_aside(session: Session) -> int:
    return int(await session.value("select count(*) from set_aside where dismissed_at is null"))


async def _latest(session: Session, kind: str, names: list[str], labels: list[str]) -> dict[str, datetime]:
    rows = await session.rows(_LATEST, {"kind": kind, "names": names, "labels": labels})
    return {row["name"]: row["at"] for row in rows}
