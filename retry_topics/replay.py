"""Sending the replays that wait in the outbox: from the stored event or, if that is gone, from its dead letter."""

import contextlib

import structlog
from msgspec.structs import replace

from audit.database import Database, Row, Session
from audit.ordering import release
from audit.queries import bodies
from audit.store import order_keys, outbox
from backbone.config import Destination
from backbone.config.expressions import Subject, without_blocking
from backbone.config.ordering import order_of
from backbone.model import records
from backbone.model.errors import Unavailable
from backbone.model.records import Event, Order, Pairs, Unreadable
from backbone.runtime.connections import Connections

log = structlog.get_logger()

_MAX_BYTES = 16 * 2**20
_MAX_SKIP = 100
"""Skipping this many records is cheaper than a new fetch."""

Original = tuple[Event, Pairs | None, bytes]


async def send(
    connections: Connections, database: Database, destination: str, limit: int, job: str | None = None
) -> list[str]:
    """Put a destination's oldest replays on its topic, or in their keys' queues, and return their ids.

    The destination stays locked until Kafka has them, so a second sender neither repeats nor overtakes them, and a
    crash loses none.
    """
    config = connections.config
    settings = config.destinations[destination]
    ordered = settings.order_by is not None
    async with database.transaction() as session:
        await release.lock(session, destination, connections.topics.events)
        rows = _up_to_max_bytes(await outbox.take(session, destination, limit, job, ordered=ordered))
        # A delivery that is not pending was already sent, by a process that crashed before it updated the outbox.
        unsent = [row for row in rows if row["status"] == "pending"]
        wanted = {row["event_id"] for row in unsent}
        # Retries are jittered, so a round's letters lie all over their topic, while its stored bodies lie together.
        originals = await _from_stored(session, list(wanted))
        # A key may come from any header of the request, and only the stored event has them all.
        if not ordered and (gone := wanted - originals.keys()):
            originals |= await from_dead_letters(connections, await outbox.letters(session, destination, gone))

        sends, waiting, lost = [], [], set()
        for row in unsent:
            if (original := originals.get(row["event_id"])) is None:
                log.error("cannot replay: the body is no longer kept", delivery=row["delivery_id"])
                lost.add(row["delivery_id"])
                continue
            event, headers, body = original
            delivery = outbox.as_delivery(row, event, headers, settings)
            delivery.order = await _order(settings, original, row["awaited_key"]) if ordered else None
            if delivery.order_key:
                waiting.append(delivery)
            else:
                sends.append(connections.publisher.to_destination(delivery, body))
        for send in sends:
            if error := await send:
                raise Unavailable(f"Kafka did not store a replay to {destination}: {error}")
        taken = [row["delivery_id"] for row in rows if row["delivery_id"] not in lost]
        await order_keys.enqueue(session, waiting)
        await outbox.mark_sent(session, list(set(taken) - {delivery.id for delivery in waiting}))
        await outbox.abandon(session, list(lost))
    if keys := {delivery.order_key for delivery in waiting if delivery.order_key}:
        await release.release(database, connections.publisher, config, destination, keys)
    return taken


async def _order(settings: Destination, original: Original, awaited_key: str | None) -> Order | None:
    """If `order_by` has changed, an event keeps its old key for as long as others wait under that."""
    event, headers, body = original
    order = await without_blocking(event, body, lambda: order_of(settings, Subject(event, headers or [], body)))
    return replace(order or Order(), key=awaited_key) if awaited_key else order


async def _from_stored(session: Session, event_ids: list[str]) -> dict[str, Original]:
    found: dict[str, Original] = {}
    for event_id, stored in (await bodies.by_event(session, event_ids)).items():
        with contextlib.suppress(Unreadable):
            received = records.read_received(stored["envelope"])
            found[event_id] = received.event, received.request.headers, stored["body"]
    return found


def _up_to_max_bytes(rows: list[Row]) -> list[Row]:
    total = 0
    for count, row in enumerate(rows, 1):
        if (total := total + row["size"]) >= _MAX_BYTES:
            return rows[:count]
    return rows


async def from_dead_letters(connections: Connections, rows: list[Row]) -> dict[str, Original]:
    """By event id. A letter is left out if its record is deleted, or its offset now holds another delivery."""
    found: dict[str, Original] = {}
    if not rows:
        return found
    topic = connections.topics.dead_letter
    existing = (await connections.admin.cluster()).partitions([topic])
    async with connections.new_reader() as reader:
        for partition in existing:
            low, high = await reader.bounds(partition)
            here = (row for row in rows if row["log_partition"] == partition[1] and low <= row["log_offset"] < high)
            wanted = {(row["log_offset"], row["letter_id"]) for row in here}
            offsets = {offset for offset, _ in wanted}
            for run in _runs(sorted(offsets)):
                async for record in reader.scan(partition, run.start, run.stop):
                    if record.offset in offsets:
                        with contextlib.suppress(Unreadable):
                            delivery = records.read_dead_letter(record.envelope).delivery
                            if (record.offset, delivery.id) in wanted:
                                found[delivery.event.id] = delivery.event, delivery.request_headers, record.body
    return found


def _runs(offsets: list[int]) -> list[range]:
    """The stretches of a partition to read for these ascending offsets."""
    runs: list[range] = []
    for offset in offsets:
        start = runs.pop().start if runs and offset - runs[-1].stop < _MAX_SKIP else offset
        runs.append(range(start, offset + 1))
    return runs
