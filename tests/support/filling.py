"""A made-up history of any size, written straight to the tables, for tests and benchmarks.

Some things are rare and very old, because those are what a query that walks the log finds last: the source `legacy`,
its destination `archive`, the type `account.closed`, unverified events, handshakes and discarded deliveries.
Some deliveries to `crm-sync` died and were replayed. At the end, every second event is an open dead letter there.
Only the latest events have bodies, and only the last 30 days have rejected requests.
"""

import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from audit.database import Database, partitions
from backbone.config.settings import DAY

RARE = 60

SOURCES = {
    "stripe": {"provider": "stripe", "secrets": ["whsec_first-secret", "whsec_second-secret"]},
    "github": {"provider": "github", "secrets": ["github-secret"]},
    "shopify": {"provider": "shopify", "secrets": ["shopify-secret"]},
    "legacy": {"provider": "none"},
}
ROUTES = {"billing": ["stripe"], "crm-sync": ["stripe", "shopify"], "deploys": ["github"], "archive": ["legacy"]}
RETENTION = {"bodies": "400d", "rejected": "400d"}
"""With it, a running gateway deletes none of the history."""

_TABLES = ("events", "deliveries", "claims", "tallies", "other_attempts", "bodies", "dead_letters")
_WORKERS = 2
_EVENTS_AT_ONCE = 250_000

_INDEXES = """
select coalesce(pg_partition_root(indrelid), indrelid)::regclass::text as table,
    case when conname is null then 'drop index ' || indexrelid::regclass
        else format('alter table %%s drop constraint %%s', indrelid::regclass, conname) end as drop,
    case when conname is null then replace(pg_get_indexdef(indexrelid), ' ON ONLY ', ' ON ')
        else format('alter table %%s add constraint %%s %%s', indrelid::regclass, conname, pg_get_constraintdef(c.oid))
            || coalesce(substring(pg_get_indexdef(indexrelid) from ' WITH .*'), '')
    end as create
from pg_index left join pg_constraint c on conindid = indexrelid
join pg_class i on i.oid = indexrelid and not i.relispartition
where coalesce(pg_partition_root(indrelid), indrelid) = any(%s::text[]::regclass[]) order by conname is null, indexrelid
"""

_SOME_DAYS = """
select setseed({first_day} / 1000.0);
set work_mem = '256MB';
with made as (
    select lpad(to_hex(micros), 13, '0') || lpad(to_hex(n), 11, '0') as id, to_timestamp(micros / 1e6::float8) as at, *,
        case when outcome in ('rejected', 'handshake') then null when source = 'legacy' then 'account.closed'
            when source = 'stripe' then (array['invoice.paid', 'invoice.created', 'charge.succeeded'])[1 + n % 3]
            when source = 'github' then (array['push', 'pull_request.opened', 'pull_request.closed'])[1 + n % 3]
            else 'orders/create' end as type,
        case when outcome not in ('rejected', 'handshake') then 'evt_' || left(md5(n::text), 20) end as key
    from (
        select n, is_open,
            -- Busier by day than by night.
            (({start} + (day + share) * 86400 + 7000 * sin(2 * pi() * share)) * 1e6)::bigint as micros,
            case when n <= {rare} then 'legacy' when is_open then 'shopify' when random() < 0.5 then 'stripe'
                when random() < 0.6 then 'github' else 'shopify' end as source,
            case when n <= {rare} or is_open then 'routed' when n <= 2 * {rare} then 'handshake'
                when random() < 0.012 and day >= {days} - 30 then 'rejected'
                when random() < 0.04 then 'duplicate' when random() < 0.01 then 'unrouted' else 'routed' end as outcome
        from generate_series({first_day}::bigint, {last_day}) as day,
            lateral (select {count} * day / {days} as before, {count} * (day + 1) / {days} as last) as of_the_day,
            generate_series(before + 1, last) as n,
            lateral (select (n - before - 0.5::float8) / (last - before) as share) as in_the_day,
            lateral (select n > {count} - 2 * {letters} and n % 2 = 0 as is_open) as outage
        offset 0
    ) as chosen
), routed as (
    select id || '.' || destination as delivery_id, id, at, n, source, type, key, is_open, destination,
        (0.01 * length(destination) + random() / 20)::real as duration,
        case when destination = 'archive' then 'discarded'
            when is_open or destination = 'crm-sync' and random() < {replayed} then 'dead'
            else 'delivered' end as status
    from made join (values {routes}) as routes(source, destination) using (source)
    where outcome = 'routed'
), failed as (
    select *, 'HTTP 503 Service Unavailable' as error from routed where status <> 'delivered'
), failure as (
    select *, case when number < 5 then 'retrying' else 'dead' end as outcome
    from failed, generate_series(1, 5) as number
), events as (
    insert into events (id, received_at, position, log_offset, size, verified, source, outcome, type, provider_event_id,
        reason)
    select id, at, micros, n, 700, source <> 'legacy' and key is not null, source, outcome, type, key,
        case when outcome = 'rejected' then 'bad_signature' end
    from made
), claims as (
    insert into claims (id, event_id, variant, content)
    select md5(id)::uuid, id, id || '00000000', id || '11111111' from made  -- Quicker than claim_id, and as random.
    where outcome in ('routed', 'unrouted')
), bodies as (
    insert into bodies
    select id, convert_to(case when key is null
            then format('{{"kind":"otherrequest","id":"%s","source":"%s","received_at":0,"outcome":"%s",'
                '"verified":false,"size":700,"request":%s}}', id, source, outcome, request)
            else format('{{"kind":"received","event":{{"id":"%s","source":"%s","key":"%s","provider_event_id":null,'
                '"type":"%s","received_at":0,"verified":true,"headers":[]}},"request":%s}}', id, source, key, type,
                request)
            end, 'UTF8'),
        convert_to(rpad(format('{{"id":"%s","type":"%s","amount":%s}}', key, type, n), 700), 'UTF8')
    from made,
        (values ('{{"method":"POST","url":"http://localhost/in","peer":"127.0.0.1","headers":[]}}')) as r(request)
    where n > {count} - {bodies}
), delivered as (
    insert into deliveries (id, created_at, attempted_at, attempts, event_id, destination, source, status, last_error,
        first_attempt, first_duration, first_status, letter_resolved)
    select delivery_id, at, at, case when ok then 1 else 5 end, id, destination, source, status,
        case when not ok then 'HTTP 503 Service Unavailable' end,
        case when ok then left(id, 23) || left(md5(destination), 1) end, case when ok then duration end,
        case when ok then 200 end, case when status = 'dead' and not is_open then true end
    from routed, lateral (select status = 'delivered' as ok) as result
), attempted as (
    insert into other_attempts (delivery_id, id, at, duration, number, status, outcome, error)
    select delivery_id, id || number, at, duration, number, 503, outcome, error from failure
), letters as (
    insert into dead_letters (delivery_id, event_id, destination, source, provider_event_id, type, job_id, reason,
        refilter, attempts, first_failed_at, died_at, last_error, failures, response, log_partition, log_offset, number,
        resolution, resolved_at)
    select delivery_id, id, destination, source, key, type, destination || ':' || key, 'exhausted', false, 5, at, at,
        error, '[]', '', 0, -1, n, case when status = 'discarded' then status when not is_open then 'replayed' end,
        case when not is_open then at end
    from failed
), counted as (
    insert into tallies
    select date_trunc('minute', at), 'source', source, outcome, count(*), 700 * count(*), max(at) from made
    group by 1, 3, 4
    union all
    select date_trunc('minute', at), 'destination', destination, outcome, count(*), sum(duration), max(at) from (
        select at, destination, status as outcome, duration from routed where status = 'delivered'
        union all select at, destination, outcome, duration from failure
    ) as attempt
    group by 1, 3, 4
    order by 1
)
insert into types as t (source, type, routed, first_event)
select source, type, true, min(id) from made where type is not null and outcome <> 'duplicate'
group by 1, 2 order by 1, 2
on conflict (source, type, routed) do update set first_event = least(t.first_event, excluded.first_event)
"""

# As if the monitor had run all along, so that it does not read the history as news.
_MONITOR_HAS_READ_IT = """
select setval(pg_get_serial_sequence('dead_letters', 'number'), {count});
insert into alert_memories
select name, 1, convert_to(json_build_object('position', (select max(position) from events))::text, 'UTF8')
from unnest(array['routing', 'conflicts', 'rejections']) as name
union all select 'letters', 1, '{{"seen": {count}}}'
"""


def destinations(url):
    """`url` gives a destination's URL from its name."""
    return {name: {"url": url(name), "sources": sources} for name, sources in ROUTES.items()}


def fill(gateway, count, *, days=30, letters=100, parts=1):
    """The tables must exist, and be empty. The days fill so many `parts`, and an empty partition follows them."""
    now = time.time() // 60 * 60
    start = now - days * DAY
    sizes = {"count": count, "days": days, "letters": letters, "bodies": max(3000, 2 * letters), "rare": RARE}
    sizes["replayed"] = max(0.02, 3 * letters / count)
    routes = ", ".join(f"('{source}', '{name}')" for name, sources in ROUTES.items() for source in sources)
    slices = [
        _SOME_DAYS.format(first_day=some[0], last_day=some[-1], start=start, routes=routes, **sizes)
        for some in _slices(days, count)
    ]
    with ThreadPoolExecutor(_WORKERS) as pool:
        moments = [start + days * DAY * n / parts for n in range(1, parts)] + [now + DAY]
        pool.submit(asyncio.run, _split(gateway.postgres_url, moments)).result()
        indexes = gateway.sql(_INDEXES, list(_TABLES))
        gateway.sql(";".join(index["drop"] for index in indexes))
        for statements in (
            slices,
            [_build(table, indexes) for table in _TABLES],
            [f"vacuum analyze {table}" for table in _TABLES],
        ):
            list(pool.map(gateway.sql, statements))
    gateway.sql(_MONITOR_HAS_READ_IT.format(count=count))


def _build(table, indexes):
    """One after another: at the same time, two could choose the same name for a partition's index."""
    return ";".join(["set maintenance_work_mem = '512MB'", *(it["create"] for it in indexes if it["table"] == table)])


def _slices(days, count):
    """Ranges of days. Each is one statement, which keeps its events in memory."""
    step = max(1, days * _EVENTS_AT_ONCE // count)
    return [range(first, min(days, first + step)) for first in range(0, days, step)]


async def _split(url, moments):
    async with Database(url) as database, database.transaction() as session:
        for tables, moment in itertools.product(partitions.GROUPS.values(), moments):
            await partitions.split(session, tables, moment)
