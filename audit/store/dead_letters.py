"""Finding dead letters, and resolving them."""

from collections.abc import Callable

from msgspec import Struct

from audit.database import Row, Session, as_json
from audit.database.conditions import Conditions, clean_names
from audit.database.fragments import body_stored
from audit.store import outbox

_PAGE = 2000
_COLUMNS = """
delivery_id, job_id, destination, source, event_id, provider_event_id, type, reason, attempts, first_failed_at,
died_at, last_error, resolution, resolved_at, log_partition, log_offset
"""

OnTopic = dict[int, range]
"""The offsets that each partition of the dead-letter topic still has."""


class LetterFilter(Struct, frozen=True, kw_only=True):
    """`since` and `until` are about when a letter died."""

    delivery_ids: tuple[str, ...] | None = None
    destination: str | None = None
    source: str | None = None
    type: str | None = None
    error: str | None = None
    reason: str | None = None
    since: float | None = None
    until: float | None = None

    def __post_init__(self) -> None:
        clean_names(self)

    def conditions(self) -> Conditions:
        where = Conditions()
        where.add("delivery_id = any(?::text[])", None if self.delivery_ids is None else list(self.delivery_ids))
        where.add("destination = ?", self.destination)
        where.add("source = ?", self.source)
        where.add_type("type", self.type)
        where.add("last_error = ?", self.error)
        where.add("reason = ?", self.reason)
        where.add("died_at >= to_timestamp(?)", self.since)
        where.add("died_at < to_timestamp(?)", self.until)
        return where


def _body_kept(where: Conditions, on_topic: OnTopic) -> str:
    """True if the body of the letter `l` is still on the dead-letter topic or in PostgreSQL."""
    ranges = where.parameter(as_json({number: f"[{kept.start},{kept.stop})" for number, kept in on_topic.items()}))
    in_kafka = f"log_offset <@ ({ranges}::jsonb ->> log_partition::text)::int8range"
    return f"({in_kafka} is true or {body_stored('l.event_id')})"


async def find(session: Session, wanted: LetterFilter, limit: int, offset: int, on_topic: OnTopic) -> list[Row]:
    """Open letters, the latest to die first."""
    where = wanted.conditions()
    sql = f"""
        select {_COLUMNS}, {_body_kept(where, on_topic)} as body_kept from open_dead_letters l where {where}
        order by died_at desc, delivery_id desc limit {where.parameter(limit)} offset {where.parameter(offset)}
    """
    return await session.rows(sql, where.parameters)


async def count(session: Session, wanted: LetterFilter) -> int:
    """How many open letters match."""
    where = wanted.conditions()
    return int(await session.value(f"select count(*) from open_dead_letters where {where}", where.parameters))


async def count_by_destination(session: Session, wanted: LetterFilter, on_topic: OnTopic) -> list[Row]:
    """The `count` of open letters for each `destination` and each value of `body_kept`."""
    where = wanted.conditions()
    sql = f"""
        select destination, {_body_kept(where, on_topic)} as body_kept, count(*) from open_dead_letters l
        where {where} group by 1, 2 order by 1
    """
    return await session.rows(sql, where.parameters)


async def named(session: Session, name: str) -> list[Row]:
    """Every letter, resolved ones too, with this job id or delivery id. The latest to die comes first."""
    where = Conditions()
    where.add("(delivery_id = ? or (left(job_id, 200) = left(?, 200) and job_id = ?))", name)
    sql = f"""
        select {_COLUMNS}, failures, response,
            exists (select from open_dead_letters o where o.delivery_id = l.delivery_id) as open
        from dead_letters l where {where} order by died_at desc limit 100
    """
    return await session.rows(sql, where.parameters)


async def plan_replays(
    session: Session,
    wanted: LetterFilter,
    job: str,
    *,
    destinations: list[str] | None = None,
    on_topic: OnTopic | None = None,
    new_key: bool = False,
    limit: int | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> int:
    """Record a replay for each open letter that matches, and return how many. Call `outbox.lock` first."""
    where, planned = wanted.conditions(), 0
    if on_topic is not None:
        where.require(_body_kept(where, on_topic))
    where.add("destination = any(?::text[])", destinations)
    # One pass: with statistics from before an outage, a query for each page would sort all the letters each time.
    # No index has this order, so the first fetch reads them all, and the outbox is not searched while it fills.
    sql = f"""
        declare letters no scroll cursor for
        select event_id, source, destination, refilter from open_dead_letters l where {where} order by delivery_id || ''
    """
    await session.execute(sql, where.parameters)
    while (limit is None or planned < limit) and (rows := await session.rows(f"fetch {limit or _PAGE} letters")):
        planned += len(await outbox.plan(session, (outbox.Replay(**row) for row in rows), job, new_key))
        progress(planned)
    await session.execute("close letters")
    return planned


async def discard(session: Session, wanted: LetterFilter) -> int:
    """Return how many open letters were discarded. Call `outbox.lock` first."""
    where = wanted.conditions()
    sql = f"""
        with discarded as (
            update dead_letters set resolution = 'discarded', resolved_at = now()
            where delivery_id in (select delivery_id from open_dead_letters where {where})
            returning delivery_id
        ), marked as (
            update deliveries set status = 'discarded', next_at = null
            where id in (select delivery_id from discarded) and status <> 'delivered'
        )
        select count(*) from discarded
    """
    return int(await session.value(sql, where.parameters))


async def work_waiting(session: Session, destination: str, most: int) -> int:
    """How many deliveries to the destination are pending, and not behind others of their key. It stops at `most`."""
    sql = """
        select count(*) from (
            select from deliveries d where status = 'pending' and destination = %(destination)s
                and (select order_key from outbox o where o.delivery_id = d.id) is null
            limit %(most)s
        ) as waiting
    """
    return int(await session.value(sql, {"destination": destination, "most": most}))
