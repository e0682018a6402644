"""The ingress stage: listens, and on a stop hands its port over without refusing a request."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from functools import partial

from audit.database import Database
from audit.queries import for_ingress
from backbone.kafka.producer import Producer
from backbone.model.errors import UserError
from backbone.runtime.descriptors import connection_limit
from backbone.runtime.process import Runtime
from backbone.runtime.waiting import next_tick, wait_for_event
from backbone.spool.state import spool_folder
from backbone.topics.publisher import Publisher
from ingress import kafka_store
from ingress.budget import RejectedBudget
from ingress.duplicates import Duplicates
from ingress.handler import Handler
from ingress.refusals import RefusalCounts
from ingress.server import Server
from ingress.storage import Storage
from ingress.unknown_sources import UnknownSources

_WAIT_FOR_KAFKA = 5.0
"""Before the port opens. Without Kafka, this process would refuse requests that another one could take."""
_WAIT_WITH_SPOOL = 1.0
_LINGER = 0.005
"""Between batches. Every later stage pays for each batch, so a few hundred tiny ones a second would fill two cores."""


async def run(runtime: Runtime) -> None:
    budget, duplicates = RejectedBudget(), Duplicates()
    refusals = RefusalCounts(runtime.instance, runtime.topics.requests)
    handler, connected = Handler(runtime, duplicates, budget, refusals), asyncio.Event()
    producer: Producer | None = None
    database: Database | None = None

    async def use_kafka() -> None:
        nonlocal producer
        producer = await runtime.warm_producer(linger=_LINGER, timeout=kafka_store.SEND_TIMEOUT)
        publisher = Publisher(producer, runtime.topics)
        for_large = partial(runtime.new_producer, linger=0, timeout=kafka_store.LARGE_SEND_TIMEOUT)
        handler.storage.kafka = kafka_store.Store(publisher, for_large, lambda: runtime.kafka_answers)
        connected.set()
        while True:
            await next_tick(1)
            await refusals.report(producer)

    async def use_postgres() -> None:
        nonlocal database
        await runtime.started.wait()
        database = await runtime.enter(Database(runtime.config.postgres_url(), connections=2))
        await asyncio.gather(
            duplicates.run(database),
            _sync_budget(runtime, database, budget),
            _sync_source_names(runtime, database, handler.unknown_sources),
        )

    tasks = [runtime.spawn(job) for job in (use_kafka(), use_postgres())]
    tasks.append(runtime.spawn(_use_spool(runtime, handler.storage, lambda: database)))
    await wait_for_event(connected, _WAIT_WITH_SPOOL if runtime.config.spool_limit else _WAIT_FOR_KAFKA)
    await _serve(runtime, handler, connected)
    for task in tasks:
        task.cancel()
    if producer:
        await refusals.report(producer)


async def _use_spool(runtime: Runtime, storage: Storage, database: Callable[[], Database | None]) -> None:
    """A spool that has been switched off is still drained."""
    if runtime.prefix_changed:
        await runtime.topics_made.wait()
    while not (runtime.config.spool_limit or os.access(spool_folder(runtime.config), os.F_OK)):
        await next_tick(1)
    from ingress.spool import draining, reporting, spool

    storage.spool = ours = spool.Spool(runtime)
    jobs = draining.Drain(runtime, ours, database).run(), reporting.Availability(runtime, ours).run()
    await asyncio.gather(*jobs, reporting.report_state(ours, database))


async def _serve(runtime: Runtime, handler: Handler, connected: asyncio.Event) -> None:
    listener = runtime.listen(runtime.config.ingress.listen, "ingress.listen")
    runtime.busy.add("ingress")

    async def report_ready() -> None:
        await connected.wait()
        runtime.set_ready("ingress")

    runtime.spawn(report_ready())
    server = Server(handler, connection_limit(runtime.stages))
    await server.serve(listener, runtime.stopping, lambda: runtime.config.ingress.body_timeout + 5)


async def _sync_budget(runtime: Runtime, database: Database, budget: RejectedBudget) -> None:
    """Read the whole retention period once, and from then on only the last hours."""
    synced_at = 0.0
    while True:
        now, recorded = time.time(), {}
        since = now - runtime.config.retention.rejected
        with contextlib.suppress(UserError):
            recorded = await for_ingress.budget_spent(database, max(since, (synced_at // 3600 - 1) * 3600))
            synced_at = now
        budget.merge(recorded, since)
        await next_tick(5)


async def _sync_source_names(runtime: Runtime, database: Database, unknown: UnknownSources) -> None:
    """Record each source's name in PostgreSQL, and read the names that existed before this process started."""
    recorded = None
    while True:
        unknown.add_names(runtime.config.sources)
        if recorded != unknown.existed:
            with contextlib.suppress(UserError):
                names = set(unknown.existed)
                unknown.add_history(earlier := await for_ingress.merge_source_names(database, names))
                recorded = names.union(earlier)
        await next_tick(0.5)
