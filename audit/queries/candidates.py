"""The events that a bulk replay may send again, and the rejected requests that a recovery may verify again."""

from msgspec import Struct

from audit.database import Row, Session
from audit.database.conditions import Conditions
from audit.database.fragments import final_states, of_event
from audit.queries.history import HistoryFilter
from backbone.model import ids

_ROWS_PER_LOOKUP = 8
"""Reading about this many rows in the order of their ids costs as much as looking one up."""


class Group(Struct):
    """Events that are routed alike. A row for each event would cost several times as much as finding it."""

    source: str
    type: str | None
    verified: bool
    chosen: list[str] | None
    """The destinations that match the filter's destination and status, if it has either."""
    ids: list[str]


async def replayable(session: Session, wanted: HistoryFilter, after: str, before: str, limit: int) -> list[Group]:
    """The oldest events that match.

    A destination matches by the event's final state there, or for the status `replayed` by having such a delivery.
    """
    where, chosen = wanted.on_events(), "null::text[]"
    where.require("e.outcome in ('routed', 'unrouted')")
    where.add("e.id > ?", after)
    where.add("e.id < ?", before)
    if wanted.destination is not None or wanted.status is not None:
        destination, status = where.parameter(wanted.destination), where.parameter(wanted.status)
        chosen = f"""array(
            select destination from ({final_states("e.id")}) as final
            where destination = coalesce({destination}, destination)
                and (state = coalesce({status}, state) or {status} = 'replayed' and replayed)
        )"""
    sql = f"""
        select source, type, verified, {chosen} as chosen, string_agg(id, ' ') as ids
        from (
            select e.id, e.source, e.type, e.verified from events e where {where}
            order by e.id limit {where.parameter(limit)}
        ) as e
        group by 1, 2, 3, 4
    """
    return [Group(**row | {"ids": row["ids"].split()}) for row in await session.rows(sql, where.parameters)]


async def sent_to(session: Session, event_ids: list[str], destinations: list[str]) -> dict[str, set[str]]:
    """For each destination, which of these events it has had a delivery of. Other events may be among them."""
    where = Conditions()
    where.add("destination = any(?::text[])", destinations)
    if span := await _dense_span(session, event_ids):
        deliveries = "deliveries"
        where.add("id > ?", span[0])
        where.add("id < ?", ids.request_id(span[1]) + "/")  # "a.crm" sorts after "a-1.crm".
    else:
        deliveries = f"""
            unnest({where.parameter(sorted(set(event_ids)))}::text[]) as e(id),
            lateral (select event_id, destination from deliveries d where {of_event("d.id", "e.id")} offset 0) as d
        """
    sql = f"select destination, string_agg(event_id, ' ') as ids from {deliveries} where {where} group by 1"
    return {row["destination"]: set(row["ids"].split()) for row in await session.rows(sql, where.parameters)}


async def without_body(session: Session, event_ids: list[str]) -> set[str]:
    """Those whose body is no longer stored."""
    where = Conditions()
    if span := await _dense_span(session, event_ids):
        where.add("event_id >= ?", span[0])
        where.add("event_id <= ?", span[1])
    else:
        where.add("event_id = any(?::text[])", sorted(set(event_ids)))
    stored = await session.value(f"select string_agg(event_id, ' ') from bodies where {where}", where.parameters)
    return set(event_ids).difference((stored or "").split())


async def sizes(session: Session, event_ids: list[str]) -> list[Row]:
    sql = "select id, size from events where id = any(%(ids)b) order by id"
    return await session.rows(sql, {"ids": event_ids})


async def _dense_span(session: Session, event_ids: list[str]) -> tuple[str, str] | None:
    """The first and the last id, if reading everything between them is cheaper than looking each one up."""
    first, last = min(event_ids), max(event_ids)
    sql = "select true from events where id between %(first)s and %(last)s order by id offset %(most)s limit 1"
    is_sparse = await session.value(sql, {"first": first, "last": last, "most": _ROWS_PER_LOOKUP * len(event_ids)})
    return None if is_sparse else (first, last)


async def unrecovered(session: Session, wanted: HistoryFilter, after: str, before: str, limit: int) -> list[Row]:
    """Rejected requests that no event has been recovered from, oldest first."""
    where = wanted.on_events()
    where.add("e.id > ?", after)
    where.add("e.id < ?", before)
    sql = f"""
        select e.id, e.size, e.received_at from events e
        where e.outcome = 'rejected' and {where}
            and not exists (select from events r where r.id >= e.id || '-r' and r.id < e.id || '-s')
        order by e.id limit {where.parameter(limit)}
    """
    return await session.rows(sql, where.parameters)


async def only_counted(session: Session, source: str, since: float | None, until: float | None) -> int:
    """How many rejected requests were not stored because the source's budget was used up."""
    where = Conditions()
    where.add("answer = 401 and source = ?", source)
    where.add("minute > to_timestamp(? - 60)", since)
    where.add("minute < to_timestamp(?)", until)
    return int(await session.value(f"select coalesce(sum(count), 0) from refusals where {where}", where.parameters))
