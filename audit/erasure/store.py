"""Erasures as they are stored, with the items that each has found."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

from audit.database import Session, as_json
from audit.database.fragments import of_event
from backbone.model import erased, ids

State = Literal["searching", "found", "failed", "erasing", "open", "closed"]
CONFIRMED = "state in ('erasing', 'open', 'closed')"
_PAGE = 1000
_SILENT_FOR = "2 minutes"


class Found(Struct, kw_only=True):
    """A stored format: add fields only with a default."""

    requests: dict[str, int] = {}
    """Events and other requests, by outcome. They lose their body, headers, URL, sender's address and responses."""
    unstored: int = 0
    """Events and requests that are only in Kafka or a spool. They will enter the history as erased, and not be sent."""
    responses: int = 0
    """Deliveries of other events, which lose only their responses and errors."""
    set_aside: int = 0
    missed: int = 0
    """Events that catching up has listed, and will not fetch."""
    texts: int = 0
    """Messages and ids in alerts, gaps and actions."""
    unfinished: dict[str, int] = {}
    """By destination, the deliveries that wait or are open dead letters. They end without being sent."""
    sent_to: dict[str, int] = {}
    """By destination or stream, the events that were sent there. Hookyard cannot erase those copies."""
    examples: list[str] = []
    """The ids of the first few events and requests."""
    unsearched: list[str] = []
    """Spools that could not be searched. Search again when they have drained."""

    @property
    def count(self) -> int:
        return sum(self.requests.values()) + self.unstored + self.responses + self.set_aside + self.missed + self.texts


class Erasure(Struct, kw_only=True):
    """A stored format: add fields only with a default."""

    id: str
    at: datetime
    actor: str
    subject: str
    state: State
    """Nothing is changed before `erasing`. It is `open` while Kafka has copies."""
    note: str | None
    """Its progress, or why it failed."""
    found: Found | None
    trim: bool
    """Whether Kafka's copies are deleted as soon as finished work allows."""
    copies_until: datetime | None
    topics: list[str]
    """Those that may still hold copies, without the prefix."""
    closed_at: datetime | None

    @property
    def is_confirmed(self) -> bool:
        return self.state in ("erasing", "open", "closed")


# An event's duplicates, and the batch or rejected request that any of them came in, hold the same content.
_ADD_COPIES = """
with listed as (select id from erasure_items where erasure = %(erasure)s),
copies as (
    select id from listed
    union all select d.id from listed, lateral (select id from events where duplicate_of = listed.id offset 0) as d
)
insert into erasure_items
select %(erasure)s, id from copies
union select %(erasure)s, left(id, 24) from copies where id ~ '^[0-9a-f]{24}-r?[0-9]*$'
on conflict do nothing
"""

_ERASED_REJECTIONS = """
select e.id, e.source, e.unverified_ids from erasure_items i join events e using (id)
where i.erasure = %(erasure)s and e.outcome = 'rejected' and e.unverified_ids <> '{}' and e.id > %(after)s
order by e.id limit 500
"""

_NAMED = """
with named as (
    select * from events where id = any(%(ids)s::text[])
    union select part.* from unnest(%(ids)s::text[]) as whole(id)
        join events part on part.id > whole.id || '-' and part.id < whole.id || '.'
)
select id from named
union select duplicate_of from named where duplicate_of is not null and reason is null
union select r.id from named join events r on r.unverified_ids && array[named.provider_event_id]
    where r.source = named.source and named.provider_event_id is not null
"""

_NEW = "select id from erasure_items i where erasure = %(erasure)s and not exists (select from erased where id = i.id)"
_KINDS = f"""
select coalesce((select outcome from events e where e.id = new.id), case
    when id like '%%:%%' then split_part(id, ':', 1)
    when id not like '%%.%%' then 'unstored'
    when (select true from erasure_items where erasure = %(erasure)s and id = split_part(new.id, '.', 1)) is null
    then 'responses' end) as kind,
    count(*)
from ({_NEW}) as new group by 1
"""
_EXAMPLES = f"select id from ({_NEW}) as new where id ~ '^[0-9a-f]{{24}}[^.]*$' order by id limit 10"


def _by_destination(events: str, counted: str, condition: str) -> str:
    return f"""
        select destination, count({counted}) from ({events}) as e,
            lateral (select * from delivery_states d where {of_event("d.id", "e.id")} offset 0) as d
        where {condition} and d.event_id = e.id group by 1
    """


_UNFINISHED = _by_destination(_NEW, "*", "state in ('pending', 'retrying', 'dead')")
_SENT_TO = _by_destination(
    f"select id from erased where erasure = %(erasure)s union {_NEW}",
    "distinct e.id",
    "attempted_at is not null and status <> 'filtered'",
)

_EXPIRE = f"""
with gone as (
    delete from erasures where not {CONFIRMED} and touched_at < now() - interval '1 hour' returning id
)
delete from erasure_items where erasure = any(array(select id from gone))
"""
_ERASURE = f"""
select id, at, actor, subject, found, trim, copies_until, topics, closed_at,
    case when stopped then 'failed' else state end as state,
    case when stopped then 'The search was interrupted. Search again.' else note end as note
from erasures, lateral (select state = 'searching' and touched_at < now() - interval '{_SILENT_FOR}' as stopped) as s
"""


async def create(session: Session, erasure: str, actor: str, subject: str) -> None:
    sql = "insert into erasures (id, actor, subject) values (%(id)s, %(actor)s, %(subject)s)"
    await session.execute(sql, {"id": erasure, "actor": actor, "subject": ids.storable(subject, 1000)})


async def one(session: Session, erasure: str, *, lock: bool = False) -> Erasure | None:
    sql = f"{_ERASURE} where id = %(id)s" + " for update of erasures" * lock
    return msgspec.convert(await session.one(sql, {"id": ids.storable(erasure)}), Erasure | None)


async def confirmed(session: Session, limit: int | None = None, *, only_open: bool = False) -> list[Erasure]:
    """Those that are not closed come first, then the newest."""
    where = "state in ('erasing', 'open')" if only_open else CONFIRMED
    sql = f"{_ERASURE} where {where} order by erasures.state = 'closed', id desc limit %(limit)s"
    return msgspec.convert(await session.rows(sql, {"limit": limit}), list[Erasure])


async def confirmed_ids(session: Session) -> set[str]:
    return {row["id"] for row in await session.rows(f"select id from erasures where {CONFIRMED}")}


async def unfinished_ids(session: Session) -> list[str]:
    """Those that were interrupted, or to which fan-out has added a late duplicate."""
    sql = f"""
        select id from erasures e where state = 'erasing'
            or {CONFIRMED} and (select true from erasure_items where erasure = e.id limit 1)
    """
    return [row["id"] for row in await session.rows(sql)]


async def update(session: Session, erasure: str, **columns: object) -> None:
    values = {name: as_json(value) if name == "found" else value for name, value in columns.items()}
    changes = "".join(f", {name} = %({name})s" for name in columns)
    await session.execute(
        f"update erasures set touched_at = now(){changes} where id = %(id)s", values | {"id": erasure}
    )


async def put_back(session: Session, erasure: Erasure) -> None:
    """Store one that this database has lost."""
    await session.execute(f"delete from erasures where id = %(id)s and not {CONFIRMED}", {"id": erasure.id})
    sql = "insert into erasures select * from json_populate_record(null::erasures, %(row)s) on conflict do nothing"
    await session.execute(sql, {"row": as_json(msgspec.to_builtins(erasure) | {"touched_at": erasure.at})})


async def forget(session: Session, erasure: str) -> None:
    """Only if it was never confirmed."""
    sql = f"update erasures set touched_at = 'epoch' where id = %(id)s and not {CONFIRMED}"
    await session.execute(sql, {"id": erasure})
    await expire_searches(session)


async def expire_searches(session: Session) -> None:
    await session.execute(_EXPIRE)


async def add(session: Session, erasure: str, names: Collection[str]) -> None:
    if names:
        sql = "insert into erasure_items select %(erasure)s, unnest(%(ids)b::text[]) on conflict do nothing"
        await session.execute(sql, {"erasure": erasure, "ids": list(names)})


async def may_hash(session: Session, erasure: str, source: str, key: str) -> bool:
    """False if a filter has spared the event that holds this key. Its repeats must still find the key as it is."""
    sql = """
        select not exists (
            select from claims c where c.id = claim_id(%(source)s, %(key)s)
                and not exists (select from erasure_items where (erasure, id) = (%(erasure)s, c.event_id)))
    """
    return bool(await session.value(sql, {"erasure": erasure, "source": source, "key": key}))


async def with_same_content(session: Session, event_ids: Collection[str]) -> list[str]:
    """These, the events made from them, the originals of duplicates, and rejected requests with the same id."""
    return [row["id"] for row in await session.rows(_NAMED, {"ids": list(event_ids)})]


async def complete(session: Session, erasure: str) -> None:
    """Add what holds a copy of the items, and keep catching up from fetching what a rejected request held."""
    await session.execute("analyze erasure_items")
    await session.execute(_ADD_COPIES, {"erasure": erasure})
    after = ""
    while rows := await session.rows(_ERASED_REJECTIONS, {"erasure": erasure, "after": after}):
        after = rows[-1]["id"]
        names = [erased.fetch_name(row["source"], ids.event_key(it)) for row in rows for it in row["unverified_ids"]]
        await add(session, erasure, names)


async def count(session: Session, erasure: str, missed: int, unsearched: list[str]) -> Found:
    """Of the items, those that are not erased already."""
    parameters = {"erasure": erasure}
    kinds = {row["kind"]: row["count"] for row in await session.rows(_KINDS, parameters)}
    return Found(
        unstored=kinds.pop("unstored", 0),
        responses=kinds.pop("responses", 0),
        set_aside=kinds.pop("aside", 0),
        texts=kinds.pop("text", 0) + (kinds.get("key", 0) if kinds.keys() <= {"key"} else 0),
        requests={kind: count for kind, count in kinds.items() if kind not in (None, "key", "fetch")},
        missed=missed,
        unfinished={row["destination"]: row["count"] for row in await session.rows(_UNFINISHED, parameters)},
        sent_to=await sent_to(session, erasure),
        examples=[row["id"] for row in await session.rows(_EXAMPLES, parameters)],
        unsearched=unsearched,
    )


async def sent_to(session: Session, erasure: str) -> dict[str, int]:
    return {row["destination"]: row["count"] for row in await session.rows(_SENT_TO, {"erasure": erasure})}


async def page(session: Session, table: Literal["erased", "erasure_items"], erasure: str, after: str) -> list[str]:
    sql = f"select id from {table} where erasure = %(erasure)s and id > %(after)s order by id limit {_PAGE}"
    return [row["id"] for row in await session.rows(sql, {"erasure": erasure, "after": after})]


async def which_are_erased(session: Session, names: Collection[str]) -> set[str]:
    sql = "select id from erased where id = any(%(ids)b)"
    return {row["id"] for row in await session.rows(sql, {"ids": list(names)})} if names else set()
