-- The order in which events were recorded.
-- Ids follow the order of arrival, and events commit in another order. `position` lets a reader follow the log and miss
-- nothing. The rows of one statement share a position. Rows from before this migration come first.
--
-- A position is the time in microseconds, or the last position plus one if that is greater. So positions grow when the
-- clock steps back, and also when a restored backup sets the sequence back.
create sequence event_positions minvalue 1000000000000000;

alter table events add column position bigint not null default 0;
alter table events alter position set default currval('event_positions');

create function take_event_position() returns trigger language plpgsql as $$
begin
    -- Shows readers, until this transaction ends, that a position above this one is not committed. It blocks nobody.
    perform pg_advisory_xact_lock_shared(last_value) from hookyard.event_positions;
    begin
        perform pg_advisory_xact_lock(hashtext('hookyard event positions'));
        perform setval('hookyard.event_positions',
            greatest(last_value + 1, (extract(epoch from clock_timestamp()) * 1000000)::bigint))
        from hookyard.event_positions;
        raise sqlstate 'HY001';  -- Rolling this block back releases its lock at once, and does not undo setval.
    exception when sqlstate 'HY001' then
        return null;
    end;
end $$;

-- Every row up to this position that will ever exist is visible to the next statement. Only a transaction that has
-- inserted events holds it back. The sequence must be read before the locks.
create function settled_event_position() returns bigint language plpgsql as $$
declare
    taken bigint := (select last_value from hookyard.event_positions);
begin
    return least(taken, (
        select min(key) from pg_locks, lateral (select classid::bigint << 32 | objid::bigint as key) as whole
        where locktype = 'advisory' and mode = 'ShareLock' and objsubid = 1 and key >= 1000000000000000
            and database = (select oid from pg_database where datname = current_database())
    ));
end $$;

-- The provider's event ids in a rejected request.
-- Anyone can write any id there, so they are kept apart from `provider_event_id`. Null until the request has been read.
alter table events add column unverified_ids text[] collate "C";

-- What became of a delivery.
-- `state` is the status that operators see. It is `replayed` for a dead or discarded delivery that has been replayed,
-- so it is `dead` exactly while its dead letter is in `open_dead_letters`, or has yet to be written.
create view delivery_states as
select d.*, case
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

create or replace view analytics_deliveries as
select id as delivery_id, event_id, source, destination, status, attempts, replay, created_at,
    attempted_at as last_attempt_at, last_error,
    (
        select f.state from delivery_states f
        where f.id > d.event_id || '.' and f.id < d.event_id || '/' and f.destination = d.destination
        order by f.state = 'dead' desc, f.replay desc limit 1
    ) as final_status
from deliveries d;

create or replace view analytics_requests as
select id as event_id, received_at, source, type, provider_event_id, verified, outcome, reason, duplicate_of, size,
    unverified_ids
from events;
