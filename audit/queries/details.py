"""Looking up one event or one delivery, and the rows that belong to it."""

from audit.database import Row, Session
from audit.database.conditions import Conditions
from audit.database.fragments import EVENT_KEY, by_name, final_states, in_name_order
from audit.queries.history import DELIVERY, EVENT, ITS_DELIVERIES


async def event(session: Session, event_id: str) -> Row | None:
    """With its envelope and body, which are None once retention has deleted them."""
    where = Conditions()
    where.add("e.id = ?", event_id)
    sql = f"""
        select {EVENT}, {EVENT_KEY} as key, coalesce(e.unverified_ids, '{{}}') as unverified_ids, envelope, body
        from events e left join bodies on event_id = e.id where {where}
    """
    return await session.one(sql, where.parameters)


async def made_from(session: Session, request_id: str) -> list[Row]:
    """A batch's items, or the events that were recovered from a rejected request."""
    sql = (
        f"select {EVENT} from events e where e.id > %(id)s || '-' and e.id < %(id)s || '.' order by length(e.id), e.id"
    )
    return await session.rows(sql, {"id": request_id})


async def duplicates_of(session: Session, event_id: str, limit: int = 100) -> list[Row]:
    found = f"select {EVENT} from events e where e.duplicate_of = %(id)s offset 0"
    sql = f"select * from ({found}) as e order by id limit %(limit)s"
    return await session.rows(sql, {"id": event_id, "limit": limit})


async def deliveries_of(session: Session, event_id: str) -> list[Row]:
    sql = f"select {DELIVERY} from events e, lateral {ITS_DELIVERIES} where e.id = %(id)s"
    return await session.rows(sql + " order by d.created_at, d.id", {"id": event_id})


async def delivery(session: Session, delivery_id: str) -> Row | None:
    where = Conditions()
    where.add("d.id = ?", delivery_id)
    sql = f"select {DELIVERY} from delivery_states d left join events e on e.id = d.event_id where {where}"
    return await session.one(sql, where.parameters)


async def attempts_of(session: Session, delivery_ids: list[str], limit: int = 200) -> list[Row]:
    """Oldest first. Of a delivery that has been probed for days, only the latest."""
    sql = """
        select a.* from unnest(%(ids)s::text[]) as wanted(id), lateral (
            select delivery_id, id, number, at, duration, outcome, status, error, response from attempts
            where delivery_id = wanted.id order by outcome = 'probe', id desc limit %(limit)s
        ) as a order by a.id
    """
    return await session.rows(sql, {"ids": delivery_ids, "limit": limit})


async def results(session: Session, event_ids: list[str]) -> list[Row]:
    """Each event's final `state` at each `destination`."""
    sql = f"""
        select e.id, f.destination, f.state from unnest(%(ids)s::text[]) as e(id), lateral ({final_states("e.id")}) as f
        order by f.destination
    """
    return await session.rows(sql, {"ids": event_ids})


async def in_history(session: Session, kind: str, name: str) -> bool:
    """Whether an event has this "source", or a delivery this "destination"."""
    where, table = Conditions(), {"source": "events", "destination": "deliveries"}[kind]
    where.add(f"{by_name(kind, '?', 'id')} and {kind} = ?", name)
    sql = f"select true from {table} where {where} order by {in_name_order(kind, 'id')} limit 1"
    return bool(await session.value(sql, where.parameters))
