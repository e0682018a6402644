"""The keys of an ordered destination that wait, for operators and the monitor."""

from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from audit.database import Session
from audit.database.fragments import MAYBE_DEAD
from audit.store.order_keys import holders

_KEYS = f"""
with waiting as (
    select order_key as key, count(*), min(delivery_id) as first from outbox
    where destination = %(destination)s and order_key is not null group by 1
), failed as (
    select order_key as key from deliveries
    where status = 'retrying' and destination = %(destination)s and order_key is not null
    union
    select order_key from (
        select order_key from deliveries d where {MAYBE_DEAD} and destination = any(array[%(destination)s::text])
        order by destination, id offset 0
    ) as dead where order_key is not null
)
select key, coalesce(count, 0) as waiting, coalesce(h.status, 'none') as state, h.id as held_by, h.last_error,
    h.next_at, (select job_id from dead_letters where delivery_id = h.id) as job_id,
    coalesce(h.created_at, (select created_at from deliveries where id = first)) as since
from waiting full join failed using (key)
left join lateral ({holders("key")} order by id limit 1) as h on true
where count > 0 or h.id is not null
order by h.status is distinct from 'dead', since, key limit %(limit)s
"""

_HELD = """
select count(*) as keys, coalesce(sum(
    (select count(*) from outbox o where o.destination = %(destination)s and o.order_key = held.order_key)
), 0)::bigint as waiting
from (
    select distinct d.order_key from open_dead_letters l join deliveries d on d.id = l.delivery_id
    where l.destination = %(destination)s and d.order_key is not null
) as held
"""

_OLDEST_WAIT = """
select date_part('epoch', now() - d.created_at) from outbox o join deliveries d on d.id = o.delivery_id
where o.destination = %(destination)s and o.order_key is not null and d.replay = 0 order by o.event_id limit 1
"""


class WaitingKey(Struct):
    key: str
    state: Literal["dead", "retrying", "pending", "none"]
    """The status of the delivery that holds the key. `none`: the next one waits for `order_wait` or for fan-out."""
    since: datetime
    """When the delivery that holds the key, or else the oldest that waits, was recorded."""
    waiting: int
    """How many deliveries wait for their turn."""
    held_by: str | None
    """The id of the delivery that holds the key."""
    job_id: str | None
    """Its dead letter."""
    last_error: str | None
    next_at: datetime | None
    """When it is retried."""


class Held(NamedTuple):
    """The keys that open dead letters hold, and the deliveries behind those."""

    keys: int
    waiting: int


async def find(session: Session, destination: str, dead_holds: bool, limit: int) -> list[WaitingKey]:
    """Those that a dead letter holds come first, then the oldest."""
    rows = await session.rows(_KEYS, {"destination": destination, "dead_holds": dead_holds, "limit": limit})
    return msgspec.convert(rows, list[WaitingKey])


async def held(session: Session, destination: str) -> Held:
    """For a destination whose dead letters hold their keys."""
    return Held(**(await session.rows(_HELD, {"destination": destination}))[0])


async def oldest_wait(session: Session, destination: str) -> float:
    """How many seconds the oldest event has waited for its turn. Replays do not count."""
    return float(await session.value(_OLDEST_WAIT, {"destination": destination}) or 0)


async def count(session: Session, destination: str) -> int:
    sql = "select count(*) from outbox where destination = %(destination)s and order_key is not null"
    return int(await session.value(sql, {"destination": destination}))
