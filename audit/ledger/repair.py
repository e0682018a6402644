"""The statements that fix what the ledger has found. They read its table `unplaced`, on its session."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence

from audit.database import Database, Row, Session, as_json
from audit.ledger.findings import REPAIR_LOCK
from audit.store import outbox
from backbone.model.errors import UserError

JOB = "repair"

# A failure that has yet to be written would take the delivery out of 'pending', and the outbox would drop it.
# Until the first attempt nobody knows whether the destination's filter had decided, so it is asked again.
_QUEUE = """
with revived as (
    update deliveries d set status = 'pending', next_at = null, letter_resolved = null
    from unplaced u
    where d.id = u.id and u.kind in ('stranded', 'letter_missing') and not u.failure_unwritten
        and d.status in ('pending', 'retrying', 'dead')
    returning d.*
)
insert into outbox (delivery_id, event_id, destination, job, refilter)
select id, event_id, destination, %(job)s, replay = 0 and attempted_at is null and destination = any(%(filtered)s)
from revived
on conflict do nothing
"""

_MARK_DEAD = """
update deliveries d set status = 'dead', next_at = null, attempts = greatest(d.attempts, l.attempts),
    last_error = l.last_error
from unplaced u join dead_letters l on l.delivery_id = u.id
where d.id = u.id and u.kind = 'death_unrecorded' and d.status in ('pending', 'retrying')
"""

_RELY_ON_BODIES = """
update dead_letters l set log_offset = -1 from unplaced u where l.delivery_id = u.id and u.kind = 'letter_record_lost'
"""

_NOT_FANNED_OUT = """
select e.id, e.size from unplaced u join events e using (id)
where u.kind = 'not_fanned_out' and u.id > %(after)s order by u.id limit 500
"""

_FAN_OUT = """
with routes as (
    select * from json_to_recordset(%(routes)s::json) as r(id text, event_id text, destination text, refilter boolean)
), unrouted as (
    update events set outcome = 'unrouted' where id = any(%(ids)b) and id not in (select event_id from routes)
), made as (
    insert into deliveries (id, event_id, destination, source)
    select r.id, r.event_id, r.destination, e.source from routes r join events e on e.id = r.event_id
    on conflict do nothing
    returning id
)
insert into outbox (delivery_id, event_id, destination, job, refilter)
select id, event_id, destination, %(job)s, refilter from made join routes using (id)
"""

_GIVE_UP = """
with lost as (select id from unplaced where kind = 'body_lost'),
given_up as (
    update deliveries set status = 'discarded', next_at = null, last_error = 'its body is no longer kept'
    where id in (select id from lost) and status <> 'delivered'
), resolved as (
    update dead_letters set resolution = 'discarded', resolved_at = now()
    where delivery_id in (select id from lost) and resolution is null
)
update events set outcome = 'unrouted', reason = 'its deliveries and its body were lost'
where id in (select id from lost)
"""


@contextlib.asynccontextmanager
async def exclusively(database: Database) -> AsyncIterator[None]:
    """Two repairs at once would both queue what they found."""
    async with database.session() as session:
        for _ in range(3):  # The audit stage holds the lock for an instant when a check is due.
            if await session.value(f"select pg_try_advisory_lock({REPAIR_LOCK})"):
                break
            await asyncio.sleep(0.2)
        else:
            raise UserError("Another repair, rebuild or restore is running. Try again when it has ended.")
        try:
            yield
        finally:
            with contextlib.suppress(Exception):  # If the connection is broken, the lock went with it.
                await session.execute(f"select pg_advisory_unlock({REPAIR_LOCK})")


async def queue_again(session: Session, filtered: Sequence[str]) -> int:
    """`filtered` names the destinations that have a filter. Call it in a transaction."""
    await outbox.lock(session)
    return await session.execute(_QUEUE, {"job": JOB, "filtered": list(filtered)})


async def correct_records(session: Session) -> int:
    """What needs no sending."""
    return await session.execute(_MARK_DEAD) + await session.execute(_RELY_ON_BODIES)


async def not_fanned_out(session: Session, after: str) -> list[Row]:
    return await session.rows(_NOT_FANNED_OUT, {"after": after})


async def fan_out(session: Session, event_ids: Sequence[str], routes: Sequence[Mapping[str, object]]) -> int:
    """Queue these first deliveries. An event that has none among them is unrouted from now on."""
    return await session.execute(_FAN_OUT, {"ids": list(event_ids), "routes": as_json(routes), "job": JOB})


async def give_up(session: Session) -> None:
    await session.execute(_GIVE_UP)
