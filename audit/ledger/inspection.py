"""The ledger: compares PostgreSQL with Kafka, and finds whatever neither accounts for.

It lists what PostgreSQL says is unfinished, and removes from the list what Kafka still holds and what has finished in
the meantime. The list is a temporary table, so its length costs this process no memory. The rest of the history
is read through `slices`.
"""

import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime

from audit.database import Database, Row, Session
from audit.ledger import findings, slices, snapshot, spools
from audit.ledger.findings import Report
from audit.ledger.slices import IS_UNRESOLVED, IS_WAITING, LACKS_LETTER, Progress
from audit.ledger.snapshot import Snapshot
from audit.store import positions
from audit.store.positions import Gap
from backbone.runtime.connections import Connections

JANITOR_LOCK = "hashtext('hookyard janitor')"
_EXAMPLES = 20

_NOT_QUEUED = "not exists (select from outbox o where o.delivery_id = d.id)"

_LIST = f"""
drop table if exists pg_temp.unplaced, pg_temp.letters;
create temporary table unplaced as
select 'stranded' as kind, id, event_id, false as failure_unwritten from deliveries d
where {IS_WAITING} and {_NOT_QUEUED};
create index on unplaced (id);
create index on unplaced (event_id);
create temporary table letters as
select delivery_id, event_id, log_partition, log_offset from dead_letters l where {IS_UNRESOLVED}
"""
_LIST_DEAD = f"""
insert into unplaced select 'stranded', id, event_id, false from ({slices.WITHOUT_LETTER}) as d
where {_NOT_QUEUED} and not exists (select from unplaced u where u.id = d.id)
"""

# Each look-up in the history is a scalar subquery: a join could be planned as a scan of the table.
_REMOVE_FOUND = {
    "delivery": "delete from unplaced where id = any(%(ids)b)",
    "event": """
        delete from unplaced u where event_id = any(%(ids)b)
            and (select replay = 0 and attempted_at is null and status = 'pending' from deliveries d where d.id = u.id)
    """,
    "failure": "update unplaced set failure_unwritten = true where id = any(%(ids)b)",
}
_REMOVE_FINISHED = f"""
delete from unplaced u
where (select ({IS_WAITING} or {LACKS_LETTER}) and {_NOT_QUEUED} from deliveries d where d.id = u.id) is not true
"""

_CLASSIFY = """
update unplaced u set kind = case
    when (select true from dead_letters l where l.delivery_id = u.id) then 'death_unrecorded'
    when (select status from deliveries d where d.id = u.id) = 'dead' then 'letter_missing'
    else kind end
"""
_NOT_FANNED_OUT = f"insert into unplaced select 'not_fanned_out', id, id, false from ({slices.NOT_FANNED_OUT}) as e"

# An offset of -1 says that the stored body is known to be the only copy.
_LETTERS_GONE = f"""
insert into unplaced
select 'letter_record_lost', delivery_id, event_id, false
from letters listed
left join unnest(%(partitions)s::int[], %(lows)s::bigint[], %(ends)s::bigint[]) as kept(number, low, high)
    on number = log_partition
where case when log_offset < 0 then (select true from bodies b where b.event_id = listed.event_id) is null
        else (log_offset >= low and log_offset < high) is not true end
    and (select {IS_UNRESOLVED} from dead_letters l where l.delivery_id = listed.delivery_id)
"""

_BODIES_GONE = """
update unplaced u set kind = 'body_lost'
where kind <> 'death_unrecorded' and (select true from bodies b where b.event_id = u.event_id) is null
"""

_UNPLACED = f"""
select kind, count(*), array(select id from unplaced where kind = u.kind order by id limit {_EXAMPLES}) as examples
from unplaced u group by 1
"""

_COUNTED_AS = f"""
select (select {slices.PLACE} from deliveries d where d.id = u.id) as place, count(*)
from (select distinct id from unplaced where id <> event_id and kind <> 'letter_record_lost') as u group by 1
"""

_SET_ASIDE = f"""
select count(*), count(*) filter (where may_be_event) as may_be_event,
    (array_agg(id) filter (where may_be_event))[:{_EXAMPLES}] as examples
from (select id, topic = %(events)s and envelope <> '' as may_be_event from set_aside where dismissed_at is null) as s
"""


@dataclass(frozen=True)
class Inspection:
    report: Report
    gaps: list[Gap]
    session: Session
    """It has the table `unplaced`: the kind, id and event_id of everything that is not accounted for."""


async def check(
    connections: Connections, database: Database, *, full: bool = False, progress: Progress = lambda _: None
) -> Report:
    async with inspect(connections, database, full=full, progress=progress) as done:
        return done.report


@contextlib.asynccontextmanager
async def inspect(
    connections: Connections, database: Database, *, full: bool = True, progress: Progress = lambda _: None
) -> AsyncIterator[Inspection]:
    """Unless it is `full`, it reads only those slices of the history that have changed."""
    await positions.observe(connections, database)
    async with database.session() as session:
        try:
            await slices.count(session, full=full, progress=progress)
            unbalanced = await slices.unbalanced(session)
            # The janitor would delete records that were unfinished in the snapshot before they are read.
            began = await session.value(f"select now(), pg_advisory_lock_shared({JANITOR_LOCK})")
            await session.execute(_LIST)
            for bounds in unbalanced:
                await session.execute(_LIST_DEAD, bounds)
            await session.execute("analyze unplaced")
            seen = await _remove_accounted_for(connections, session, progress)
            await _classify(seen, session, unbalanced)
            gaps = await seen.gaps(session)
            await session.execute(f"select pg_advisory_unlock_shared({JANITOR_LOCK})")
            # Counted again, so that the totals have everything that the snapshot shows as written.
            report = await _report(seen, session, gaps, began, await slices.count(session, progress=progress))
            await findings.store(session, report)
            yield Inspection(report, gaps, session)
        finally:
            with contextlib.suppress(Exception):  # If the connection is broken, these went with it.
                await session.execute("select pg_advisory_unlock_all(); discard temporary")


async def _remove_accounted_for(connections: Connections, session: Session, progress: Progress) -> Snapshot:
    seen = await snapshot.take(connections)
    if left := await session.value("select count(*) from unplaced"):
        async with contextlib.aclosing(seen.unfinished()) as batches:
            async for batch in batches:
                for wanted, sql in _REMOVE_FOUND.items():
                    if found := [name for kind, name in batch if kind == wanted]:
                        removed = await session.execute(sql, {"ids": found})
                        left -= 0 if wanted == "failure" else removed
                if not left:
                    break
                progress(f"Reading Kafka: {left:,} unfinished deliveries still to find")
        await session.execute(_REMOVE_FINISHED)
    return seen


async def _classify(seen: Snapshot, session: Session, unbalanced: list[Row]) -> None:
    kept = {
        number: ends for (topic, number), ends in seen.bounds.items() if topic == seen.connections.topics.dead_letter
    }
    lows, ends = [low for low, _ in kept.values()], [end for _, end in kept.values()]
    await session.execute(_CLASSIFY)
    for bounds in unbalanced:
        await session.execute(_NOT_FANNED_OUT, bounds)
    await session.execute(_LETTERS_GONE, {"partitions": list(kept), "lows": lows, "ends": ends})
    await session.execute(_BODIES_GONE)
    await session.execute("analyze unplaced")


async def _report(seen: Snapshot, session: Session, gaps: list[Gap], began: datetime, counts: Counter[str]) -> Report:
    topics, config = seen.connections.topics, seen.connections.config
    found = {row["kind"]: (row["count"], row["examples"]) for row in await session.rows(_UNPLACED)}
    found |= await _about_topics(seen, session, gaps)
    aside = (await session.rows(_SET_ASIDE, {"events": topics.events}))[0]
    found["events_set_aside"] = aside["may_be_event"], aside["examples"] or []
    spooled = await spools.find(config, session)
    gone, stuck = spools.lost(spooled), spools.stuck(spooled)
    found["spool_lost"] = sum(it.events or 0 for it in gone), [it.describe() for it in gone]
    found["spool_stuck"] = len(stuck), [it.describe() for it in stuck]

    outcomes = ("routed", "unrouted", "duplicate", "rejected", "handshake", "batch")
    requests = {outcome: counts[outcome] for outcome in outcomes}
    unplaced = Counter({row["place"]: row["count"] for row in await session.rows(_COUNTED_AS)})
    placed = counts - unplaced
    for name in [name for name in placed if name.startswith("waiting.")]:
        placed["waiting" if name.removeprefix("waiting.") in config.destinations else "held"] += placed[name]
    places = ("delivered", "waiting", "held", "dead", "replayed", "discarded", "filtered", "erased")
    deliveries = {place: placed[place] for place in places} | {"unplaced": unplaced.total()}

    problems = findings.problems(found)
    return Report(
        at=began,
        ok=not problems,
        summary=findings.summary(problems),
        requests=requests,
        deliveries=deliveries,
        unwritten={
            topic.removeprefix(f"{topics.prefix}."): seen.unwritten(topic)
            for topic in positions.readers(seen.connections)
        },
        set_aside=aside["count"],
        problems=problems,
        spools=spooled,
    )


async def _about_topics(seen: Snapshot, session: Session, gaps: list[Gap]) -> dict[str, tuple[int, list[str]]]:
    topics = seen.connections.topics
    lost = defaultdict(lambda: "results_lost", events="events_lost", requests="requests_lost")
    entries, remade = [], await positions.remade(session)
    new_topics = {row["topic"] for row in remade if row["remade_at"]}
    for (topic, number), offsets, kept in gaps:
        where = f"{topic}/{number}, offsets {offsets[0]} to {offsets[-1]}"
        if not kept:
            entries.append((lost[positions.kind_of(topic)], len(offsets), where))
        elif topic not in new_topics:  # The repair of a remade topic reads it again.
            entries.append(("database_behind", len(offsets), where))
    for row in remade:
        if row["lost"]:
            why = (
                "when it was deleted"
                if row["topic"] in positions.readers(seen.connections)
                else "which has another topic_prefix"
            )
            entries.append((lost[positions.kind_of(row["topic"])], row["lost"], f"{row['topic']}, {why}"))
        if row["remade_at"]:
            entries.append(("topic_remade", 1, f"{row['topic']}, noticed at {row['remade_at']:%Y-%m-%d %H:%M:%S}Z"))
    for spec in topics.needed(seen.connections.config):
        if spec.name not in seen.topics and not spec.stream:
            entries.append(("topic_missing", 1, spec.name))
    found: dict[str, tuple[int, list[str]]] = {}
    for kind, count, example in entries:
        total, examples = found.get(kind, (0, []))
        found[kind] = total + count, [*examples, example][:_EXAMPLES]
    return found
