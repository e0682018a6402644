"""The statements that finish a rebuild: what the topics show to have happened, and no record says outright."""

from collections.abc import Sequence

from audit.database import Session
from audit.database.fragments import SPENT_ATTEMPT, of_event, status_after
from audit.store import delivered_letters


def _replay_number(delivery_id: str) -> str:
    """A delivery's id holds its event's id, its destination and, for a replay, its number."""
    return f"coalesce(substring({delivery_id} from '^[^.]+[.][^.]+[.]([0-9]{{1,9}})$')::int, 0)"


def _adopt(delivery_ids: str) -> str:
    return f"""
        with named as (
            select distinct id, split_part(id, '.', 1) as event_id, split_part(id, '.', 2) as destination,
                {_replay_number("id")} as replay
            from ({delivery_ids}) as found(id)
            where not exists (select from deliveries d where d.id = found.id)
        ), made as (
            insert into deliveries (id, event_id, destination, source, replay, created_at)
            select n.id, n.event_id, n.destination, e.source, n.replay,
                case n.replay when 0 then e.received_at else now() end
            from named n join events e on e.id = n.event_id
            on conflict do nothing
            returning *
        ), routed as (
            update events set outcome = 'routed'
            where outcome = 'unrouted' and id in (select event_id from made where replay = 0)
        )
        update dead_letters l set resolution = 'replayed', resolved_at = now()
        from made m
        where {of_event("l.delivery_id", "m.event_id")} and l.destination = m.destination
            and l.resolution is null and {_replay_number("l.delivery_id")} < m.replay
    """


_ADOPT_NAMED = _adopt('select unnest(%(ids)b::text[]) collate "C"')
_ADOPT_RECORDED = _adopt("select delivery_id from other_attempts union all select delivery_id from dead_letters")

# A dead letter counts as a last attempt: one that could not be sent at all has none.
_SETTLE = f"""
with known as (
    select d.id, a.at, a.spent, coalesce(l.last_error, a.error) as error,
        array_append(a.outcomes, case when l.delivery_id is not null then 'dead' end) as outcomes
    from deliveries d left join dead_letters l on l.delivery_id = d.id, lateral (
        select array_agg(outcome) as outcomes, max(at) as at, count(*) filter (where {SPENT_ATTEMPT}) as spent,
            (array_agg(error order by at desc))[1] as error
        from attempts where delivery_id = d.id
    ) as a
    where d.status in ('pending', 'retrying')
)
update deliveries d set attempts = k.spent, attempted_at = k.at, last_error = k.error,
    next_at = case when not outcomes && '{{delivered,dead,filtered}}' then d.next_at end,
    status = {status_after("outcomes", "d.status")}
from known k
-- Where the counts differ from what was read, the audit stage has just written something newer.
where d.id = k.id and d.status in ('pending', 'retrying') and d.attempts <= k.spent
    and (d.attempts < k.spent or outcomes && '{{dead,filtered}}')
"""

_RESTORE_LETTERS = f"""
insert into dead_letters (delivery_id, event_id, destination, source, provider_event_id, type, job_id, reason, refilter,
    attempts, first_failed_at, died_at, last_error, failures, response, log_partition, log_offset, resolution,
    resolved_at)
select d.id, d.event_id, d.destination, d.source, e.provider_event_id, e.type,
    d.destination || ':' || coalesce(e.provider_event_id, e.id), 'exhausted', false, d.attempts, a.first, a.last,
    coalesce(d.last_error, ''), a.failures, '', 0, -1,
    case when later.found then 'replayed' end, case when later.found then now() end
from unplaced u join deliveries d using (id) join events e on e.id = d.event_id,
lateral (
    select min(at) as first, max(at) as last, jsonb_agg(
        jsonb_build_object('at', extract(epoch from at), 'error', error, 'status', status) order by at) as failures
    from other_attempts where delivery_id = d.id and outcome in ('retrying', 'dead')
) as a,
lateral (
    select exists (
        select from deliveries r
        where {of_event("r.id", "e.id")} and r.destination = d.destination and r.replay > d.replay
    ) as found
) as later
where u.kind = 'letter_missing' and a.first is not null
on conflict do nothing
returning resolution is null as open
"""


async def adopt(session: Session, delivery_ids: Sequence[str]) -> None:
    """Record those of these deliveries that today's routing did not give: replays, and routes that have changed."""
    await session.execute(_ADOPT_NAMED, {"ids": list(delivery_ids)})


async def settle(session: Session) -> None:
    """Give each unfinished delivery the status that its attempts show, in whatever order they were written."""
    await session.execute(_ADOPT_RECORDED)
    await session.execute(_SETTLE)
    await delivered_letters.after_rebuild(session)


async def restore_letters(session: Session) -> int:
    """Remake from the attempts those that the janitor deleted; return how many are open. On the ledger's session."""
    return sum(row["open"] for row in await session.rows(_RESTORE_LETTERS))
