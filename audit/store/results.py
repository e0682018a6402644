"""The audit writer's statements. Writing a record twice changes nothing."""

from collections.abc import Sequence

from audit.database import Session, as_json
from audit.database.fragments import SPENT_ATTEMPT, erasure_of, of_event, status_after
from audit.store import delivered_letters, rejected_ids, set_aside
from audit.store.rejected_ids import Providers
from backbone.kafka.client import Record
from backbone.model import ids
from backbone.model.records import Action, Attempt, DeadLetter, OtherRequest, Refusals, SetAside

_ADD_TO_TALLY = """
on conflict (minute, kind, name, label) do update set count = tallies.count + excluded.count,
    total = tallies.total + excluded.total, last_at = greatest(tallies.last_at, excluded.last_at)
"""


def _is_erased(delivery_id: str) -> str:
    event_id = f"split_part({delivery_id}, '.', 1)"
    return f"coalesce({erasure_of(delivery_id)}, {erasure_of(event_id)}) is not null"


_IS_ERASED = _is_erased("delivery_id")

# The attempts are an object by delivery id, so there is no join to plan badly.
_FIRST_SUCCESSES = f"""
with stored as (
    update deliveries d set status = 'delivered', attempts = 1,
        (first_attempt, attempted_at, first_duration, first_status, first_response) = (
            select it ->> 0, to_timestamp((it -> 1)::float8), (it -> 2)::real, (it ->> 3)::smallint,
                case when it ->> 4 <> '' and not {_is_erased("d.id")} then decode(it ->> 4, 'base64') end
            from (select %(attempts)s::jsonb -> d.id offset 0) as found(it))
    where id = any(%(ids)b) and coalesce(status = 'pending' and attempted_at is null, false)
        and (select true from other_attempts where delivery_id = d.id limit 1) is null
    returning first_attempt, destination, attempted_at, first_duration
), tallied as (
    insert into tallies
    select date_trunc('minute', attempted_at), 'destination', destination, 'delivered', count(*), sum(first_duration),
        max(attempted_at)
    from stored group by 1, 3 order by 1, 3
    {_ADD_TO_TALLY}
)
select json_agg(first_attempt) from stored
"""

_ATTEMPTS = f"""
with batch as (
    select distinct on (id) *,
        case when error is not null and {_IS_ERASED} then error_kind(error) else error end as kept
    from rows from (
        json_to_recordset(%(attempts)s::json) as (id text, delivery_id text, destination text, number int, at float8,
            duration real, outcome text, status smallint, error text, next_at float8),
        json_array_elements_text(%(responses)s::json)
    ) as b(id, delivery_id, destination, number, at, duration, outcome, status, error, next_at, response)
), stored as (
    insert into other_attempts
    select delivery_id, id, to_timestamp(at), duration, number, status, outcome, kept,
        case when response is not null and not {_IS_ERASED} then decode(response, 'base64') end
    from batch where id is distinct from (select first_attempt from deliveries d where d.id = delivery_id)
    on conflict do nothing
    returning id
), new as (
    select * from batch where (id in (select id from stored)) is true
), tallied as (
    insert into tallies
    select to_timestamp(floor(at / 60) * 60), 'destination', destination, outcome, count(*), sum(duration),
        to_timestamp(max(at))
    from new group by 1, 3, 4 order by 1, 3, 4
    {_ADD_TO_TALLY}
), summary as (
    select delivery_id, array_agg(outcome) as outcomes, to_timestamp(max(at)) as at,
        count(*) filter (where {SPENT_ATTEMPT}) as spent,
        to_timestamp(max(next_at)) as next_at, (array_agg(kept order by at desc))[1] as error
    from new group by 1
)
update deliveries d set
    attempts = d.attempts + n.spent,
    attempted_at = greatest(d.attempted_at, n.at),
    last_error = case when d.status = 'delivered' or n.at < d.attempted_at then d.last_error else n.error end,
    next_at = case
        when d.status in ('pending', 'retrying') and not outcomes && '{{delivered,dead,filtered}}'
        then greatest(d.next_at, n.next_at) end,
    status = {status_after("outcomes", "d.status")}
from summary n
where d.id = n.delivery_id
"""

# Only a delivery that could not be prepared is marked dead here. For any other, its last attempt does that.
_DEAD_LETTERS = f"""
with stored as (
    insert into dead_letters
    select delivery_id, event_id, destination, source, kept_id, type, destination || ':' || coalesce(kept_id, event_id),
        reason, refilter, jsonb_array_length(failures), to_timestamp(coalesce((failures -> 0 -> 'at')::float8, at)),
        to_timestamp(at), case when emptied then error_kind(error) else error end,
        case when emptied then failure_kinds(failures) else failures end,
        case when emptied then '' else decode(response, 'base64') end,
        log_partition, case when ended then -1 else log_offset end,
        coalesce(replayed.resolution, case when ended then 'erased' end),
        case when ended or replayed.resolution is not null then now() end
    from json_to_recordset(%(letters)s::json) as l(delivery_id text, event_id text, destination text, source text,
        provider_id text, type text, reason text, refilter boolean, failures jsonb, at float8, error text,
        response text, log_partition int, log_offset bigint, replay int)
    cross join lateral (select {_IS_ERASED} as emptied, {erasure_of("l.event_id")} is not null as ended offset 0) as x
    cross join lateral (
        select case when ended then (select provider_event_id from events where id = l.event_id) else provider_id end
    ) as event(kept_id)
    left join lateral (
        -- A replay that was sent before this letter was written has already taken its place.
        select 'replayed' as resolution from deliveries r
        where {of_event("r.id", "l.event_id")} and r.destination = l.destination and r.replay > l.replay
            and r.status not in ('discarded', 'filtered') and not exists (select from outbox where delivery_id = r.id)
        limit 1
    ) as replayed on true
    order by delivery_id
    on conflict do nothing
    returning delivery_id, reason, last_error
)
update deliveries d set status = 'dead', next_at = null, last_error = s.last_error
from stored s
where d.id = s.delivery_id and s.reason = 'unprepared' and (d.status in ('pending', 'retrying')) is true
"""

_REQUESTS = f"""
with batch as (
    select distinct on (id) * from json_to_recordset(%(requests)s::json) as b(id text, source text, at float8,
        outcome text, verified boolean, size int, reason text, secret text, cost bigint, log_offset bigint,
        unverified_ids text[])
), stored as (
    insert into events (id, received_at, log_offset, size, verified, source, outcome, reason, secret, unverified_ids)
    select id, to_timestamp(at), log_offset, size, verified, source, outcome, reason, secret,
        case when {erasure_of("batch.id")} is null then unverified_ids
            else array(select one from unnest(unverified_ids) as one where one = stored_key(source, one)) end
    from batch
    on conflict do nothing
    returning id
), kept as (
    insert into bodies select * from unnest(%(ids)b::text[], %(envelopes)b::bytea[], %(bodies)b::bytea[]) as b(id)
    where {erasure_of("b.id")} is null
    on conflict do nothing
)
insert into tallies
select to_timestamp(floor(at / 60) * 60), 'source', source, outcome, count(*), sum(cost), to_timestamp(max(at))
from batch where (id in (select id from stored)) is true group by 1, 3, 4 order by 1, 3, 4
{_ADD_TO_TALLY}
"""

_REFUSALS = """
insert into refusals (minute, instance, source, answer, count, first_at, last_at)
select to_timestamp(minute), instance, source, answer, max(count),
    to_timestamp(min(first_at)), to_timestamp(max(last_at))
from json_to_recordset(%(refusals)s::json)
    as r(minute float8, instance text, source text, answer smallint, count bigint, first_at float8, last_at float8)
group by 1, 2, 3, 4 order by 1, 2, 3, 4
on conflict (minute, instance, source, answer) do update
set count = excluded.count, last_at = excluded.last_at,
    first_at = least(excluded.first_at, case when refusals.count > refusals.counted then refusals.first_at end)
where excluded.count > refusals.count
"""

_SET_ASIDE = """
insert into set_aside
values (%(topic)s, %(partition)s, %(offset)s, to_timestamp(%(at)s), %(problem)s, %(envelope)b, %(body)b)
on conflict do nothing
"""

_ACTIONS = """
insert into actions
select id, to_timestamp(at), actor, action, subject, count
from json_to_recordset(%(actions)s::json) as a(id text, at float8, actor text, action text, subject text, count bigint)
on conflict do nothing
"""


async def store_attempts(session: Session, batch: Sequence[tuple[Record, Attempt]]) -> None:
    """A success at the first attempt goes into its delivery's row, and any other attempt into a row of its own."""
    firsts = {
        it.delivery_id: (it.id, ids.as_in_id(it.at), it.duration, it.status, record.body)
        for record, it in batch
        if (it.outcome, it.number, it.error) == ("delivered", 1, None) and it.id.startswith(ids.first_id_at(it.at))
    }
    stored = firsts and await session.value(_FIRST_SUCCESSES, {"ids": list(firsts), "attempts": as_json(firsts)})
    done = set(stored or ())
    if others := [(record, attempt) for record, attempt in batch if attempt.id not in done]:
        attempts, responses = [attempt for _, attempt in others], [record.body or None for record, _ in others]
        await session.execute(_ATTEMPTS, {"attempts": as_json(attempts), "responses": as_json(responses)})
    await delivered_letters.after_successes(session, [it.delivery_id for _, it in batch if it.outcome == "delivered"])


async def store_dead_letters(session: Session, batch: Sequence[tuple[Record, DeadLetter]]) -> None:
    letters = [
        {
            "delivery_id": (delivery := letter.delivery).id,
            "event_id": delivery.event.id,
            "destination": delivery.destination,
            "source": delivery.event.source,
            "provider_id": delivery.event.provider_event_id,
            "type": delivery.event.type,
            "reason": letter.reason,
            "refilter": delivery.refilter,
            "replay": delivery.replay,
            "failures": delivery.failures,
            "at": letter.at,
            "error": letter.error,
            "response": letter.response,
            "log_partition": record.partition,
            "log_offset": record.offset if letter.has_body else -1,
        }
        for record, letter in batch
    ]
    await session.execute(_DEAD_LETTERS, {"letters": as_json(letters)})
    await delivered_letters.after_letters(session, [letter.delivery.id for _, letter in batch])


async def store_requests(
    session: Session,
    batch: Sequence[tuple[Record, OtherRequest | Refusals | SetAside | Action]],
    by_source: Providers | None = None,
) -> None:
    """`by_source` has each source's provider, which reads the ids in a rejected request."""
    if requests := [(record, item) for record, item in batch if isinstance(item, OtherRequest)]:
        await _store_other_requests(session, requests, by_source or {})
    if refusals := [item for _, item in batch if isinstance(item, Refusals)]:
        await session.execute(_REFUSALS, {"refusals": as_json(refusals)})
    if actions := [item for _, item in batch if isinstance(item, Action)]:
        await store_actions(session, actions)
    for record, item in batch:
        if isinstance(item, SetAside):
            await store_set_aside(session, item, record.body)


async def store_set_aside(session: Session, note: SetAside, body: bytes) -> None:
    where = {"topic": note.topic, "partition": note.partition, "offset": note.offset, "at": note.at}
    what = {"problem": note.problem, "envelope": note.envelope.encode("latin-1", "replace"), "body": body}
    async with session.transaction() as transaction:
        await transaction.execute(_SET_ASIDE, where | what)
        await set_aside.empty_erased(transaction, note.at)


async def store_actions(session: Session, actions: Sequence[Action]) -> None:
    await session.execute(_ACTIONS, {"actions": as_json(actions)})


async def _store_other_requests(
    session: Session, batch: Sequence[tuple[Record, OtherRequest]], by_source: Providers
) -> None:
    unverified_ids = await rejected_ids.read(by_source, [(request, record.body) for record, request in batch])
    requests = [
        {
            "id": request.id,
            "source": request.source,
            "at": request.stored_time,
            "outcome": request.outcome,
            "verified": request.verified,
            "size": request.size,
            "reason": request.reason,
            "secret": request.secret,
            "cost": request.cost,
            "unverified_ids": unverified_ids.get(request.id),
            "log_offset": record.offset,
        }
        for record, request in batch
    ]
    parameters = {
        "requests": as_json(requests),
        "ids": [request.id for _, request in batch],
        "envelopes": [record.envelope for record, _ in batch],
        "bodies": [record.body for record, _ in batch],
    }
    await session.execute(_REQUESTS, parameters)
