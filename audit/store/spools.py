"""What each ingress last reported about its spool."""

import msgspec

from audit.database import Session
from backbone.spool.state import SpoolState

# Of a spool that can no longer be read, the last known figures stay.
_REPORT = """
insert into spools (id, host, folder, events, bytes, oldest_at, problem)
values (%(id)s, %(host)s, %(folder)s, %(events)s, %(bytes)s, %(oldest_at)s, %(problem)s)
on conflict (id) do update set host = excluded.host, folder = excluded.folder, bytes = excluded.bytes,
    events = coalesce(excluded.events, spools.events), problem = excluded.problem, reported_at = now(),
    oldest_at = case when excluded.events is null then spools.oldest_at else excluded.oldest_at end
"""
SILENT_AFTER = 60
"""Seconds. A running ingress reports a spool that is not empty every second."""
_READ = f"select *, reported_at < now() - interval '{SILENT_AFTER} seconds' as silent from spools order by id"


async def report(session: Session, state: SpoolState) -> None:
    if state.events or state.problem:
        await session.execute(_REPORT, msgspec.structs.asdict(state))
    else:
        await forget(session, [state.id])


async def read(session: Session) -> list[SpoolState]:
    return msgspec.convert(await session.rows(_READ), list[SpoolState])


async def forget(session: Session, ids: list[str]) -> None:
    await session.execute("delete from spools where id = any(%(ids)s)", {"ids": ids})
