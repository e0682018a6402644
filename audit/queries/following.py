"""Reading events in the order in which they were recorded, so that none is missed.

The migration `0009_event_log.sql` explains `events.position`.
"""

import re
from typing import NamedTuple

from audit.database import Row, Session
from audit.database.conditions import Conditions
from audit.database.fragments import FIRST_POSITION
from audit.queries import history
from audit.queries.history import EVENT, FEW_EVENTS, OF_THE_EVENT, HistoryFilter
from backbone.model import ids

OPEN = ("pending", "retrying", "dead")
"""The statuses that a delivery is expected to leave."""

_CURSOR = re.compile(r"([0-9a-fr-]*)_([0-9]{1,18})")
_CLOCK_DIFFERENCE = 300 * 10**6
"""Microseconds by which PostgreSQL's clock may be behind that of ingress."""
_AN_HOUR = 3600 * 10**6


class Cursor(NamedTuple):
    """A place in the log: just after this event."""

    position: int = 0
    id: str = ""

    def __str__(self) -> str:
        return f"{self.id or 0}_{self.position}"

    @classmethod
    def parse(cls, text: str) -> "Cursor | None":
        match = _CURSOR.fullmatch(text)
        return cls(int(match[2]), match[1]) if match else None


async def end_of_log(session: Session) -> Cursor:
    """The last place before which no more events can be recorded."""
    settled = await session.value("select settled_event_position()")
    sql = "select position, id from events where position <= %(settled)s order by position desc, id desc limit 1"
    return Cursor(**await session.one(sql, {"settled": settled}) or {})


async def events(
    session: Session, wanted: HistoryFilter, after: str, end: Cursor, limit: int
) -> list[tuple[Cursor, Row]]:
    """The matches up to `end` that were recorded after a cursor or a stored event, each with its own cursor.

    Any other `after`, such as "0" or the start of an id, gives the events with a greater id.
    """
    where = wanted.on_events()
    if (start := Cursor.parse(after) or await _cursor_of(session, after)) is None:
        start = await _before_ids_above(session, after)
        where.add("e.id > ?", after)
    if wanted.since is not None:
        start = max(start, await _before_ids_above(session, ids.first_id_at(wanted.since)))
    if wanted != HistoryFilter() and end.position - start.position > _AN_HOUR:
        few = await history.events(session, wanted, FEW_EVENTS)
        if len(few) < FEW_EVENTS:  # Scanning the log could take long to find so few.
            where.add("e.id = any(?::text[])", [row["id"] for row in few])
    where.add("e.position >= ?", start.position)
    where.add("e.position <= ?", end.position)
    where.require(f"(e.position, e.id) > {_as_row(where, start)} and (e.position, e.id) <= {_as_row(where, end)}")
    sql = f"select position, {EVENT} from events e where {where} order by position, id limit {where.parameter(limit)}"
    return [(Cursor(row.pop("position"), row["id"]), row) for row in await session.rows(sql, where.parameters)]


def _as_row(where: Conditions, cursor: Cursor) -> str:
    return f"({where.parameter(cursor.position)}::bigint, {where.parameter(cursor.id)})"


async def _cursor_of(session: Session, event_id: str) -> Cursor | None:
    row = await session.one("select position, id from events where id = %(id)s", {"id": event_id})
    return Cursor(**row) if row else None


async def _before_ids_above(session: Session, some_id: str) -> Cursor:
    """A place before every event with a greater id. Ids and positions both follow the time."""
    sql = f"""
        select (select max(position) from events where position < {FIRST_POSITION}) as last_of_first_release,
            (select position from events where id > %(id)s order by id limit 1) as position
    """
    (first,) = await session.rows(sql, {"id": some_id})
    received = int(re.split("[^0-9a-f]", some_id)[0][:13].ljust(13, "0"), 16)
    if received // 1000 <= (first["last_of_first_release"] or -1):
        return Cursor(received // 1000)
    return Cursor(max(1, min(received, first["position"] or received) - _CLOCK_DIFFERENCE))


async def among(session: Session, wanted: HistoryFilter, event_ids: list[str]) -> list[Row]:
    """Those of these events that match now."""
    where = wanted.on_events()
    where.add("e.id = any(?::text[])", event_ids)
    return await session.rows(f"select {EVENT} from events e where {where} order by id", where.parameters)


async def with_open_deliveries(session: Session, event_ids: list[str]) -> set[str]:
    sql = f"""
        select id from unnest(%(ids)s::text[]) as e(id)
        where (select true from delivery_states d where {OF_THE_EVENT} and d.state = any(%(statuses)s) limit 1)
    """
    return {row["id"] for row in await session.rows(sql, {"ids": event_ids, "statuses": list(OPEN)})}
