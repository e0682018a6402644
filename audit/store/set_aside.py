"""Records that a stage could not use."""

from collections.abc import Sequence

from audit.database import Row, Session
from audit.database.fragments import EVENT_KEY, of_event
from audit.store.claims import IS_UNSENT

_COLUMNS = "id, at, topic, log_partition as partition, log_offset as offset, length(body) as size, problem"
_CHOSEN = "dismissed_at is null and (%(ids)s::text[] is null or id = any(%(ids)s::text[]))"

_STORED_EVENT = f"""
select {EVENT_KEY} as key,
    array(select destination from deliveries d where {of_event("d.id", "e.id")} and {IS_UNSENT}) as unsent
from events e where id = %(id)s and log_offset = %(offset)s
"""

# One that belongs to an erased event has that event's id in its envelope. The old id keeps the new one unique.
_EMPTY_ERASED = """
update set_aside s set envelope = convert_to('erased ' || id, 'UTF8'), body = '', problem = 'it was erased',
    dismissed_at = coalesce(dismissed_at, now())
where (select true from erased limit 1) and problem <> 'it was erased' and {chosen} and exists (
    select from erased where id = any(('aside:' || s.id) || array(
        select found[1] from regexp_matches(encode(envelope, 'escape'), '"([0-9a-f]{{24}}(?:-r?[0-9]*|-f)?)[".]', 'g')
            as found)))
"""


async def empty_erased(session: Session, at: float | None = None) -> None:
    """Remove the content of those that have been erased. With `at`, only of an open one that was set aside then."""
    chosen = "true" if at is None else "dismissed_at is null and at = to_timestamp(%(at)s)"
    await session.execute(_EMPTY_ERASED.format(chosen=chosen), {"at": at})


async def find(session: Session, limit: int) -> list[Row]:
    """Those that are neither retried nor dismissed, newest first."""
    sql = f"select {_COLUMNS} from set_aside where dismissed_at is null order by at desc, id limit %(limit)s"
    return await session.rows(sql, {"limit": limit})


async def one(session: Session, name: str, *, lock: bool = False) -> Row | None:
    sql = f"select {_COLUMNS}, dismissed_at, retried_at, envelope, body from set_aside where id = %(id)s"
    return await session.one(sql + " for update" * lock, {"id": name})


async def open_ids(session: Session) -> list[str]:
    """Those that are neither retried nor dismissed, in the order in which they were set aside."""
    rows = await session.rows("select id from set_aside where dismissed_at is null order by at, log_offset")
    return [row["id"] for row in rows]


async def count(session: Session, names: Sequence[str] | None) -> int:
    """None stands for all."""
    return int(await session.value(f"select count(*) from set_aside where {_CHOSEN}", {"ids": names and list(names)}))


async def dismiss(session: Session, names: Sequence[str] | None) -> int:
    sql = f"update set_aside set dismissed_at = now() where {_CHOSEN}"
    return await session.execute(sql, {"ids": names and list(names)})


async def mark_retried(session: Session, name: str) -> None:
    sql = "update set_aside set retried_at = now(), dismissed_at = now() where id = %(id)s"
    await session.execute(sql, {"id": name})


async def stored_event(session: Session, event_id: str, offset: int) -> Row | None:
    """If the record at this offset was stored: its key, and the destinations whose delivery has had no attempt."""
    return await session.one(_STORED_EVENT, {"id": event_id, "offset": offset})


async def has_ended(session: Session, delivery_id: str) -> bool:
    """Whether the delivery was finished in another way, as by `check --repair`."""
    sql = "select status not in ('pending', 'retrying') from deliveries where id = %(id)s"
    return bool(await session.value(sql, {"id": delivery_id}))
