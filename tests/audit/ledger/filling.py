"""A history with every outcome in it, all of it finished."""

from backbone.config.settings import DAY

# Of every hundred: five duplicates, two unrouted, two that died and were replayed, and one that was discarded.
_FILL = """
with new as (
    select lpad(to_hex((at * 1e6)::bigint), 13, '0') || '00000000000' as id, to_timestamp(at) as at, n, n %% 100 as kind
    from generate_series(0, %(events)s::bigint - 1) as n,
        lateral (select %(since)s::float8 + n * %(step)s::float8 as at) as moment
), event as (
    insert into events (id, received_at, log_offset, size, verified, source, key, outcome)
    select id, at, n, 2000, true, 'shop', id,
        case when kind >= 95 then 'duplicate' when kind >= 93 then 'unrouted' else 'routed' end
    from new
), delivery as (
    insert into deliveries (id, created_at, event_id, destination, source, replay, status)
    select id || '.crm', at, id, 'crm', 'shop', 0,
        case when kind < 90 then 'delivered' when kind < 92 then 'dead' else 'discarded' end
    from new where kind < 93
    union all select id || '.crm.1', at, id, 'crm', 'shop', 1, 'delivered' from new where kind in (90, 91)
)
insert into dead_letters (delivery_id, event_id, destination, source, job_id, reason, refilter, attempts,
    first_failed_at, died_at, last_error, failures, response, log_partition, log_offset, resolution, resolved_at)
select id || '.crm', id, 'crm', 'shop', 'crm:' || n, 'exhausted', false, 5, at, at, 'HTTP 503', '[]', '', 0, -1,
    case kind when 92 then 'discarded' else 'replayed' end, at
from new where kind in (90, 91, 92)
"""


async def fill(database, events, since, days):
    await database.execute(_FILL, {"events": events, "since": since, "step": days * DAY / events})
