-- What tells a copy of the event that holds a key from a different event with that key. Null in older claims.
alter table claims add column variant text collate "C", add column content text collate "C";

-- An event can hold a claim on its nonce beside the one on its key.
alter table expiring_claims drop constraint expiring_claims_pkey, add primary key (event_id, key);

-- The rest gives events whose bodies are still kept the claims that they would make today. Providers' presets are
-- not known here, so some of these claims are never asked for. They expire with their events.
create function fingerprint(data bytea) returns text language sql immutable strict
return left(encode(sha256(convert_to(length(data) || ':', 'UTF8') || data), 'hex'), 32);

with wanted as (
    -- An event with no id is known by its body, or at Xero by its one item.
    select e.source, e.id, fingerprint(coalesce(
        case when position('"firstEventSequence"' in b.body) > 0 then
            decode(substring(encode(b.body, 'escape') from '"events"\s*:\s*\[\s*(\{.*\})\s*\]'), 'escape') end,
        b.body)) as key
    from events e join bodies b on b.event_id = e.id
    where e.key = e.id and e.outcome in ('routed', 'unrouted')
    union all
    -- The nonces of Linear and Mailgun requests that are young enough to be accepted again.
    select e.source, e.id, '%%' || fingerprint(case
        when position('"webhookTimestamp"' in b.body) > 0 then b.body
        when position('signature' in b.body) > 0 then convert_to(
            coalesce(
                (analytics_json(b.body) #>> '{signature,timestamp}') || (analytics_json(b.body) #>> '{signature,token}'),
                substring(encode(b.body, 'escape') from '(?:^|&)timestamp=(\d+)')
                    || substring(encode(b.body, 'escape') from '(?:^|&)token=(\w+)')),
            'UTF8') end)
    from events e join bodies b on b.event_id = e.id
    where e.id > analytics_id_at(now() - interval '10 hours') and e.outcome in ('routed', 'unrouted', 'duplicate')
), claimed as (
    insert into claims (source, key, event_id)
    select distinct on (source, key) source, key, id from wanted where key is not null order by source, key, id
    on conflict do nothing
    returning event_id, source, key
)
insert into expiring_claims select * from claimed;

drop function fingerprint;
