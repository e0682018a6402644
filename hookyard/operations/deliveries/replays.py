"""Replays: of one event, of all that match a filter, and of dead letters.

Each records its new deliveries in one transaction, and sends the first few. The retry stage sends the rest, at the pace
at which each destination takes them.
"""

import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import chain, filterfalse

from msgspec import Struct, structs

from audit.database import Row, Session
from audit.queries import candidates
from audit.queries.bodies import with_bodies
from audit.queries.candidates import Group
from audit.queries.history import HistoryFilter
from audit.store import dead_letters, outbox
from audit.store.dead_letters import LetterFilter
from audit.store.outbox import Replay
from backbone.model import ids, records
from backbone.model.errors import UserError
from fanout.routing import Router
from hookyard.operations.deliveries import letters
from hookyard.operations.events.history import find_event
from hookyard.operations.known_names import require_known
from hookyard.operations.operator import Operator, described
from hookyard.operations.wording import utc
from retry_topics import pace, replay

_PAGE = 25_000
_BATCH = 2000
_NO_BODY = "its body is no longer kept"
_NO_DESTINATION = "its destination is no longer configured"

Progress = Callable[[str], None]
_Due = defaultdict[tuple[str, str], list[str]]
"""Event ids, by their destination and their source."""


class Replays(Struct, kw_only=True):
    job: str
    dry_run: bool
    count: int
    destinations: dict[str, int]
    skipped: dict[str, int]
    """Matches that cannot be replayed, by the reason."""
    resumed: bool = False
    """This continues an interrupted run of the same replay."""
    earlier: int = 0
    """How many of `count` the interrupted run had recorded. They are not sent twice."""


async def of_event(
    operator: Operator, name: str, to: str | None = None, *, new_key: bool = False, dry_run: bool = False
) -> Replays:
    """To `to`, whatever its types and filter; or without it, to every destination that takes the event now."""
    event = await find_event(operator, name)
    if event["outcome"] == "rejected":
        raise UserError(f"This request was rejected. To verify it again, run `hookyard recover {event['source']}`.")
    if event["outcome"] in ("handshake", "batch"):
        raise UserError(f"This is a {event['outcome']}, not an event. See `hookyard events show {event['id']}`.")
    if event["erased_at"]:
        raise UserError("This event cannot be replayed: it has been erased.")
    if event["body"] is None:
        raise UserError(f"This event cannot be replayed: {_NO_BODY} (retention.bodies or keep_bodies).")
    if to is not None:
        operator.config.require_destination(to)
        wanted = [Replay(event["id"], event["source"], to)]
    elif not (wanted := _routed(Router(operator.config), event)):
        raise UserError("No destination takes this event. Choose one with --to.")

    job = ids.new_id(time.time())
    if not dry_run:
        await operator.ensure_topics()
        async with operator.database.transaction() as session:
            await outbox.lock(session)
            count = len(await outbox.plan(session, wanted, job, new_key))
            names = ", ".join(item.destination for item in wanted)
            await operator.record(
                "replay", f"event {event['id']} to {names}" + " with a new key" * new_key, count, session
            )
    return await _send_first(operator, job, Counter(item.destination for item in wanted), Counter(), dry_run)


async def of_matches(
    operator: Operator,
    wanted: HistoryFilter,
    to: str | None = None,
    *,
    missing: bool = False,
    new_key: bool = False,
    dry_run: bool = False,
    progress: Progress = lambda _: None,
) -> Replays:
    """Call `finish_job` afterwards. Until then, asking again finishes this replay instead of making another.

    With a destination or a status in the filter, it repeats those deliveries. Otherwise events are routed by the
    current configuration. `to` narrows that to one destination; `missing` to those that never had the event.
    """
    if to is not None:
        operator.config.require_destination(to)
    await require_known(operator, wanted.source, wanted.destination)
    options = {"to": to, "missing": missing or None, "new_key": new_key or None}
    # The job's id leaves the period out, because "--since 2h" is a different time on each run.
    description = described(structs.replace(wanted, since=None, until=None), **options)
    job = hashlib.sha256(description.encode(errors="backslashreplace")).hexdigest()[:24]
    planned, skipped, earlier = Counter[str](), Counter[str](), 0
    if not dry_run:
        await operator.ensure_topics()
    async with operator.database.transaction() as session:
        if not dry_run:
            await outbox.lock(session)
        # With these statuses, what an interrupted run has replayed no longer matches, so nothing needs skipping.
        started_at = None if wanted.status in ("dead", "discarded") else await outbox.interrupted(session, job)
        async for page in _matches(operator, session, wanted, to, missing, skipped, progress):
            planned.update([item.destination for item in page])
            if started_at and (done := await outbox.replayed_since(session, page, started_at)):
                page = [item for item in page if (item.event_id, item.destination) not in done]
                earlier += len(done)
            if page and not dry_run:
                await outbox.plan(session, page, job, new_key)
        if planned.total() > earlier and not dry_run:
            await outbox.begin_job(session, job, planned)
            await operator.record(
                "replay", f"events: {described(wanted, **options)}", planned.total() - earlier, session
            )
    replays = await _send_first(operator, job, planned, skipped, dry_run)
    return structs.replace(replays, resumed=earlier > 0, earlier=earlier)


async def of_letters(
    operator: Operator,
    wanted: LetterFilter,
    *,
    new_key: bool = False,
    dry_run: bool = False,
    progress: Progress = lambda _: None,
) -> Replays:
    await require_known(operator, wanted.source, wanted.destination)
    job, configured = ids.new_id(time.time()), list(operator.config.destinations)
    planned, skipped = Counter[str](), Counter[str]()
    if not dry_run:
        await operator.ensure_topics()
    async with operator.database.transaction() as session:
        if not dry_run:
            await outbox.lock(session)
        counts, on_topic = await letters.with_body_kept(
            operator, partial(dead_letters.count_by_destination, session, wanted)
        )
        for row in counts:
            if row["destination"] not in configured:
                skipped[_NO_DESTINATION] += row["count"]
            elif row["body_kept"]:
                planned[row["destination"]] += row["count"]
            else:
                skipped[_NO_BODY] += row["count"]
        if planned and not dry_run:
            count = await dead_letters.plan_replays(
                session,
                wanted,
                job,
                destinations=configured,
                on_topic=on_topic,
                new_key=new_key,
                progress=lambda done: progress(f"Queued {done:,} of {planned.total():,} replays"),
            )
            await operator.record(
                "replay", f"dead letters: {described(wanted, new_key=new_key or None)}", count, session
            )
            planned = Counter(await outbox.left_of(session, job))
    return await _send_first(operator, job, planned, skipped, dry_run)


async def left(operator: Operator, job: str) -> dict[str, int]:
    """How many of a replay's deliveries are not yet on their topic, by destination."""
    return await outbox.left_of(operator.database, job)


async def finish_job(operator: Operator, job: str) -> None:
    """From now on, the same bulk replay is a new one and does not resume this one."""
    await outbox.end_job(operator.database, job)


async def _send_first(
    operator: Operator, job: str, planned: Counter[str], skipped: Counter[str], dry_run: bool
) -> Replays:
    for name in () if dry_run else planned:
        if destination := operator.config.destinations.get(name):
            await replay.send(operator.connections, operator.database, name, pace.first_round(destination), job)
    return Replays(job=job, dry_run=dry_run, count=planned.total(), destinations=dict(planned), skipped=dict(skipped))


def _routed(router: Router, stored: Row) -> list[Replay]:
    received = records.read_received(stored["envelope"])
    deliveries = router.deliveries(received, stored["body"])
    return [Replay(received.event.id, received.event.source, name, d.refilter) for name, d in deliveries.items()]


async def _matches(
    operator: Operator,
    session: Session,
    wanted: HistoryFilter,
    to: str | None,
    missing: bool,
    skipped: Counter[str],
    progress: Progress,
) -> AsyncIterator[list[Replay]]:
    destinations, router = operator.config.destinations, Router(operator.config)
    by_delivery = wanted.destination is not None or wanted.status is not None
    after, before, seen = "", ids.first_id_at(time.time() + 0.001), 0
    while groups := await candidates.replayable(session, wanted, after, before, _PAGE):
        after, due = max(max(group.ids) for group in groups), _Due(list)
        for group in groups:
            seen += len(group.ids)
            for name in _destinations_of(group, router, to):
                due[name, group.source] += group.ids
        if missing and due:
            had = await candidates.sent_to(session, _events(due), list({name for name, _ in due}))
            due = _without(due, had)
        for name, source in [key for key in due if key[0] not in destinations]:
            skipped[_NO_DESTINATION] += len(due.pop((name, source)))
        if due and (gone := await candidates.without_body(session, _events(due))):
            skipped[_NO_BODY] += sum(len(gone.intersection(events)) for events in due.values())
            due = _without(due, dict.fromkeys(destinations, gone))
        to_filter = defaultdict[str, list[str]](list)
        for (name, source), events in due.items():
            has_filter = bool(destinations[name].filter)
            if has_filter and not by_delivery:
                for event in events:
                    to_filter[event].append(name)
            else:
                # The filter runs again, or a replay would send what it had excluded or failed on.
                for batch in _batches(events):
                    yield [Replay(event, source, name, has_filter and not to) for event in batch]
        for batch in _batches(sorted(to_filter)):
            yield [
                item
                async for row, stored in with_bodies(session, await candidates.sizes(session, batch))
                for item in (_routed(router, stored) if stored else ())
                if item.destination in to_filter[row["id"]]
            ]
        progress(f"Looked at {seen:,} events, up to {utc(datetime.fromtimestamp(ids.time_of(after), UTC))}")


def _destinations_of(group: Group, router: Router, to: str | None) -> list[str]:
    if group.chosen is not None:
        return [to] if to and group.chosen else group.chosen
    return [name for name in router.by_type(group.source, group.type, group.verified) if to in (None, name)]


def _events(due: _Due) -> list[str]:
    return list(chain.from_iterable(due.values()))


def _without(due: _Due, by_destination: Mapping[str, set[str]]) -> _Due:
    kept = _Due(list)
    for (name, source), events in due.items():
        if left := list(filterfalse(by_destination.get(name, set()).__contains__, events)):
            kept[name, source] = left
    return kept


def _batches(events: list[str]) -> Iterator[list[str]]:
    return (events[start : start + _BATCH] for start in range(0, len(events), _BATCH))
