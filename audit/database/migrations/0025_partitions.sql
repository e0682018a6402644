-- The history moves into tables that are partitioned by time, with smaller rows and indexes. The rows are moved in
-- steps, which `migrate.py` runs before the next migration. Until that one, no table or view here has its usual name,
-- so that nobody reads half of the history.

do $$ declare name text; statement text; begin
    foreach name in array '{claims,events,bodies,deliveries,attempts}'::text[] loop
        execute format('alter table %I drop constraint %I', name, name || '_pkey');
        for statement in select 'drop index ' || indexrelid::regclass from pg_index where indrelid = name::regclass loop
            execute statement;
        end loop;
        execute format('alter table %I rename to %I', name, 'old_' || name);
    end loop;
end $$;
drop table expiring_claims;

-- The one unique index that decides duplicates. It spans all times, so it cannot be partitioned.
create table claims (
    id uuid not null,  -- claim_id(source, key)
    event_id text collate "C" not null,
    variant text collate "C",
    content text collate "C"
) with (autovacuum_vacuum_scale_factor = 0.02);

-- A key and its erased form (see stored_key) give the same id, because an erased record in a spool has only the latter.
create function claim_id(source text, key text) returns uuid language sql stable parallel safe
return encode(substr(sha256(convert_to(source || '/' || case when starts_with(key, 'erased-') then key
    else 'erased-' || encode(substr(sha256(convert_to(source || '/' || split_part(key, '%%', 1), 'UTF8')), 1, 16), 'hex')
        || substr(key, length(split_part(key, '%%', 1)) + 1) end, 'UTF8')), 1, 16), 'hex')::uuid;

-- One row: the time before which claims were last deleted.
create table claims_expired (cutoff float8 not null);
insert into claims_expired values (0);

create table events (
    received_at timestamptz not null,
    log_offset bigint not null,
    position bigint not null default currval('event_positions'),
    size integer not null,
    verified boolean not null,
    id text collate "C" not null,
    source text collate "C" not null,
    outcome text not null,
    type text collate "C",
    provider_event_id text collate "C",
    key text collate "C",  -- null where it is the same as provider_event_id
    duplicate_of text collate "C",
    reason text,
    secret text,
    unverified_ids text[] collate "C"
) partition by range (id);

create table bodies (like old_bodies including storage including compression) partition by range (event_id);

-- Most deliveries succeed at once. Such an attempt is kept in the last four columns, and has no row of its own.
create table deliveries (
    created_at timestamptz not null default now(),
    attempted_at timestamptz,
    next_at timestamptz,
    order_time float8,
    attempts integer not null default 0,
    replay integer not null default 0,
    new_key boolean not null default false,
    id text collate "C" not null,
    event_id text collate "C" not null,
    destination text collate "C" not null,
    source text collate "C" not null,
    status text not null default 'pending',
    last_error text,
    order_key text collate "C",
    first_attempt text collate "C",
    first_duration real,
    first_status smallint,
    first_response bytea
) partition by range (id);

create table other_attempts (like old_attempts) partition by range (delivery_id);

-- An attempt's id begins with its time.
create view attempts as
select * from other_attempts
union all
select id, first_attempt, to_timestamp(('x' || left(first_attempt, 13))::bit(52)::bigint / 1e6::float8), first_duration,
    1, first_status, 'delivered', null, first_response
from deliveries where first_attempt is not null;

-- The other views are as before, on the new tables.
create or replace view unresolved_dead_letters as
select delivery_id, event_id, destination, source, provider_event_id, type, job_id, reason, refilter, attempts,
    first_failed_at, died_at, last_error, failures, response, log_partition, log_offset, resolution, resolved_at
from dead_letters l
where resolution is null
    and not exists (select from deliveries d where d.id = l.delivery_id and d.status = 'delivered');

create or replace view delivery_states as
select id, created_at, attempted_at, next_at, attempts, replay, new_key, event_id, destination, source, status,
    last_error, case
    when d.status not in ('dead', 'discarded') then d.status
    when coalesce(
        (
            select l.resolution is not null
                or exists (select from outbox o where o.destination = l.destination and o.event_id = l.event_id)
            from dead_letters l where l.delivery_id = d.id and d.status = 'dead'
        ),
        exists (
            select from deliveries r
            where r.id > d.event_id || '.' and r.id < d.event_id || '/' and r.destination = d.destination
                and r.replay > d.replay
        )
    ) then 'replayed'
    else d.status end as state
from deliveries d;

create or replace view analytics_events as
select id as event_id, received_at, source, type, provider_event_id, coalesce(key, provider_event_id) as event_key,
    verified, outcome = 'routed' as routed, size
from events where outcome in ('routed', 'unrouted');

create or replace view analytics_requests as
select id as event_id, received_at, source, type, provider_event_id, verified, outcome, reason, duplicate_of, size,
    unverified_ids
from events;

create or replace view analytics_deliveries as
select id as delivery_id, event_id, source, destination, status, attempts, replay, created_at,
    attempted_at as last_attempt_at, last_error,
    (
        select f.state from delivery_states f
        where f.id > d.event_id || '.' and f.id < d.event_id || '/' and f.destination = d.destination
        order by f.state = 'dead' desc, f.replay desc limit 1
    ) as final_status
from deliveries d;

create or replace view analytics_attempts as
select id as attempt_id, delivery_id, at as started_at, number, outcome, status as http_status, duration as seconds,
    error
from attempts;

create or replace view analytics_bodies as
select b.event_id, b.body, analytics_json(b.body) as json
from bodies b join events e on e.id = b.event_id where e.outcome in ('routed', 'unrouted');

-- If someone's own view or key depends on an old table, fail now, while the earlier release can still be started.
do $$ begin
    drop table old_claims, old_events, old_bodies, old_deliveries, old_attempts;
    raise sqlstate 'HY001';
exception when sqlstate 'HY001' then null;
end $$;

-- Up to twelve partitions of about the same size, and an empty one from tomorrow on. `partitions.py` goes on from here.
do $$ declare part record; pages float8; starts text[]; name text; begin
    for part in select * from (values
        ('old_events', 'id', '{events,deliveries,other_attempts}'::text[]), ('old_bodies', 'event_id', '{bodies}')
    ) as v(old, id, tables) loop
        pages := pg_relation_size(part.old) / 8192;
        starts := '{}';
        if pages > 1024 then
            execute format($sql$
                select array(select distinct left(id, 13) collate "C" from unnest((
                    select percentile_disc(array(select n / $1 from generate_series(1, $1::int - 1) as n))
                        within group (order by %I) || analytics_id_at(now() + interval '1 day')
                    from %I tablesample system ($2))) as id order by 1)
            $sql$, part.id, part.old) into starts using least(12, ceil(pages / 1024)), least(100, 2e5 / pages);
        end if;
        foreach name in array part.tables loop
            for n in 0 .. cardinality(starts) loop
                execute format('create table %I partition of %I for values from (%s) to (%s) with (%s)',
                    name || '_' || coalesce(starts[n], '0000000000000'), name,
                    coalesce(quote_literal(starts[n]), 'minvalue'), coalesce(quote_literal(starts[n + 1]), 'maxvalue'),
                    'autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02');
            end loop;
        end loop;
    end loop;

    foreach name in array '{claims,events,bodies,deliveries,other_attempts,attempts,unresolved_dead_letters,
        open_dead_letters,delivery_states,analytics_events,analytics_requests,analytics_deliveries,analytics_attempts,
        analytics_bodies}'::text[]
    loop
        execute format('alter table %I rename to %I', name, 'new_' || name);
    end loop;
end $$;

create table migration_steps (number serial primary key, doing text not null, statement text not null);

-- A table is emptied from its end, 8 MiB at a time, so that each vacuum shortens its file and little more disk is
-- needed. The last step takes whatever is left.
insert into migration_steps (doing, statement)
select 'Moving ' || name, statement
from (values
    (1, 'claims', 'new_claims select claim_id(source, key), event_id, variant, content'),
    -- Events that were stored without a position get their time in milliseconds, which is below every other position.
    (2, 'events', $$new_events select received_at, log_offset,
        coalesce(nullif(position, 0), ('x' || left(id, 13))::bit(52)::bigint / 1000), size, verified, id, source, outcome,
        type, provider_event_id, nullif(key, provider_event_id), duplicate_of, reason, secret, unverified_ids$$),
    (3, 'deliveries', $$new_deliveries select created_at, attempted_at, next_at, order_time, attempts, replay, new_key,
        id, event_id, destination, source, status, last_error, order_key$$),
    (4, 'attempts', 'new_other_attempts select *'),
    (5, 'bodies', 'new_bodies select *')
) as moves(place, name, target),
    lateral (select pg_relation_size('old_' || name) / 8192 / 1024) as size(slices),
    generate_series(slices, 0, -1) as slice,
    lateral (
        select 1, format('with moved as (delete from %I where %s returning *) insert into %s from moved', 'old_' || name,
            case slice when 0 then 'true'
                else format('ctid >= ''(%s,0)'' and ctid < ''(%s,0)''', slice * 1024, (slice + 1) * 1024) end,
            target)
        union all select 2, format('vacuum %I', 'old_' || name) where slice > 0 and slice % (slices / 20 + 1) = 0
        union all select 3, format('truncate %I', 'old_' || name) where slice = 0
    ) as step(part, statement)
order by place, slice desc, part;

-- The primary keys belong to the partitions: `pg_restore --clean` fails on one that a partitioned table has.
insert into migration_steps (doing, statement)
select 'Building indexes', format('alter table %s add primary key %s', inhrelid::regclass, key)
from (values
    ('new_events', '(id)'), ('new_bodies', '(event_id)'), ('new_other_attempts', '(delivery_id, id)'),
    -- Each row is updated when it ends. Without room for that second entry, every page would be split in half.
    ('new_deliveries', '(id) with (fillfactor = 70)')
) as keys(name, key) join pg_inherits on inhparent = name::regclass;

insert into migration_steps (doing, statement)
select 'Building indexes', statement from unnest(array[
    'alter table new_claims add constraint claims_pkey primary key (id)',
    -- `by_name` in fragments.py explains these two, and deliveries_by_destination.
    'create index events_by_source on new_events (left(source, 100), left(id, 7))',
    'create index events_by_type on new_events (left(type, 100), left(id, 7))',
    -- Without leading zeros, so that an id is also found after a spreadsheet has dropped them.
    $$create index events_by_provider_id on new_events (hashtext(ltrim(provider_event_id, '0')))
        where provider_event_id is not null$$,
    'create index events_by_position on new_events (position)',
    $$create index events_not_routed on new_events (outcome, id) where outcome <> 'routed'$$,
    $$create index events_rejected on new_events (source, id) where outcome = 'rejected'$$,
    'create index events_unverified on new_events (id) where not verified',
    'create index events_by_unverified_id on new_events using gin (unverified_ids) where unverified_ids is not null',
    -- A duplicate need not have the provider event id of its original.
    'create index events_by_original on new_events (duplicate_of) where duplicate_of is not null',

    'create index deliveries_by_time on new_deliveries (created_at)',
    'create index deliveries_by_destination on new_deliveries (left(destination, 100), left(id, 7))',
    $$create index deliveries_not_delivered on new_deliveries (status, destination, id) where status <> 'delivered'$$,
    -- A query that uses these expressions can use no other index, so a plan made for an empty table stays good.
    $$create index deliveries_holding_keys on new_deliveries ((destination || ' ' || order_key))
        where order_key is not null and (status in ('pending', 'retrying', 'dead')) is true$$,
    $$create index deliveries_by_order_time on new_deliveries ((destination || ' ' || order_key), order_time)
        where order_time is not null$$
]) with ordinality as indexes(statement, place)
order by place;

-- Not an empty table: it would be planned for as one that stays empty.
insert into migration_steps (doing, statement)
select 'Collecting statistics', format('analyze %I', 'new_' || name)
from unnest('{claims,events,bodies,deliveries,other_attempts}'::text[]) as name
where pg_relation_size('old_events') >= 8192 * 1024;
