"""The statements of a replay: record new deliveries in the outbox, and later take them out as they are sent.

Rows that have an `order_key` wait for their turn; see `order_keys`.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import Struct

from audit.database import Row, Session, as_json
from audit.database.fragments import of_event
from backbone.config import Destination
from backbone.model.records import Delivery, Event, Pairs

IN_ORDER = "order_key, sort_time, left(event_id, 24), length(event_id), event_id"
"""The order of one key's rows, and of those that have no key yet, as in the index `outbox_in_order`."""

DELIVERY_COLUMNS = f"""
d.replay, d.new_key, d.status, (
    select coalesce(max(k.replay), 0) from deliveries k
    where d.replay > 0 and k.destination || '' = t.destination and {of_event("k.id", "t.event_id")}
        and k.new_key and k.replay < d.replay
) as key_of_replay
"""
"""What `as_delivery` needs beside the outbox's row `t`, from its delivery `d`."""

# "offset 0" keeps the planner from searching by destination, which reads all its open letters for each row.
_LETTERS = f"""
select * from (select * from dead_letters where {of_event("delivery_id", "t.event_id")} offset 0) as l
where l.destination = t.destination and l.resolution is null
"""

RESOLVE_LETTERS = f"""
update dead_letters set resolution = coalesce(resolution, 'replayed'), resolved_at = coalesce(resolved_at, now())
where delivery_id = any(array(
    select l.delivery_id from sent t, lateral ({_LETTERS}) as l where l.delivery_id <> t.delivery_id
))
"""

_LOCK = "select pg_advisory_xact_lock(hashtext('hookyard replays'))"

# "offset 0" keeps the planner from reading the whole outbox for each page.
_PLAN = f"""
with wanted as (
    select distinct on (event_id, destination) *
    from json_to_recordset(%(wanted)s::json) as w(event_id text, source text, destination text, refilter boolean)
    where not exists (select from outbox o where o.destination = w.destination and o.event_id = w.event_id offset 0)
), made as (
    insert into deliveries (id, event_id, destination, source, replay, new_key)
    select event_id || '.' || destination || '.' || number, event_id, destination, source, number, %(new_key)s
    from wanted w, lateral (
        select coalesce(max(replay), 0) + 1 as number from deliveries d
        where d.destination = w.destination and {of_event("d.id", "w.event_id")}
    ) as next
    returning id, event_id, destination
)
insert into outbox
select id, event_id, destination, %(job)s, refilter from made full join wanted using (event_id, destination)
returning delivery_id
"""

# The planner does not know yet that the outbox has filled. If it saw the limit, it would sort all the rows.
_TAKE = f"""
with taken as (
    select * from outbox
    where destination = %(destination)s and (%(job)s::text is null or job = %(job)s) {{oldest_first}}
    limit (select %(limit)s::int)
)
select t.*, {DELIVERY_COLUMNS}, coalesce(e.size, 0) as size,
    (
        select k.order_key from deliveries k
        where %(ordered)s and k.destination || '' = t.destination and {of_event("k.id", "t.event_id")}
            and (select true from outbox o where (o.destination, o.order_key) = (t.destination, k.order_key) limit 1)
        order by k.replay desc limit 1
    ) as awaited_key
from taken t
left join lateral (select * from deliveries where id = t.delivery_id limit 1) as d on true
left join lateral (select size from events where id = t.event_id limit 1) as e on true
order by left(t.event_id, 24), length(t.event_id), t.event_id
"""

_LATEST_LETTERS = f"""
select t.event_id, l.delivery_id as letter_id, l.log_partition, l.log_offset
from (select unnest(%(ids)b::text[]) as event_id, %(destination)s::text as destination) as t,
    lateral ({_LETTERS} order by died_at desc limit 1) as l
"""

_SENT = f"with sent as (delete from outbox where delivery_id = any(%(ids)b) returning *) {RESOLVE_LETTERS}"

_ABANDON = """
with lost as (delete from outbox where delivery_id = any(%(ids)b) returning delivery_id)
update deliveries set status = 'discarded', last_error = 'its body is no longer kept'
where id in (select delivery_id from lost)
"""

_REPLAYED_SINCE = f"""
select event_id, destination from json_to_recordset(%(wanted)s::json) as w(event_id text, destination text)
where exists (
    select from deliveries d
    where d.destination = w.destination and {of_event("d.id", "w.event_id")}
        and d.replay > 0 and d.created_at >= %(since)s
)
"""

# A skip scan: the outbox may hold a million rows of one destination.
_DESTINATIONS = """
with recursive found as (
    select min(destination) as name from outbox
    union all
    select (select min(destination) from outbox where destination > name) from found where name is not null
)
select name from found where name is not null
"""


class Replay(Struct):
    event_id: str
    source: str
    destination: str
    refilter: bool = False


async def lock(session: Session) -> None:
    """Until the transaction ends, no other one can plan a replay or discard a dead letter."""
    await session.execute(_LOCK)


async def plan(session: Session, wanted: Iterable[Replay], job: str, new_key: bool = False) -> list[str]:
    """Record those that are not already waiting, and return the new deliveries' ids. Call `lock` first."""
    made = await session.rows(_PLAN, {"wanted": as_json(list(wanted)), "job": job, "new_key": new_key})
    return [row["delivery_id"] for row in made]


async def take(session: Session, destination: str, limit: int, job: str | None, *, ordered: bool) -> list[Row]:
    """A destination's oldest rows. Lock the destination first.

    Of an ordered destination, only those that have no key yet. `awaited_key` is the key that the event had before, if
    others wait under it.
    """
    sql = _TAKE.format(oldest_first=f"and order_key is null order by {IN_ORDER}" if ordered else "order by event_id")
    return await session.rows(sql, {"destination": destination, "limit": limit, "job": job, "ordered": ordered})


async def letters(session: Session, destination: str, event_ids: Iterable[str]) -> list[Row]:
    """Where on its topic each event's latest unresolved dead letter is, if it has one."""
    return await session.rows(_LATEST_LETTERS, {"destination": destination, "ids": list(event_ids)})


def as_delivery(row: Row, event: Event, request_headers: Pairs | None, settings: Destination) -> Delivery:
    return Delivery(
        id=row["delivery_id"],
        destination=row["destination"],
        event=event,
        replay=row["replay"],
        new_key=row["new_key"],
        key_of_replay=row["key_of_replay"],
        refilter=row["refilter"],
        request_headers=request_headers if settings.transform or row["refilter"] else None,
    )


async def mark_sent(session: Session, delivery_ids: Sequence[str]) -> None:
    """Take them out of the outbox, and resolve the dead letters that they repeat."""
    if delivery_ids:
        await session.execute(_SENT, {"ids": list(delivery_ids)})


async def abandon(session: Session, delivery_ids: Sequence[str]) -> None:
    """Discard replays that have no body to send."""
    if delivery_ids:
        await session.execute(_ABANDON, {"ids": list(delivery_ids)})


async def destinations(session: Session) -> list[str]:
    return [row["name"] for row in await session.rows(_DESTINATIONS)]


async def left_of(session: Session, job: str) -> dict[str, int]:
    """How many of a job's deliveries have yet to be sent, or put in their key's queue, by destination."""
    sql = "select destination, count(*) from outbox where job = %(job)s and order_key is null group by 1"
    return {row["destination"]: row["count"] for row in await session.rows(sql, {"job": job})}


async def interrupted(session: Session, job: str) -> datetime | None:
    """When this job started, if that was in the last day and it has not ended."""
    sql = "select started_at from replay_jobs where job = %(job)s and started_at > now() - interval '1 day'"
    started_at: datetime | None = await session.value(sql, {"job": job})
    return started_at


async def replayed_since(session: Session, wanted: Sequence[Replay], since: datetime) -> set[tuple[str, str]]:
    """The event id and destination of each of these for which a replay was recorded since then."""
    rows = await session.rows(_REPLAYED_SINCE, {"wanted": as_json(wanted), "since": since})
    return {(row["event_id"], row["destination"]) for row in rows}


async def begin_job(session: Session, job: str, planned: dict[str, int]) -> None:
    await session.execute("delete from replay_jobs where started_at <= now() - interval '1 day'")
    sql = "insert into replay_jobs (job, planned) values (%(job)s, %(planned)s::jsonb) on conflict do nothing"
    await session.execute(sql, {"job": job, "planned": as_json(planned)})


async def end_job(session: Session, job: str) -> None:
    await session.execute("delete from replay_jobs where job = %(job)s", {"job": job})


async def unattempted(session: Session, delivery_ids: Sequence[str]) -> list[str]:
    """Those on their topic with no attempt. A failed probe counts as one, though its delivery stays pending."""
    sql = """
        select id from (select * from deliveries where id = any(%(ids)b) offset 0) as d
        where status = 'pending' and attempted_at is null
            and (select true from outbox o where o.delivery_id = d.id) is null
    """
    return [row["id"] for row in await session.rows(sql, {"ids": list(delivery_ids)})]
