"""Verifying stored rejected requests again with today's secrets, and delivering those that pass."""

import asyncio
import time
from collections.abc import Callable

from msgspec import Struct

import providers
from audit.database import Row
from audit.queries import bodies, candidates
from audit.queries.history import HistoryFilter
from audit.store import claims
from backbone.kafka.producer import PendingSend
from backbone.model import ids
from backbone.model.errors import Unavailable
from backbone.model.records import Received
from hookyard.operations.events.history import read_stored
from hookyard.operations.operator import Operator, described
from hookyard.operations.wording import utc
from ingress.verifier import Verifier

_PAGE = 1000


class Unrecoverable(Struct):
    id: str
    why: str


class Recovered(Struct, kw_only=True):
    dry_run: bool
    recovered: int = 0
    """Requests that pass now."""
    events: int = 0
    """The new events in those requests."""
    duplicates: int = 0
    """The events in those requests that had already arrived. They are not delivered again."""
    still_rejected: int = 0
    unrecoverable: list[Unrecoverable] = []
    only_counted: int = 0
    """Rejected requests that were never stored, because the source's `rejected_budget` was used up."""

    def summary(self) -> str:
        verb = "Would recover" if self.dry_run else "Recovered"
        requests, events = _count(self.recovered, "request"), _count(self.events, "event")
        if not self.duplicates:
            return f"{verb} {requests} ({events})."
        return f"{verb} {events} from {requests}. Not delivered again: {_count(self.duplicates, 'duplicate')}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


async def recover(
    operator: Operator,
    source: str,
    since: float | None = None,
    until: float | None = None,
    *,
    dry_run: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> Recovered:
    """A recovered event's id follows from its request's, so doing this twice sends once."""
    operator.config.require_source(source)
    database, connections = operator.database, operator.connections
    verifier = Verifier(operator.config, source, patient=True)
    wanted = HistoryFilter(source=source, since=since, until=until)
    result = Recovered(dry_run=dry_run, only_counted=await candidates.only_counted(database, source, since, until))
    after, before = "", ids.first_id_at(time.time() + 0.001)
    seen = set[int]()  # Hashes of what this run has counted: fan-out may not have claimed it yet.
    while rows := await candidates.unrecovered(database, wanted, after, before, _PAGE):
        after, sends = rows[-1]["id"], list[PendingSend]()
        async for row, stored in bodies.with_bodies(database, rows):
            events = await _verify_again(verifier, row, stored, operator.config.ingress.max_body, result)
            known = await claims.find_duplicates(database, events)
            for received, _ in events:
                if _is_first(received, seen) and received.event.id not in known:
                    result.events += 1
                else:
                    result.duplicates += 1
            for received, body in () if dry_run else events:
                sends.append(connections.publisher.to_events(received, body))
                if connections.producer.is_full:
                    await sends[-1]
        if problem := next(filter(None, await asyncio.gather(*sends)), None):
            raise Unavailable(f"Kafka did not store a recovered event: {problem}. It is safe to run this again.")
        progress(f"Verified again up to {utc(rows[-1]['received_at'])}: {result.recovered:,} pass now")
    if result.recovered and not dry_run:
        await operator.record("recover", described(wanted), result.recovered, database)
    return result


def _is_first(received: Received, seen: set[int]) -> bool:
    """Whether neither the event nor its nonce is in `seen`. Both are added."""
    nonce = received.fingerprints and received.fingerprints.nonce
    marks = {hash(mark) for mark in (received.identity, nonce) if mark}
    is_first = seen.isdisjoint(marks)
    seen |= marks
    return is_first


async def _verify_again(
    verifier: Verifier, row: Row, stored: Row | None, max_body: int, result: Recovered
) -> list[tuple[Received, bytes]]:
    if stored is None or len(stored["body"]) < row["size"]:
        why = "its body was cut by the source's rejected_budget" if stored else "its body is no longer kept"
        result.unrecoverable.append(Unrecoverable(row["id"], why))
        return []
    if row["size"] > max_body:
        result.unrecoverable.append(Unrecoverable(row["id"], "its body is larger than ingress.max_body is now"))
        return []
    request, body, at = read_stored(stored["envelope"]).request, stored["body"], row["received_at"].timestamp()
    intake, verdict = verifier.intake, await verifier.verify(request, body, at)
    masked = intake.provider.masked_credential(intake.as_signed(request, body))
    if isinstance(verdict, providers.Accepted) and not masked:
        result.recovered += 1
        return intake.events(row["id"], request, verdict, at, recovered=True)
    if isinstance(verdict, providers.TooLarge):
        result.unrecoverable.append(Unrecoverable(row["id"], verdict.problem))
    elif masked:
        result.unrecoverable.append(Unrecoverable(row["id"], "its token or password was masked before it was stored"))
    elif isinstance(verdict, providers.Rejected) and verdict.needs_key:
        result.unrecoverable.append(
            Unrecoverable(row["id"], "the provider's key could not be fetched; try again later")
        )
    elif isinstance(verdict, providers.Rejected):
        result.still_rejected += 1
    return []
