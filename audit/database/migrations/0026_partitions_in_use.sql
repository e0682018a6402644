-- The rows have been moved.
drop table migration_steps, old_claims, old_events, old_bodies, old_deliveries, old_attempts;

do $$ declare name text; begin
    foreach name in array '{claims,events,bodies,deliveries,other_attempts,attempts,unresolved_dead_letters,
        open_dead_letters,delivery_states,analytics_events,analytics_requests,analytics_deliveries,analytics_attempts,
        analytics_bodies}'::text[]
    loop
        execute format('alter table %I rename to %I', 'new_' || name, name);
    end loop;
end $$;

create trigger take_position before insert on events for each statement execute function take_event_position();
