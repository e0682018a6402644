"""Removing from PostgreSQL the content of what is listed in `erased`. Doing it twice changes nothing.

The statements that write content look at that table too, so whatever comes later is stored without its content.
"""

import asyncio

from audit.database import Session
from audit.database.fragments import EVENT_KEY, of_event
from audit.erasure import notes, store
from audit.store import catching_up, outbox, set_aside
from backbone.model import ids


def _delivery_ids(table: str, column: str) -> str:
    """Found event by event: a join on a range could be planned as a scan of the table."""
    found = f"select {column} from {table} where {of_event(column, 'e.id')} offset 0"
    return f"select r.* from unnest(%(events)b::text[]) as e(id), lateral ({found}) as r"


# After a restore, attempts and letters can be stored before their delivery.
_DELIVERY_IDS = f"""
select array(
    {_delivery_ids("deliveries", "id")}
    union {_delivery_ids("other_attempts", "delivery_id")}
    union {_delivery_ids("dead_letters", "delivery_id")})
"""

# The outbox comes first: a release that is under way moves a key from there to its delivery.
_END = (
    "delete from outbox where delivery_id = any(%(ids)b)",
    """
    update deliveries d set order_key = null, order_time = null, next_at = null, status = case
        when status in ('pending', 'retrying') then 'erased'
        when status = 'dead' and (select resolution from dead_letters where delivery_id = d.id) is null then 'erased'
        else status end
    where id = any(%(ids)b) and (status <> 'delivered' or order_key is not null)
    """,
    """
    update dead_letters l set log_offset = -1,
        resolution = coalesce(resolution, 'erased'), resolved_at = coalesce(resolved_at, now()),
        (provider_event_id, job_id) = (
            select kept, destination || ':' || coalesce(kept, event_id)
            from (select (select provider_event_id from events where id = l.event_id) as kept) as e)
    where delivery_id = any(%(ids)b)
    """,
)

_RESPONSES = (
    """
    update other_attempts set response = null, error = error_kind(error)
    where delivery_id = any(%(ids)b) and (response is not null or error <> error_kind(error))
    """,
    """
    update deliveries set first_response = null, last_error = error_kind(last_error)
    where id = any(%(ids)b) and (first_response is not null or last_error <> error_kind(last_error))
    """,
    """
    update dead_letters set response = '', last_error = error_kind(last_error), failures = failure_kinds(failures)
    where delivery_id = any(%(ids)b)
    """,
)

_HAS = "select true from erased where erasure = %(erasure)s and id > %(kind)s || ':' and id < %(kind)s || ';' limit 1"
_KEYS = f"""
update events e set key = stored_key(e.source, {EVENT_KEY}), provider_event_id = null,
    unverified_ids = case when e.outcome = 'rejected' then array(
        select one from unnest(e.unverified_ids) as one where one = stored_key(e.source, one)) end
from erased x
where x.erasure = %(erasure)s and e.id = x.id
    and (e.outcome = 'rejected' or {EVENT_KEY} <> stored_key(e.source, {EVENT_KEY}))
"""

_MISSED = f"delete from missed_events m where {catching_up.is_erased_key('m.source')}"
_FETCHED = """
update missed_events m set body = null
where body is not null
    and exists (select from claims c join erased x on x.id = c.event_id where c.id = claim_id(m.source, m.key))
"""

_WRITERS = """
select coalesce(array_agg(distinct virtualtransaction), '{}') from pg_locks
where mode = 'RowExclusiveLock' and pid <> pg_backend_pid()
    and database = (select oid from pg_database where datname = current_database())
    and relation = any('{bodies,deliveries,other_attempts,dead_letters,set_aside}'::regclass[])
"""


async def mark(session: Session, erasure: str) -> None:
    """List an erasure's items in `erased`. When it returns, no statement that began without them is still running."""
    async with session.transaction() as transaction:
        sql = "insert into erased select id, erasure from erasure_items where erasure = %(id)s on conflict do nothing"
        await transaction.execute(sql, {"id": erasure})
        await transaction.execute("analyze erased")  # The stages' prepared statements were planned for an empty table.
        await hash_keys(transaction, erasure)
    writers = set(await session.value(_WRITERS))
    while writers := writers & set(await session.value(_WRITERS)):
        await asyncio.sleep(0.02)


async def hash_keys(session: Session, erasure: str) -> None:
    if await session.value(_HAS, {"erasure": erasure, "kind": "key"}):
        await session.execute(_KEYS, {"erasure": erasure})


async def events_and_responses(session: Session, names: list[str]) -> None:
    """Of a page of names. Call `hash_keys` first."""
    events = [name for name in names if ids.is_event_id(name)]
    async with session.transaction() as transaction:
        await outbox.lock(transaction)  # Or a replay could be planned for a body that is being deleted.
        await transaction.execute("delete from bodies where event_id = any(%(events)b)", {"events": events})
        ended = await transaction.value(_DELIVERY_IDS, {"events": events})
        for sql in _END:
            await transaction.execute(sql, {"ids": ended})
        for sql in _RESPONSES:
            await transaction.execute(sql, {"ids": ended + [name for name in names if "." in name]})


async def other_places(session: Session, erasure: str) -> None:
    await set_aside.empty_erased(session)
    await session.execute(_MISSED)
    await session.execute(_FETCHED)
    if await session.value(_HAS, {"erasure": erasure, "kind": "text"}):
        await notes.empty_erased(session)


async def again(session: Session, erasure: str) -> None:
    """Everything of one erasure, for a database that may have got some of it back."""
    await hash_keys(session, erasure)
    after = ""
    while names := await store.page(session, "erased", erasure, after):
        after = names[-1]
        await events_and_responses(session, names)
    await other_places(session, erasure)
