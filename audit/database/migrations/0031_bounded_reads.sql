-- A letter whose delivery has succeeded after all is resolved as 'delivered', so that counting the open ones needs no
-- look at their deliveries.
update dead_letters l set resolution = 'delivered', resolved_at = now()
where resolution is null and (select status from deliveries d where d.id = l.delivery_id) = 'delivered';

create or replace view unresolved_dead_letters as
select delivery_id, event_id, destination, source, provider_event_id, type, job_id, reason, refilter, attempts,
    first_failed_at, died_at, last_error, failures, response, log_partition, log_offset, resolution, resolved_at
from dead_letters where resolution is null;

-- For the janitor, which keeps the dead-letter topic from its oldest open letter on.
create index dead_letters_on_topic on dead_letters (log_partition, log_offset)
where resolution is null and log_offset >= 0;

-- Each ingress process asks every few seconds how much of the budget for unverified requests is spent.
create index tallies_unverified on tallies (minute) where label in ('rejected', 'handshake');

-- The claims on these pairs of a source and a key. Its plan is kept, and may be made while the table is still empty.
create function find_claims(asked json)
returns table (source text, key text, event_id text, variant text, content text)
language plpgsql stable set enable_seqscan = off set plan_cache_mode = force_generic_plan as $$
begin
    return query select pair ->> 0, pair ->> 1, c.event_id, c.variant, c.content
    from json_array_elements(asked) as pair,
        lateral (select * from claims where id = claim_id(pair ->> 0, pair ->> 1) limit 1) as c;
end $$;
