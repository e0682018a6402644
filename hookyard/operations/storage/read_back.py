"""Reading into PostgreSQL the records that it lacks and Kafka still has. Nothing is sent."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from audit.erasure import scrub
from audit.erasure import store as erasures
from audit.ledger import inspection, rebuild, snapshot
from audit.store import claims, order_keys, positions, results
from audit.store.batches import write_batch
from audit.store.claims import Routed
from audit.store.positions import Gap
from backbone.kafka.client import Record
from backbone.kafka.feed import MAX_UNCOMMITTED
from backbone.model import records
from backbone.model.errors import Unavailable
from backbone.model.records import Received
from fanout.routing import Router
from hookyard.operations.operator import Operator

Write = Callable[[Sequence[tuple[Record, Any]]], Awaitable[None]]
Progress = Callable[[str], None]


async def missing(operator: Operator) -> list[Gap]:
    """The records that the stages have finished and the database lacks."""
    if await positions.observe(operator.connections, operator.database):
        await asyncio.sleep(MAX_UNCOMMITTED)  # What the stages have just written must be committed to be counted.
    return await (await snapshot.take(operator.connections)).gaps(operator.database)


async def read_back(operator: Operator, gaps: Sequence[Gap], progress: Progress = lambda _: None) -> int:
    """Safe beside running stages, and to do twice. Return how many dead letters it had to open again."""
    connections, database = operator.connections, operator.database
    for gap in sorted(gaps, key=lambda gap: gap.partition[0] != connections.topics.events):
        await _store(operator, gap, progress)
    progress("Working out the status of each delivery")
    await rebuild.settle(database)
    async for found in (await snapshot.take(connections)).unfinished():
        in_kafka = [name for kind, name in found if kind != "event"]
        await rebuild.adopt(database, in_kafka)
        await order_keys.mark_released(database, in_kafka)
    await rebuild.settle(database)
    await order_keys.settle(database)
    for erasure in await erasures.confirmed(database, only_open=True):  # End the deliveries that were adopted.
        await scrub.again(database, erasure.id)
    async with inspection.inspect(connections, database, progress=progress) as seen:
        reopened = await rebuild.restore_letters(seen.session)
    async with database.transaction() as session:  # Last, so that the gaps are still there after an interruption.
        for gap in gaps:
            await positions.note(session, gap.partition, [gap.offsets])
    return reopened


async def _store(operator: Operator, gap: Gap, progress: Progress) -> None:
    connections, database, topics = operator.connections, operator.database, operator.connections.topics
    kinds: dict[str, tuple[records.Reader[Any], Write]] = {
        topics.events: (records.read_received, partial(_store_events, operator, Router(operator.config))),
        topics.attempts: (records.read_attempt, partial(results.store_attempts, database)),
        topics.dead_letter: (records.read_dead_letter, partial(results.store_dead_letters, database)),
        topics.requests: (
            records.read_request,
            partial(results.store_requests, database, by_source=operator.config.providers),
        ),
    }
    start = gap.offsets.start
    async with connections.new_reader() as reader:
        while batch := await reader.read(gap.partition, start, gap.offsets.stop, limit=1000):
            start = batch[-1].offset + 1
            progress(f"Reading {gap.partition[0]}: {start - gap.offsets.start:,} of {len(gap.offsets):,} records")
            for record, problem in (await write_batch(batch, *kinds[gap.partition[0]])).items():
                if refusal := await connections.publisher.set_aside(record, problem):
                    raise Unavailable(f"Kafka did not store a record that was set aside: {refusal}")


async def _store_events(operator: Operator, router: Router, batch: Sequence[tuple[Record, Received]]) -> None:
    routed: dict[str, Routed] = {}
    for record, received in batch:
        routed.setdefault(received.event.id, Routed.of(record, received, router.deliveries(received, record.body)))
    await claims.store(operator.database, list(routed.values()))
