"""The ledger's checkpoint: the history in slices by id, each with its counts as they were when it was last read.

A check reads again only the slices that may have changed. The stages do not report their changes; each kind of change
leaves a sign that an index finds:

- An event that arrives late has a new position, and a replay has a new `created_at`.
- A delivery that ends lowers its slice's number of waiting deliveries, and a letter that is resolved that of letters.
- Retention says how far it deletes. Rejected requests and handshakes, which go sooner, are counted afresh every time.

A change by hand may leave no sign. So every slice is also read once a day, and by a full check.
"""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable

from audit.database import Row, Session

Progress = Callable[[str], None]

SIZE = 5000
"""Events in a slice. One is split when it has twice as many."""

_RANGE = "first_id, coalesce((select min(first_id) from ledger_slices where first_id > s.first_id), '~') as end_id"


def _within(column: str) -> str:
    return f"{column} >= %(first_id)s and {column} < %(end_id)s"


# The look-ups are scalar subqueries, so that they stay index probes whatever the statistics say.
IS_WAITING = "status <> 'delivered' and status in ('pending', 'retrying')"
LACKS_LETTER = "status = 'dead' and (select true from dead_letters l where l.delivery_id = d.id) is null"
IS_UNRESOLVED = "resolution is null"
PLACE = """case
    when status in ('pending', 'retrying') then 'waiting.' || destination
    when status = 'dead' and (select resolution from dead_letters l where l.delivery_id = d.id) = 'replayed'
    then 'replayed' else status end"""
"""Where the delivery `d` is counted."""

NOT_FANNED_OUT = f"""
select id from events where {_within("id")} and outcome = 'routed'
except select event_id from deliveries where {_within("id")}
"""
WITHOUT_LETTER = f"select * from deliveries d where {_within('id')} and {LACKS_LETTER}"

_BEGIN = """
set local enable_seqscan = off;
set local synchronous_commit = off;  -- What a crash undoes is read again.
select pg_advisory_xact_lock(hashtext('hookyard ledger slices'))
"""

# A replay's `created_at` is the start of its transaction, which may still be open.
_CURSORS = """
select event_position, replays_before, settled_event_position() as next_position, least(now(), (
    select min(xact_start) from pg_stat_activity where datname = current_database() and backend_type = 'client backend'
)) as next_time
from ledger
"""

_MARK_STALE = f"""
with last as (select max(first_id) as id from ledger_slices),
signs as (
    select first_id as id, first_id, -waiting as waiting, -letters as letters, false as added from ledger_slices
    union all select id, null, 1, 0, false from deliveries where {IS_WAITING}
    union all select delivery_id, null, 0, 1, false from dead_letters l where {IS_UNRESOLVED}
    union all select id, null, 0, 0, true from (
        (select id from events where position > %(event_position)s offset 0)
        union all (select id from deliveries where replay > 0 and created_at >= %(replays_before)s offset 0)
    ) as new where id < (table last)
), changed as (
    select slice from (select *, max(first_id) over (order by id) as slice from signs) as placed
    group by 1 having sum(waiting) <> 0 or sum(letters) <> 0 or bool_or(added)
), moved as (
    update ledger set event_position = %(next_position)s, replays_before = %(next_time)s
)
update ledger_slices set stale = true
where not balanced or not settled or first_id = (table last) or first_id < (select expired_before from ledger)
    or first_id in (table changed)
"""

# A slice that another check has just split off must be read, wherever it lies: no other slice has its counts.
_NEXT = f"""
select {_RANGE} from ledger_slices s where read_at is null or first_id >= %(start)s and (stale or %(full)s)
order by first_id limit 1
"""
_OLDEST = f"select {_RANGE} from ledger_slices s where read_at < now() - interval '1 day' order by read_at limit 1"

# The cut follows a request's batch items and their deliveries, all of which begin with its id.
_SPLIT = f"""
insert into ledger_slices (first_id)
select split_part((array_agg(id order by id))[%(size)s], '-', 1) || '/'
from (select id from events where {_within("id")} order by id limit 2 * %(size)s) as e having count(*) = 2 * %(size)s
on conflict do nothing
returning first_id
"""

# An attempt that was under way when an operator ended its delivery can still succeed, which leaves no sign.
_JUST_NOW = "now() - interval '10 minutes'"
_READ = f"""
with requests as (select outcome as name, count(*) from events where {_within("id")} group by 1),
places as (select {PLACE} as name, count(*) from deliveries d where {_within("id")} group by 1),
letters as (
    select count(*) filter (where {IS_UNRESOLVED}), max(resolved_at) from dead_letters l where {_within("delivery_id")}
)
update ledger_slices set read_at = now(), stale = false,
    counts = (select coalesce(jsonb_object_agg(name, count), '{{}}') from (table requests union all table places) as c),
    waiting = (select coalesce(sum(count), 0) from places where starts_with(name, 'waiting.')),
    letters = (select count from letters),
    balanced = not exists ({NOT_FANNED_OUT})
        and not (exists (select from places where name = 'dead') and exists ({WITHOUT_LETTER})),
    settled = not exists (
        select from letters where max > {_JUST_NOW}
        union all select from places, erasures where name = 'erased' and touched_at > {_JUST_NOW})
where first_id = %(first_id)s
returning balanced, (select coalesce(sum(count), 0)::bigint from requests) as requests, counts = '{{}}' as empty
"""

_TOTALS = """
select key as name, sum(value::bigint)::bigint as count from ledger_slices, jsonb_each(counts)
where key not in ('rejected', 'handshake') group by 1
union all
select outcome, count(*) from events where outcome <> 'routed' and outcome in ('rejected', 'handshake') group by 1
"""


async def count(session: Session, *, full: bool = False, progress: Progress = lambda _: None) -> Counter[str]:
    """Bring the slices up to date, one transaction each. Return the requests by outcome and deliveries by `PLACE`."""
    async with _alone(session) as transaction:
        await transaction.execute(_MARK_STALE, await transaction.one(_CURSORS))
    start, requests = "", 0
    while True:
        async with _alone(session) as transaction:
            if not (due := await transaction.one(_NEXT, {"start": start, "full": full})):
                return Counter({row["name"]: row["count"] for row in await transaction.rows(_TOTALS)})
            read = await _read(transaction, due)
        start, requests = max(start, read["end_id"]), requests + read["requests"]
        progress(f"Reading the history: {requests:,} requests so far")


async def unbalanced(session: Session) -> list[Row]:
    """The slices in which `NOT_FANNED_OUT` or `WITHOUT_LETTER` found something, as those queries' parameters."""
    return await session.rows(f"select {_RANGE} from ledger_slices s where not balanced")


async def read_oldest(session: Session) -> bool | None:
    """Read a slice that was last read over a day ago. Return whether it balances, or None if there is no such slice."""
    async with _alone(session) as transaction:
        due = await transaction.one(_OLDEST)
        return bool((await _read(transaction, due))["balanced"]) if due else None


async def expiring(session: Session, before: str) -> None:
    """Call this before deleting history with ids below `before`."""
    sql = "update ledger set expired_before = %(before)s where expired_before < %(before)s"
    await session.execute(sql, {"before": before})


@contextlib.asynccontextmanager
async def _alone(session: Session) -> AsyncIterator[Session]:
    """Or a slice that one check marks while another reads it would lose the mark."""
    async with session.transaction() as transaction:
        await transaction.execute(_BEGIN)
        yield transaction


async def _read(session: Session, due: Row) -> Row:
    due["end_id"] = await session.value(_SPLIT, due | {"size": SIZE}) or due["end_id"]
    [read] = await session.rows(_READ, due)
    if read["empty"] and due["first_id"]:
        await session.execute("delete from ledger_slices where first_id = %(first_id)s", due)
    return due | read
