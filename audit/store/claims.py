"""Fan-out's one statement: claim each event's key, store the event, and record its deliveries.

A claim is a row in the one unique index that decides duplicates. It holds a hash of what is claimed, so an erasure
leaves it as it is. An event can make three, in this order:

1. Its nonce, if it has one. A later request with that nonce is a duplicate, and claims nothing else.
2. Its key. The first event to claim it is delivered, and a later one of the same variant is its duplicate.
3. Its key plus its variant, if another variant holds the key. That longer key becomes the event's own.

A fetched event has no fingerprints, because its bytes are not a webhook's. It is a copy of any event with its key.

An event that was erased before it got here, or that repeats an erased one, is stored without its content.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

import providers
from audit.database import BadData, Row, Session, as_json
from audit.database.fragments import erasure_of, is_fetched, of_event
from audit.store import order_keys, positions
from backbone.kafka.client import Record
from backbone.model import ids, records
from backbone.model.records import Delivery, Received
from providers import Fingerprints

# Claims are taken in key order, so that two batches cannot deadlock. Each update changes nothing; it returns the winner
# even when that one committed after this statement began. A full join is never planned as a nested loop.
_STORE = f"""
with batch as (
    select *, case when (select true from erased where id > 'key:' and id < 'key;' limit 1)
        then stored_key(source, sent_key) else sent_key end as key,
        claim_id(source, sent_key) as key_claim, claim_id(source, nonce) as nonce_claim
    from json_to_recordset(%(events)s::json) as b(
        n int, id text, source text, sent_key text, provider_id text, type text, at float8, verified boolean,
        secret text, size int, log_offset bigint, destinations text[], nonce text, variant text, content text,
        first_variant text, first_content text, start int, envelope_size int)
), nonces as (
    insert into claims (id, event_id, content)
    select distinct on (nonce_claim) nonce_claim, id, content from batch where nonce is not null order by nonce_claim, n
    on conflict (id) do update set event_id = claims.event_id
    returning id as nonce_claim, event_id, content
), after_nonces as (
    -- A forgery on another partition can be read first. It must not displace the request that arrived before it.
    select b.*, c.content as nonce_content,
        case when c.event_id < b.id or c.event_id > b.id and c.content = b.content then c.event_id end as replay_of
    from batch b full join nonces c using (nonce_claim)
), keys as (
    insert into claims (id, event_id, variant, content)
    select distinct on (key_claim) key_claim, id, variant, content from after_nonces where replay_of is null
    order by key_claim, n
    on conflict (id) do update set event_id = claims.event_id
    returning id as key_claim, event_id, variant, content
), after_keys as (
    select b.*, c.event_id as holder,
        coalesce(c.content, first_content, case when {is_fetched("c.event_id")} then b.content end) as holder_content,
        key || suffix as variant_key, claim_id(source, key || suffix) as variant_claim
    from after_nonces b full join keys c using (key_claim), lateral (
        select case when replay_of is null and c.event_id <> b.id and b.variant <> coalesce(c.variant, first_variant)
            then %(separator)s || b.variant end) as own(suffix)
), variants as (
    insert into claims (id, event_id, variant, content)
    select distinct on (variant_claim) variant_claim, id, variant, content from after_keys
    where variant_key is not null order by variant_claim, n
    on conflict (id) do update set event_id = claims.event_id
    returning id as variant_claim, event_id, content
), decided as (
    select b.*, nullif(winner, id) as duplicate_of,
        case when winner = id then case when destinations = '{{}}' then 'unrouted' else 'routed' end
            -- Null fails the statement: the claim has no fingerprints, and `store` has yet to work them out.
            when replay_of is null and b.content is not null and winner_content is null then null
            else 'duplicate' end as outcome,
        case when replay_of is not null then case when b.content <> nonce_content then 'reused_token' end
            when b.content <> winner_content then 'different_content' end as reason,
        coalesce({erasure_of("b.id")}, case when winner <> b.id then {erasure_of("winner")} end) as erasure
    from after_keys b full join variants c using (variant_claim),
        coalesce(replay_of, c.event_id, holder) as winner, coalesce(c.content, holder_content) as winner_content
), stored as (
    insert into events (id, received_at, log_offset, size, verified, source, outcome, type, provider_event_id, key,
        duplicate_of, reason, secret)
    select id, to_timestamp(at), log_offset, size, verified, source, outcome, type, kept_id,
        nullif(coalesce(variant_key, key), kept_id), duplicate_of, reason, secret
    from decided, lateral (select case when erasure is null or key = sent_key then provider_id end) as it(kept_id)
    on conflict do nothing
    returning id
), new as (
    select * from decided where (id in (select id from stored)) is true  -- "is true" makes it a hash look-up.
), kept as (
    insert into bodies
    select id, substr(%(records)b, start, envelope_size), substr(%(records)b, start + envelope_size, size)
    from decided where erasure is null
    on conflict do nothing
), repeats as (
    -- The audit stage erases the rest: the batch that a repeat came in, and Kafka's copy.
    insert into erased
    select distinct name, erasure
    from new, unnest(array[id, case when not {is_fetched("id")} then left(id, 24) end]) as name
    where erasure is not null and outcome = 'duplicate' and name is not null order by 1
    on conflict do nothing
    returning erasure, id
), repeats_to_erase as (
    insert into erasure_items select * from repeats on conflict do nothing
), fanned_out as (
    insert into deliveries (id, event_id, destination, source, status)
    select id || '.' || destination, id, destination, source, case when erasure is null then 'pending' else 'erased' end
    from new, unnest(destinations) as destination
    where outcome = 'routed'
    on conflict do nothing
), typed as (
    insert into types (source, type, routed, first_event)
    select source, left(coalesce(type, ''), 500), outcome = 'routed', min(id) from new where outcome <> 'duplicate'
    group by 1, 2, 3 order by 1, 2, 3
    on conflict do nothing
), used as (
    insert into secret_uses
    select source, secret, to_timestamp(max(at)) from new where secret is not null group by 1, 2 order by 1, 2
    on conflict (source, secret) do update set last_used_at = greatest(secret_uses.last_used_at, excluded.last_used_at)
), counted as (
    insert into tallies
    select to_timestamp(floor(at / 60) * 60), 'source', source, outcome, count(*), sum(size), to_timestamp(max(at))
    from new group by 1, 3, 4 order by 1, 3, 4
    on conflict (minute, kind, name, label) do update set count = tallies.count + excluded.count,
        total = tallies.total + excluded.total, last_at = greatest(tallies.last_at, excluded.last_at)
), noted as ({positions.NOTE})
"""
_TO_SEND = "(event_id in (select id from new where outcome = 'routed' and erasure is null)) is true"
_ENQUEUE = f", enqueued as ({order_keys.enqueue_where(_TO_SEND)})"
_OUTCOMES = """
select coalesce(json_object_agg(id, outcome), '{}') as outcomes,
    (select coalesce(json_object_agg(id, variant_key), '{}') from after_keys where variant_key is not null) as keys,
    (select coalesce(json_object_agg(id, duplicate_of), '{}') from decided where duplicate_of > id) as overtaken_by
from new where erasure is null
"""

IS_UNSENT = """
d.replay = 0 and (d.status = 'pending') is true and d.attempted_at is null
and d.order_key is null and (select order_key from outbox o where o.delivery_id = d.id) is null
"""
"""True if fan-out has recorded the delivery `d`, and may not have produced it. One that has a key is never its job."""

_UNSENT = f"""
select d.event_id, d.destination
from unnest(%(ids)b::text[], %(offsets)b::bigint[]) as again(id, log_offset)
join events e using (id, log_offset)
cross join lateral (select * from deliveries d where {of_event("d.id", "e.id")} offset 0) as d
where {IS_UNSENT}
"""


_SET_ENVELOPES = """
update bodies set envelope = new.envelope
from unnest(%(ids)b::text[], %(envelopes)b::bytea[]) as new(id, envelope) where event_id = new.id
"""

_CLAIMS = "select * from find_claims(%(asked)s::json)"

_STORED_EVENT = "select type, size, envelope, body from events left join bodies on event_id = id where id = %(id)s"


class Routed(NamedTuple):
    record: Record
    received: Received
    destinations: Sequence[str]
    ordered: Sequence[Delivery] = ()
    """Those of its deliveries that have a key, and so wait in the outbox."""

    @classmethod
    def of(cls, record: Record, received: Received, deliveries: Mapping[str, Delivery]) -> Self:
        return cls(record, received, list(deliveries), [it for it in deliveries.values() if it.order_key])


async def store(session: Session, batch: Sequence[Routed], read: Sequence[Record] = ()) -> dict[str, str]:
    """Claim, store and fan out, all or nothing. Return the outcome of each event that is new and not erased.

    An event that shares its key with a different event gets a key of its own: `received.event.key` is changed.
    The offsets of the records in `read` are recorded as written. Do not call this inside a transaction.
    """
    try:
        result = await _store(session, batch, read, {})
    except BadData:
        events = [(item.received, item.record.body) for item in batch]
        firsts = await _missing_fingerprints(session, events, await _claims(session, events))
        if not firsts:
            raise
        result = await _store(session, batch, read, firsts)
    if overtaken_by := result["overtaken_by"]:
        copies = [item.received.event for item in batch if item.ordered and item.received.event.id in overtaken_by]
        await order_keys.move_up(session, [(overtaken_by[copy.id], copy.received_at) for copy in copies])
    if renamed := [item.received for item in batch if item.received.event.id in result["keys"]]:
        await _change_keys(session, renamed, result["keys"])
    outcomes: dict[str, str] = result["outcomes"]
    return outcomes


async def find_duplicates(session: Session, events: Sequence[tuple[Received, bytes]]) -> set[str]:
    """The ids of those that `store` would take for duplicates of stored events. It changes nothing."""
    if not (claims := await _claims(session, events)):
        return set()
    firsts = await _missing_fingerprints(session, events, claims)
    found = set()
    for received, _ in events:
        event, own = received.event, received.fingerprints
        holders = {key: claim for key in _keys(received) if (claim := claims.get((event.source, key)))}
        if own and event.key in holders:
            first_variant = firsts[event.id].variant if event.id in firsts else holders[event.key]["variant"]
            if first_variant != own.variant:
                del holders[event.key]
        if any(claim["event_id"] != event.id for claim in holders.values()):
            found.add(event.id)
    return found


async def _store(
    session: Session, batch: Sequence[Routed], read: Sequence[Record], firsts: Mapping[str, Fingerprints]
) -> Row:
    events, start = [], 1
    for n, (record, received, destinations, _) in enumerate(batch):
        event = received.event
        row: dict[str, Any] = {
            "n": n,
            "id": event.id,
            "source": event.source,
            "sent_key": event.key,
            "provider_id": event.provider_event_id,
            "type": event.type,
            "at": event.stored_time,
            "verified": event.verified,
            "secret": received.secret,
            "size": len(record.body),
            "log_offset": record.offset,
            "destinations": destinations,
            "start": start,
            "envelope_size": len(record.envelope or b""),
        }
        start += row["envelope_size"] + row["size"]
        if own := received.fingerprints:
            row["variant"], row["content"] = own.variant, own.content
            if own.nonce:
                row["nonce"] = ids.KEY_SEPARATOR + own.nonce
        if first := firsts.get(event.id):
            row["first_variant"], row["first_content"] = first.variant, first.content
        events.append(row)
    parameters = {
        "events": as_json(events),
        "separator": ids.KEY_SEPARATOR,
        # One value, because psycopg builds arrays in Python.
        "records": b"".join(part for item in batch for part in (item.record.envelope or b"", item.record.body)),
        **positions.to_note((batch[0].record.topic, batch[0].record.partition), positions.runs(read)),
    }
    if ordered := [delivery for item in batch for delivery in item.ordered]:
        parameters |= order_keys.to_enqueue(ordered)
    return (await session.rows(_STORE + _ENQUEUE * bool(ordered) + _OUTCOMES, parameters, prepare=True))[0]


async def _change_keys(session: Session, events: Sequence[Received], keys: Mapping[str, str]) -> None:
    """Replays are made from the stored envelope, so it gets the new key too. It is safe to repeat."""
    changed = [replace(received, event=replace(received.event, key=keys[received.event.id])) for received in events]
    parameters = {"ids": [received.event.id for received in changed], "envelopes": list(map(records.encode, changed))}
    await session.execute(_SET_ENVELOPES, parameters)
    for received in events:
        received.event.key = keys[received.event.id]


def _keys(received: Received) -> list[str]:
    """What an event could claim: its key, its key with its variant, and its nonce."""
    key, own = received.event.key, received.fingerprints
    if own is None:
        return [] if key == received.event.id else [key]
    return [key, key + ids.KEY_SEPARATOR + own.variant, *([ids.KEY_SEPARATOR + own.nonce] if own.nonce else [])]


async def _claims(session: Session, events: Sequence[tuple[Received, bytes]]) -> dict[tuple[str, str], Row]:
    """The claims that these events could meet. A variant has one only if another holds its key, which is rare."""

    async def find(asked: list[tuple[str, str]]) -> dict[tuple[str, str], Row]:
        rows = await session.rows(_CLAIMS, {"asked": as_json(asked)}, prepare=True) if asked else []
        return {(row["source"], row["key"]): row for row in rows}

    keys = [(received, _keys(received)) for received, _ in events]
    found = await find([(it.event.source, key) for it, own in keys for key in own[::2]])
    variants = [
        (it.event.source, own[1])
        for it, own in keys
        if it.fingerprints
        and (held := found.get((it.event.source, own[0])))
        and held["variant"] != it.fingerprints.variant
    ]
    return found | await find(variants)


async def _missing_fingerprints(
    session: Session, events: Sequence[tuple[Received, bytes]], claims: Mapping[tuple[str, str], Row]
) -> dict[str, Fingerprints]:
    """Work out the fingerprints of events that were stored without them and that hold these events' keys.

    The result is by the id of the later event, since that event stands in where nothing of the first is kept.
    """
    found = {}
    for received, body in events:
        event, own = received.event, received.fingerprints
        claim = claims.get((event.source, event.key))
        if own is None or claim is None or claim["content"] is not None:
            continue
        first = await session.one(_STORED_EVENT, {"id": claim["event_id"]})
        if first is None or claim["event_id"].endswith(ids.FETCHED):
            found[event.id] = own
        elif first["body"] is None:
            same_type, same_size = first["type"] == event.type, first["size"] == len(body)
            found[event.id] = providers.fingerprints_of_deleted(own, same_type, same_size)
        else:
            headers = records.read_received(first["envelope"]).event.headers
            request = providers.Request("POST", "", headers, first["body"])
            found[event.id] = providers.fingerprints_of_stored(own, first["type"], request)
    return found


async def unsent(session: Session, batch: Sequence[Routed]) -> dict[str, list[str]]:
    """For records that are being read again: the destinations whose recorded delivery has had no attempt."""
    parameters = {"ids": [item.received.event.id for item in batch], "offsets": [item.record.offset for item in batch]}
    found: dict[str, list[str]] = {}
    for row in await session.rows(_UNSENT, parameters):
        found.setdefault(row["event_id"], []).append(row["destination"])
    return found
