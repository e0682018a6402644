"""Reading, a few megabytes at a time, every place in PostgreSQL that can hold an event's content."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from audit.database import Row, Session, as_json
from audit.queries.history import HistoryFilter

_ROWS = 2000
_BYTES = 4 * 2**20


class Place(NamedTuple):
    name: str
    """The table's."""
    key: str
    """Its primary key, or the first column of that."""
    columns: str
    size: str = "0"
    event_id: str | None = None
    """None if its rows have no event that a filter could choose."""
    condition: str = "true"
    query: str | None = None
    """What is read in place of the table."""


BODIES = Place("bodies", "event_id", "envelope, body", "octet_length(envelope) + octet_length(body)", "t.event_id")
KEYS = Place(
    "events",
    "id",
    "source, coalesce(key, provider_event_id) as key, array_remove(provider_event_id || unverified_ids, null) as ids",
    "coalesce(octet_length(provider_event_id), 0)",
    "t.id",
)
ATTEMPTS = Place(
    "other_attempts",
    "delivery_id",
    "responses, errors",
    "coalesce(bytes, 0)",
    "split_part(t.delivery_id, '.', 1)",
    query="""(
        select delivery_id, array_agg(distinct response) as responses, array_agg(distinct error) as errors,
            sum(octet_length(response)) as bytes
        from other_attempts where response is not null or error is not null group by 1)""",
)
LETTERS = Place(
    "dead_letters",
    "delivery_id",
    "array[response] as responses, array[last_error, jsonb_path_query_array(failures, '$[*].error')::text] as errors",
    "octet_length(response)",
    "t.event_id",
)
DELIVERIES = Place(
    "deliveries",
    "id",
    "array[first_response] as responses, array[last_error] as errors, order_key",
    "coalesce(octet_length(first_response), 0)",
    "t.event_id",
    "(t.first_response is not null or t.last_error is not null or t.order_key is not null)",
)
SET_ASIDE = Place(
    "set_aside",
    "id",
    "topic, log_partition, log_offset, envelope, body",
    "octet_length(envelope) + octet_length(body)",
)
MISSED = Place(
    "missed_events",
    "name",
    "source, key, provider_event_id, at, body",
    "coalesce(octet_length(body), 0)",
    query="(select source || '/' || key as name, * from missed_events)",
)


class Unstored(NamedTuple):
    """An event or request that may not be in the table `events`."""

    id: str
    source: str
    type: str | None
    verified: bool
    outcome: str
    provider_event_id: str | None


async def pages(session: Session, place: Place, wanted: HistoryFilter) -> AsyncIterator[list[Row]]:
    """Each row has its key as `id`."""
    after = ""
    while True:
        where = wanted.on_events(with_batches=True)
        chosen = f"exists (select from events e where e.id = {place.event_id} and {where})"
        if wanted == HistoryFilter() or not place.event_id:
            chosen = "true"
        sql = f"""
            select * from (
                select *, sum(size) over (order by id rows unbounded preceding) - size as bytes_before from (
                    select t.{place.key} as id, {place.columns}, {place.size} as size
                    from {place.query or place.name} as t
                    where t.{place.key} > {where.parameter(after)} and {place.condition} and {chosen}
                    order by 1 limit {_ROWS}
                ) as page
            ) as page where bytes_before < {_BYTES} order by id
        """
        if not (rows := await session.rows(sql, where.parameters)):
            return
        after = rows[-1]["id"]
        yield rows


async def estimate(session: Session, place: Place) -> int:
    """How many rows it had when it was last analysed."""
    sql = """
        select sum(greatest(reltuples, 0))::bigint from pg_class
        where relkind = 'r' and coalesce(pg_partition_root(oid), oid) = to_regclass(%(table)s)
    """
    return int(await session.value(sql, {"table": place.name}))


async def chosen(session: Session, wanted: HistoryFilter, candidates: Sequence[Unstored]) -> set[str]:
    """The ids of those that the filter takes."""
    where = wanted.on_events(with_batches=True)
    sql = f"""
        select id from json_to_recordset(%(candidates)s::json) as e(id text collate "C", source text, type text,
            verified boolean, outcome text, provider_event_id text, unverified_ids text[])
        where {where}
    """
    rows = {"candidates": as_json([it._asdict() for it in candidates])}
    return {row["id"] for row in await session.rows(sql, where.parameters | rows)} if candidates else set()


async def chosen_of_stored(session: Session, wanted: HistoryFilter, event_ids: list[str]) -> set[str]:
    if wanted == HistoryFilter() or not event_ids:
        return set(event_ids)
    where = wanted.on_events(with_batches=True)
    where.add("e.id = any(?::text[])", event_ids)
    return {row["id"] for row in await session.rows(f"select id from events e where {where}", where.parameters)}
