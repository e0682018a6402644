-- A delivery's status stays 'dead' after its replay. The upkeep then sets `letter_resolved`, which takes it out of this
-- index, so that a search for what is still dead does not read every past outage. `state` does not depend on it.
alter table deliveries add column letter_resolved boolean;
create index deliveries_maybe_dead on deliveries (destination, id)
where (status = 'dead' and letter_resolved is null) is true;

-- As before, with the new column.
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
    else d.status end as state, letter_resolved
from deliveries d;
