"""Alerts as they are stored, and the memory of the checks that raise them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from audit.database import Session

RESOLVED = ".resolved"


class EventRef(Struct, frozen=True):
    id: str
    source: str
    provider_event_id: str | None = None
    type: str | None = None


class Alert(Struct, kw_only=True):
    """The body of an alert's event. Receivers read it, so a field may be added and none changed."""

    type: str
    subject: str
    """The source, destination, topic or server that it is about."""
    at: datetime
    message: str
    command: str | None = None
    count: int | None = None
    events: list[EventRef] = []
    """The first few of the `count` events that it is about."""
    details: dict[str, Any] = {}


class Raised(Struct, frozen=True):
    key: str
    id: str
    alert: Alert
    lasting: bool
    """Whether it stays open until its `.resolved`."""
    posted_to: list[str] = []
    """The destinations that the monitor has posted it to directly."""


_read = msgspec.json.Decoder(Alert).decode

_LOAD_MEMORY = """
select extract(epoch from now())::float8 as now, coalesce(version, 0) as version, memory
from (values (1)) as one left join alert_memories on name = %(name)s
"""
_SAVE_MEMORY = """
insert into alert_memories as m select %(name)s, %(version)s + 1, %(memory)b
where %(version)s = 0 or exists (select from alert_memories where name = %(name)s)
on conflict (name) do update set version = excluded.version, memory = excluded.memory where m.version = %(version)s
"""
# A lasting alert replaces the open one of the same type and subject, and a `.resolved` closes it.
_STORE = """
with stored as (
    insert into alerts
    values (%(key)s, %(id)s, %(at)s, %(type)s, %(subject)s, %(body)b, %(closed_at)s::timestamptz,
        %(posted_to)s::text[])
    on conflict do nothing
    returning key
), posted as (
    update alerts set posted_to = array(select distinct unnest(posted_to || %(posted_to)s::text[]))
    where key = %(key)s and not posted_to @> %(posted_to)s::text[]
)
update alerts set closed_at = %(at)s
where closed_at is null and type = %(kind)s and subject = %(subject)s and %(closes)s and exists (select from stored)
"""
_NUMBERS = """
insert into outage_numbers as o select * from unnest(%(servers)s::text[], %(numbers)s::bigint[]) order by 1
on conflict (server) do update
set number = greatest(o.number, case when o.server = any(%(known)s) then excluded.number end)
returning server, number
"""


async def load_memory(session: Session, name: str) -> tuple[float, int, bytes | None]:
    """PostgreSQL's time, the version of a check's memory, and the memory."""
    row = (await session.rows(_LOAD_MEMORY, {"name": name}, prepare=True))[0]
    return row["now"], row["version"], row["memory"]


async def save_memory(session: Session, name: str, version: int, memory: bytes) -> bool:
    """False if this version is no longer the stored one: another monitor wrote first, or a backup was restored."""
    return bool(await session.execute(_SAVE_MEMORY, {"name": name, "version": version, "memory": memory}))


async def invalidate_turns(session: Session) -> None:
    """Make every check that is running now start again, so that it cannot overwrite what this transaction changes."""
    await session.execute("update alert_memories set version = version + 1")


async def store(session: Session, raised: Raised) -> None:
    """Storing a key again only adds to where it was posted."""
    alert = raised.alert
    names = {"key": raised.key, "id": raised.id, "type": alert.type, "kind": alert.type.removesuffix(RESOLVED)}
    times = {"at": alert.at, "closed_at": None if raised.lasting else alert.at}
    closes = raised.lasting or alert.type.endswith(RESOLVED)
    rest = {"subject": alert.subject, "body": msgspec.json.encode(alert), "posted_to": raised.posted_to}
    await session.execute(_STORE, names | times | rest | {"closes": closes})


async def lock(session: Session, keys: Sequence[str]) -> None:
    """Until the transaction ends, `unsent` leaves these out. They can still be closed."""
    await session.execute("select from alerts where key = any(%(keys)s) for key share", {"keys": list(keys)})


async def unsent(session: Session) -> list[Raised]:
    return await _raised(session, "not sent order by at, id limit 500 for update skip locked", {})


async def mark_sent(session: Session, keys: Sequence[str]) -> None:
    await session.execute("update alerts set sent = true where key = any(%(keys)s)", {"keys": list(keys)})


async def still_open(session: Session) -> list[Raised]:
    """Newest first."""
    return await _raised(session, "closed_at is null order by at desc", {})


async def latest(session: Session, kind: str, subject: str, since: float) -> Alert | None:
    where = "type = %(type)s and subject = %(subject)s and at >= to_timestamp(%(since)s) order by at desc limit 1"
    found = await _raised(session, where, {"type": kind, "subject": subject, "since": since})
    return found[0].alert if found else None


async def recent(session: Session, since: float, limit: int) -> list[Raised]:
    """Those that are not open, newest first."""
    where = "closed_at is not null and at >= to_timestamp(%(since)s) order by at desc, id desc limit %(limit)s"
    return await _raised(session, where, {"since": since, "limit": limit})


async def agree_on_outage_numbers(session: Session, numbers: dict[str, int], known: list[str]) -> dict[str, int]:
    """For a server that is not `known` the number is only proposed, in case there is none. It always writes."""
    parameters = {"servers": list(numbers), "numbers": list(numbers.values()), "known": known}
    return {row["server"]: row["number"] for row in await session.rows(_NUMBERS, parameters)}


async def _raised(session: Session, where: str, parameters: dict[str, Any]) -> list[Raised]:
    sql = f"select key, id, body, posted_to, closed_at is null as open from alerts where {where}"
    return [
        Raised(row["key"], row["id"], _read(row["body"]), row["open"], row["posted_to"])
        for row in await session.rows(sql, parameters)
    ]
