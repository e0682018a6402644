"""A month of made-up history of any size, written straight to the tables.

Some things are rare and very old, because those are what a query that walks the log finds last: the source `legacy`,
its destination `archive`, the type `account.closed`, unverified events, handshakes and discarded deliveries.
One in 50 deliveries to `crm-sync` is dead, and the latest 100 of those are still open.
"""

import time

DAYS = 30
RARE = 60

SOURCES = {
    "stripe": {"provider": "stripe", "secrets": ["whsec_first-secret", "whsec_second-secret"]},
    "github": {"provider": "github", "secrets": ["github-secret"]},
    "shopify": {"provider": "shopify", "secrets": ["shopify-secret"]},
    "legacy": {"provider": "none"},
}
DESTINATIONS = {
    "billing": {"url": "http://127.0.0.1:9/billing", "sources": ["stripe"]},
    "crm-sync": {"url": "http://127.0.0.1:9/crm", "sources": ["stripe", "shopify"]},
    "deploys": {"url": "http://127.0.0.1:9/deploys", "sources": ["github"]},
    "archive": {"url": "http://127.0.0.1:9/archive", "sources": ["legacy"]},
}

_FILL = """
select setseed(0.5);

insert into events (id, received_at, log_offset, size, verified, source, outcome, type, provider_event_id, key, reason)
select lpad(to_hex((at * 1e6)::bigint), 13, '0') || lpad(to_hex(n), 11, '0'), to_timestamp(at), n, 700,
    source <> 'legacy' and outcome not in ('rejected', 'handshake'), source, outcome,
    case when outcome in ('rejected', 'handshake') then null when source = 'legacy' then 'account.closed'
        when source = 'stripe' then (array['invoice.paid', 'invoice.created', 'charge.succeeded'])[1 + n % 3]
        when source = 'github' then (array['push', 'pull_request.opened', 'pull_request.closed'])[1 + n % 3]
        else 'orders/create' end,
    provider_id, provider_id, case when outcome = 'rejected' then 'bad_signature' end
from (
    select n, outcome, source,
        -- Busier by day than by night.
        {start} + share * {span} + 7000 * sin(2 * pi() * {days} * share) as at,
        case when outcome not in ('rejected', 'handshake') then 'evt_' || left(md5(n::text), 20) end as provider_id
    from (
        select n, (n - random()) / {count} as share,
            case when n <= {rare} then 'legacy' when random() < 0.5 then 'stripe' when random() < 0.6 then 'github'
                else 'shopify' end as source,
            case when n <= {rare} then 'routed' when n <= 2 * {rare} then 'handshake'
                when random() < 0.012 then 'rejected' when random() < 0.04 then 'duplicate'
                when random() < 0.01 then 'unrouted' else 'routed' end as outcome
        from generate_series(1, {count}) as n
    ) as chosen
) as timed;

insert into bodies
select id, convert_to(case when key is null
        then format('{{"kind":"otherrequest","id":"%s","source":"%s","received_at":0,"outcome":"%s","verified":false,'
            '"size":700,"request":%s}}', id, source, outcome, request)
        else format('{{"kind":"received","event":{{"id":"%s","source":"%s","key":"%s","provider_event_id":null,'
            '"type":"%s","received_at":0,"verified":true,"headers":[]}},"request":%s}}', id, source, key, type, request)
        end, 'UTF8'),
    convert_to(rpad(format('{{"id":"%s","type":"%s","amount":%s}}', key, type, log_offset), 700), 'UTF8')
from events, (values ('{{"method":"POST","url":"http://localhost/in","peer":"127.0.0.1","headers":[]}}')) as r(request);

insert into deliveries (id, created_at, attempted_at, attempts, event_id, destination, source, status, last_error)
select id || '.' || destination, received_at, received_at, case status when 'delivered' then 1 else 5 end, id,
    destination, source, status, case when status <> 'delivered' then 'HTTP 503 Service Unavailable' end
from (
    select e.*, destination, case when destination = 'archive' then 'discarded'
        when destination = 'crm-sync' and random() < 0.02 then 'dead' else 'delivered' end as status
    from events e join (values ('stripe', 'billing'), ('stripe', 'crm-sync'), ('shopify', 'crm-sync'),
        ('github', 'deploys'), ('legacy', 'archive')) as routes(source, destination) using (source)
    where outcome = 'routed'
) as routed order by 1;

insert into other_attempts (delivery_id, id, at, duration, number, status, outcome, error)
select id, event_id || number, created_at, 0.01 * length(destination) + random() / 20, number,
    case when last_error is null then 200 else 503 end,
    case when last_error is null then 'delivered' when number < 5 then 'retrying' else 'dead' end, last_error
from deliveries, generate_series(1, attempts) as number;

insert into dead_letters (delivery_id, event_id, destination, source, provider_event_id, type, job_id, reason, refilter,
    attempts, first_failed_at, died_at, last_error, failures, response, log_partition, log_offset, resolution)
select d.id, e.id, destination, e.source, key, type, destination || ':' || key, 'exhausted', false, 5, created_at,
    created_at, last_error, '[]', '', 0, log_offset,
    case when status = 'discarded' then status when rank() over (order by d.id desc) > 100 then 'replayed' end
from deliveries d join events e on e.id = d.event_id where status <> 'delivered';

insert into tallies
select date_trunc('minute', received_at), 'source', source, outcome, count(*), sum(size), max(received_at)
from events group by 1, 3, 4
union all
select date_trunc('minute', at), 'destination', split_part(delivery_id, '.', 2), outcome, count(*), sum(duration),
    max(at)
from attempts group by 1, 3, 4
order by 1;

insert into types (source, type, routed, first_event)
select source, type, true, min(id) from events where type is not null and outcome <> 'duplicate' group by 1, 2;
"""


def fill(gateway, count):
    """The gateway's tables must exist, and be empty."""
    span = DAYS * 86400
    gateway.sql(_FILL.format(count=count, rare=RARE, days=DAYS, span=span, start=f"{time.time() - span}::float8"))
    gateway.sql("vacuum analyze")
