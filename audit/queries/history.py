"""Filtered listings of the audit log: events, deliveries, and what operators did."""

from msgspec import Struct, structs

from audit.database import Row, Session
from audit.database.conditions import Conditions, clean_names, like_pattern
from audit.database.fragments import (
    MAYBE_DEAD,
    by_name,
    erasure_of,
    has_provider_id,
    in_name_order,
    is_fetched,
    of_event,
)
from audit.store.rejected_ids import unverified_id
from backbone.model import ids
from backbone.model.names import cleaned, spellings

OUTCOMES = ("routed", "unrouted", "duplicate", "rejected", "handshake", "batch")
STATUSES = ("pending", "retrying", "delivered", "dead", "replayed", "discarded", "filtered", "erased")
_REPLAYABLE = ("dead", "discarded")
"""Stored statuses that operators see as `replayed` once a replay has followed."""

EVENT = f"""
e.id, e.source, coalesce(e.provider_event_id, e.unverified_ids[1]) as provider_event_id, e.type, e.verified, e.outcome,
e.reason, e.received_at, e.size, e.duplicate_of, e.secret as secret_fingerprint, {is_fetched("e.id")} as fetched,
to_timestamp(('x' || left({erasure_of("e.id")}, 13))::bit(52)::bigint / 1e6) as erased_at
"""
DELIVERY = """
d.id, d.event_id, d.destination, d.state as status, d.attempts, d.replay > 0 as replay, d.source, e.provider_event_id,
e.type, d.created_at, d.attempted_at, d.next_at, d.last_error
"""
OF_THE_EVENT = of_event("d.id", "e.id")
# "offset 0" keeps it a search by id. As a join, the planner may choose another index, or read the whole table.
ITS_DELIVERIES = f"(select * from delivery_states d where {OF_THE_EVENT} offset 0) as d"
_MOST_VALUES = 500
FEW_EVENTS = 1000

# A skip scan: each step jumps to the next value in the index, so its cost follows the number of values, not of rows.
_DISTINCT = """
with recursive found(value) as (
    select min({column}) from {table} where {column} >= %(start)s
    union all
    select (select min({column}) from {table} where {column} > value) from found where starts_with(value, %(start)s)
)
select value, value like %(like)s or value like %(like)s || '.%%' or length(value) = 100 as matches
from found where starts_with(value, %(start)s) limit %(most)s
"""


class HistoryFilter(Struct, frozen=True, kw_only=True):
    """One filter for events and for deliveries. `since` and `until` are about when the event was received."""

    source: str | None = None
    type: str | None = None
    verified: bool | None = None
    outcome: str | None = None
    provider_event_id: str | None = None
    destination: str | None = None
    status: str | None = None
    since: float | None = None
    until: float | None = None

    def __post_init__(self) -> None:
        clean_names(self)

    def on_events(self, where: Conditions | None = None, *, with_batches: bool = False) -> Conditions:
        where = where or Conditions()
        self._add_event_conditions(where)
        where.add_period("e.id", self.since, self.until)
        if self.outcome is None and not with_batches:
            where.require("e.outcome <> 'batch'")  # A batch's items are listed in its place.
        if self.destination is not None or self.status is not None:
            delivery = where.for_same_statement()
            self._add_delivery_conditions(delivery)
            where.require(f"exists (select from {ITS_DELIVERIES} where {delivery})")
        return where

    def on_deliveries(self) -> Conditions:
        where = Conditions()
        self._add_event_conditions(where)
        where.add_period("d.id", self.since, self.until)
        self._add_delivery_conditions(where)
        return where

    @property
    def stored_statuses(self) -> list[str]:
        """The values of the indexed column `status` that the deliveries with the wanted status have."""
        return [] if self.status is None else list(_REPLAYABLE) if self.status == "replayed" else [self.status]

    def _add_delivery_conditions(self, where: Conditions) -> None:
        where.add("d.destination = ?", self.destination)
        where.add("d.status = any(?::text[])", self.stored_statuses or None)
        if self.status in ("replayed", *_REPLAYABLE):
            # Without coalesce the planner expects no match. Naming the event has it tested after the partitions are
            # merged. Before that, each partition that has no match would be read to its end.
            where.add("coalesce(d.state = ?, e.id is null)", self.status)

    def _add_event_conditions(self, where: Conditions) -> None:
        where.add("e.source = ?", self.source)
        where.add_type("e.type", self.type)
        where.add("e.verified = ?", self.verified)
        where.add("e.outcome = ?", self.outcome)
        if self.provider_event_id is not None:
            given = [ids.storable(text) for text in spellings(self.provider_event_id)]
            matches = [has_provider_id("e", f"{where.parameter(text)}::text") for text in given]
            unverified = where.parameter([unverified_id(text) for text in given])
            where.require(f"({' or '.join(matches)} or e.unverified_ids && {unverified}::text[])")


async def events(
    session: Session, wanted: HistoryFilter, limit: int, *, before: str | None = None, after: str | None = None
) -> list[Row]:
    """In the order of their ids: newest first, or with `after` oldest first.

    The planner assumes that matches are spread evenly, and would scan the whole table for a source that has stopped
    sending or a type that is rare. So the index is chosen here.
    """
    page = _EventPage(wanted, limit, before, after)
    rows = await session.rows(await _choose_query(session, wanted, page), page.where.parameters)
    for row in rows:
        if wanted.provider_event_id and row["outcome"] == "rejected":  # Of a batch's ids, show this one.
            row["provider_event_id"] = cleaned(wanted.provider_event_id)
    return rows


async def _choose_query(session: Session, wanted: HistoryFilter, page: "_EventPage") -> str:
    """Tries the filters from the most selective to the least."""
    if wanted.provider_event_id is not None:
        return page.sorting_all_matches()
    if wanted.status not in (None, "delivered"):
        names = (
            [wanted.destination]
            if wanted.destination
            else await _values(session, "deliveries", "left(destination, 100)")
        )
        return page.by_id() if names is None else page.by_deliveries(names)
    if wanted.outcome not in (None, "routed"):
        return page.by_outcome(str(wanted.outcome))
    if wanted.verified is False:
        return page.by_id()  # The planner takes the partial index of unverified events.
    if (types := await _indexed_types(session, wanted.type)) is not None:
        if wanted.source is not None and not await _has_sent(session, wanted.source, types):
            return page.by_outcome("duplicate")  # The table `types` has the type of every other event.
        return page.by_name("e.type", types)
    if wanted.destination is not None:
        return page.by_deliveries([wanted.destination])
    return page.by_id() if wanted.source is None else page.by_name("e.source", [wanted.source])


class _EventPage:
    """Queries that all give the same page of events, each through another index.

    `column = any(array[value]) order by column, id` forces an index on `(column, id)`: no other has that order.
    """

    def __init__(self, wanted: HistoryFilter, limit: int, before: str | None, after: str | None) -> None:
        self._wanted, self._before, self._after = wanted, before, after
        self.where = self._in_range(wanted.on_events())
        self._direction = "desc" if after is None else "asc"
        self._limit = f"limit {self.where.parameter(limit)}"
        self._page = f"{self._direction} {self._limit}"
        lowest = max(after or "", ids.first_id_at(wanted.since or 0))
        highest = min(before or "g", "g" if wanted.until is None else ids.first_id_at(wanted.until))
        self._bounds = [f"{self.where.parameter(bound)}::text" for bound in (lowest, highest)]

    def by_id(self) -> str:
        return f"select {EVENT} from events e where {self.where} order by e.id {self._page}"

    def sorting_all_matches(self) -> str:
        return f"select * from (select {EVENT} from events e where {self.where} offset 0) e order by id {self._page}"

    def by_outcome(self, outcome: str) -> str:
        query = f"""
            select {EVENT} from events e where e.outcome = any(array[one.value]) and e.outcome <> 'routed'
                and {self.where}
            order by e.outcome {self._direction}, id {self._page}
        """
        return self._merged(query, [outcome])

    def by_name(self, column: str, values: list[str]) -> str:
        query = f"""
            select {EVENT} from events e where {by_name(column, "one.value", "e.id", *self._bounds)} and {self.where}
            order by {in_name_order(column, "e.id", self._direction)} {self._limit}
        """
        return self._merged(query, values)

    def by_deliveries(self, destinations: list[str]) -> str:
        queries = [self._by_delivery(status) for status in self._wanted.stored_statuses] or [self._by_delivery(None)]
        return self._merged(" union all ".join(f"({query})" for query in queries), destinations)

    def _by_delivery(self, stored_status: str | None) -> str:
        wanted, delivery = self._wanted, self.where.for_same_statement()
        event = structs.replace(wanted, destination=None, status=None).on_events(self.where.for_same_statement())
        delivery.add("d.id < ? || '/'", self._before)
        delivery.add("d.id > ?", self._after)
        delivery.add("d.source = ?", wanted.source)
        delivery.add_period("d.id", wanted.since, wanted.until)
        state = self.where.for_same_statement()  # Apart, or a partition that has no match would be read to its end.
        if stored_status in (None, "delivered"):
            order = in_name_order("d.destination", "d.id", self._direction)
            delivery.require(by_name("d.destination", "one.value", "d.id", *self._bounds))
            delivery.add("d.status = ?", stored_status)
        elif wanted.status == "dead":
            order = f"d.destination {self._direction}, d.id {self._direction}"
            delivery.require(f"{MAYBE_DEAD} and d.destination = any(array[one.value])")
            state.require("d.state = 'dead'")
        else:
            order = f"d.status {self._direction}, d.id {self._direction}"
            delivery.require("d.status <> 'delivered' and d.destination = one.value")
            delivery.add("d.status = any(array[?])", stored_status)
            state.add("d.state = ?", wanted.status)
        # Of an event's deliveries that match, only the first counts. Otherwise the page would come out short.
        # The lateral join keeps the deliveries' order. Asking for that again would read and sort them all.
        return f"""
            select e.* from (select * from delivery_states d where {delivery} order by {order} offset 0) as d,
                lateral (select {EVENT} from events e where e.id = d.event_id and {self._in_range(event)} limit 1) as e
            where {state} and (d.replay = 0 or not exists (
                select from delivery_states x where x.id > d.event_id || '.' and x.id < d.id
                    and x.destination = d.destination {"and x.state = d.state" if wanted.status else ""}
            ))
            {self._limit}
        """

    def _in_range(self, where: Conditions) -> Conditions:
        where.add("e.id < ?", self._before)
        where.add("e.id > ?", self._after)
        return where

    def _merged(self, query: str, values: list[str]) -> str:
        """Runs the query with each value as `one.value`, and makes one page of the results."""
        return f"""
            select distinct on (id) e.* from unnest({self.where.parameter(values)}::text[]) as one(value),
            lateral ({query}) as e order by id {self._page}
        """


async def _indexed_types(session: Session, pattern: str | None) -> list[str] | None:
    """The first 100 characters of each type that a pattern may match. None if that would exclude little."""
    if pattern is None or not cleaned(pattern).strip("*"):
        return None
    types = []
    for text in spellings(pattern):
        if (found := await _values(session, "events", "left(type, 100)", text)) is None:
            return None
        types += found
    return types


async def _has_sent(session: Session, source: str, types: list[str]) -> bool:
    where = Conditions()
    where.add("source = ?", source)
    where.add("left(type, 100) = any(?::text[])", types)
    return not types or await session.value(f"select exists (select from types where {where})", where.parameters)


async def _values(session: Session, table: str, column: str, pattern: str = "*") -> list[str] | None:
    start = ids.storable(pattern).partition("*")[0][:100]
    parameters = {"start": start, "like": like_pattern(pattern), "most": _MOST_VALUES}
    rows = await session.rows(_DISTINCT.format(table=table, column=column), parameters)
    return [row["value"] for row in rows if row["matches"]] if len(rows) < _MOST_VALUES else None


async def deliveries(session: Session, wanted: HistoryFilter, limit: int, *, before: str | None = None) -> list[Row]:
    """Newest first: with `until`, by their events' time. `before` is the id of the last one on the page before."""
    where = wanted.on_deliveries()
    if wanted.until is None:
        where.add("left(d.destination, 100) = left(?, 100)", wanted.destination)  # For the index, if it is rare.
        where.add("(d.created_at, d.id) < ((select created_at from deliveries where id = ?), ?)", before)
        order = f"order by created_at desc, id desc limit {where.parameter(limit)}"
    else:  # An old event may be replayed at any time, so ordering by `created_at` would scan all newer deliveries.
        where.add("d.id < ?", before)
        order = f"order by id desc limit {where.parameter(limit)}"
    # A delivery is never older than its event, unless two machines' clocks differ.
    where.add("d.created_at >= to_timestamp(? - 86400)", wanted.since)
    sql = f"select {DELIVERY} from delivery_states d left join events e on e.id = d.event_id where {where} {order}"
    may_be_rare = structs.replace(wanted, destination=None, since=None, until=None)
    if may_be_rare not in (HistoryFilter(), HistoryFilter(status="delivered")):
        few = await events(session, wanted, FEW_EVENTS)
        if len(few) < FEW_EVENTS:  # Scanning the deliveries by time could take long to find so few.
            where.add("e.id = any(?::text[])", [row["id"] for row in few])
            found = f"select {DELIVERY} from events e, lateral {ITS_DELIVERIES} where {where} offset 0"
            sql = f"select * from ({found}) as d {order}"
    return await session.rows(sql, where.parameters)


async def secret_uses(session: Session) -> list[Row]:
    return await session.rows("select source, secret as fingerprint, last_used_at from secret_uses")


async def actions(session: Session, limit: int, *, before: str | None = None) -> list[Row]:
    where = Conditions()
    where.add("id < ?", before)
    sql = f"select * from actions where {where} order by id desc limit {where.parameter(limit)}"
    return await session.rows(sql, where.parameters)
