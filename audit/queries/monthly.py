"""The figures of the monthly report. Ids begin with their event's time, so each query reads only its period."""

from audit.database import Row, Session
from audit.database.fragments import of_event
from audit.store.alerts import RESOLVED
from backbone.model import ids

_MINUTES = "minute >= to_timestamp(%(since)s) and minute < to_timestamp(%(until)s)"

# Rejected requests and handshakes are deleted within days, and the tallies still count them.
_REQUESTS = f"""
select source, outcome, max(count)::bigint as count from (
    select source, outcome, count(*) from events where id >= %(first)s and id < %(last)s group by 1, 2
    union all
    select name, label, sum(count) from tallies
    where {_MINUTES} and (kind = 'source' and label in ('rejected', 'handshake')) is true group by 1, 2
    union all
    select source, 'not_stored', sum(count) from refusals where {_MINUTES} group by 1
) as counted
group by 1, 2 order by 1
"""

# As in the ledger, a discarded delivery stays discarded when it is replayed.
_DELIVERIES = f"""
select source, destination, count(*) as deliveries,
    count(*) filter (where status = 'delivered') as delivered,
    count(*) filter (where status in ('pending', 'retrying')) as waiting,
    count(*) filter (where status = 'dead' and state = 'dead') as dead,
    count(*) filter (where status = 'dead' and state = 'replayed') as replayed,
    count(*) filter (where status = 'discarded') as discarded,
    count(*) filter (where status = 'filtered') as filtered,
    count(*) filter (where status = 'erased') as erased,
    count(*) filter (where replay > 0) as replays,
    count(delay) as events_delivered,
    count(*) filter (where delay <= 60) as within_a_minute,
    percentile_disc(0.5) within group (order by delay) as median_seconds,
    percentile_disc(0.99) within group (order by delay) as p99_seconds,
    max(delay) as max_seconds
from (
    -- The delay is from the event's arrival to its first success at the destination, which may be a replay's.
    select source, destination, status, state, replay,
        case when status = 'delivered' and (replay = 0 or (
            select true from deliveries earlier
            where {of_event("earlier.id", "d.event_id")} and earlier.status = 'delivered'
                and (earlier.destination = d.destination and earlier.replay < d.replay) is true limit 1
        ) is null)
        then greatest(0, round(date_part('epoch', attempted_at) * 1000 - ('x' || left(id, 13))::bit(52)::bigint / 1000))
            / 1000
        end as delay
    from delivery_states d where id >= %(first)s and id < %(last)s offset 0
) as d
group by 1, 2 order by 1, 2
"""

_GAPS = """
select id, source, destination, cause, since, until, count, coalesce(closed_as, 'open') as state from gaps
where since < to_timestamp(%(until)s) and until >= to_timestamp(%(since)s) order by since, id
"""

_ALERTS = """
select type, subject, count(*), min(at) as first_at, max(at) as last_at, bool_or(closed_at is null) as open from alerts
where at >= to_timestamp(%(since)s) and at < to_timestamp(%(until)s) and type not like '%%' || %(resolved)s
group by 1, 2 order by 4, 1, 2
"""


async def requests(session: Session, since: float, until: float) -> list[Row]:
    """The `count` of each `source` and `outcome`. Requests that were refused have the outcome `not_stored`."""
    return await session.rows(_REQUESTS, _period(since, until))


async def deliveries(session: Session, since: float, until: float) -> list[Row]:
    """By source and destination, the deliveries of the events that arrived in the period."""
    return await session.rows(_DELIVERIES, _period(since, until))


async def gaps(session: Session, since: float, until: float) -> list[Row]:
    return await session.rows(_GAPS, _period(since, until))


async def alerts(session: Session, since: float, until: float) -> list[Row]:
    return await session.rows(_ALERTS, _period(since, until) | {"resolved": RESOLVED})


async def use_one_snapshot(transaction: Session) -> None:
    await transaction.execute("set transaction isolation level repeatable read, read only")
    # Before the snapshot is taken, or a partition that retention rewrites meanwhile would look empty.
    await transaction.execute("lock events, deliveries in access share mode")


def _period(since: float, until: float) -> dict[str, float | str]:
    return {"since": since, "until": until, "first": ids.first_id_at(since), "last": ids.first_id_at(until)}
