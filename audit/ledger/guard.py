"""Refuses a process or a command whose topics and database do not belong together.

Another topic prefix is always refused. Another Kafka under the same prefix is either a second gateway's, or this one's
after its data was lost. The two look alike, but in the first case the recorded topics are still in use.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from datetime import datetime

import structlog

from audit.database import Database
from audit.database.migrate import migrate
from audit.ledger import findings
from audit.store import identity, positions
from audit.store.identity import Identity, KafkaIdentity
from backbone.model.errors import Unavailable, UserError
from backbone.runtime import heartbeats
from backbone.runtime.connections import Connections
from backbone.runtime.process import Runtime
from backbone.runtime.waiting import retrying, wait_for_event, with_timeout
from backbone.topics import backlog

log = structlog.get_logger()

IN_USE_FOR = 10.0
"""Topics count as in use for this long after a process has said so. Each says so three times as often."""
_TIMEOUT = 2.0
_LOG_EVERY = 5.0
_HOW_TO_MOVE = "To move this gateway on purpose, see `hookyard move --help`."


class Mismatch(UserError):
    """The topics and the database are those of different gateways."""


async def require_prefix(connections: Connections, database: Database) -> Identity:
    """The part of the check that needs only PostgreSQL."""
    stored, prefix = await with_timeout(identity.read(database), _TIMEOUT, "PostgreSQL"), connections.topics.prefix
    if stored.prefixes and prefix not in stored.prefixes:
        raise Mismatch(
            f'kafka.topic_prefix is "{prefix}", but this database belongs to the gateway with the prefix '
            f'"{stored.prefixes[0]}". Change it back, or give a second gateway a database of its own. {_HOW_TO_MOVE}'
        )
    return stored


async def require(connections: Connections, database: Database) -> None:
    """The whole check. It takes some seconds only if Kafka is not the one that is recorded."""
    await require_prefix(connections, database)

    async def conflict() -> str | None:
        return _other_kafka(await identity.read(database), await kafka_identity(connections))

    try:
        await _refuse_if_it_lasts(conflict, IN_USE_FOR + 2)
    except Mismatch:
        await identity.refuse_cluster(database, (await kafka_identity(connections)).cluster_id)
        raise


async def kafka_identity(connections: Connections) -> KafkaIdentity:
    cluster, events = await connections.admin.cluster(_TIMEOUT), connections.topics.events
    topic_ids = await connections.admin.topic_ids([events] if events in cluster.topics else [])
    return KafkaIdentity(cluster.id, topic_ids.get(events))


class Guard:
    """The check for a process: once before it touches a topic, and then every few seconds."""

    def __init__(self, runtime: Runtime, database: Database, *, migrates: bool) -> None:
        self._runtime, self._database, self._migrates = runtime, database, migrates
        self._kafka: KafkaIdentity | None = None
        self._seen_at: datetime | None = None

    async def before_start(self, *, needs_postgres: bool) -> None:
        """Ingress and delivery must start while PostgreSQL is unreachable, unless there is reason for doubt."""

        async def check() -> None:
            try:
                stored = await require_prefix(self._runtime, self._database)
            except Unavailable:
                if needs_postgres:
                    raise
            else:
                # Now, for the monitor records an outage of Kafka. But ingress must not wait for a long upgrade.
                if self._migrates and not (stored.prefixes and "ingress" in self._runtime.stages):
                    await self._migrate()
                await require(self._runtime, self._database)
                await _refuse_if_it_lasts(self._other_database, heartbeats.MISSED_AFTER + 3)

        await retrying(check, "check that the database belongs to these topics")

    async def watch(self) -> None:
        runtime = self._runtime
        while True:
            try:
                await self._check_and_record()
            except Unavailable:
                runtime.database_id = None
            if runtime.topics_made.is_set():
                await asyncio.sleep(IN_USE_FOR / 3 if runtime.database_checked.is_set() else 0.2)
            else:
                await wait_for_event(runtime.topics_made, 1)

    async def _check_and_record(self) -> None:
        runtime, database = self._runtime, self._database
        try:
            stored = await require_prefix(runtime, database)
        except Mismatch:
            if runtime.topics_made.is_set() and not runtime.database_checked.is_set():
                await self._report_accepted_events()
            raise
        if self._migrates and not runtime.database_checked.is_set():
            await self._migrate()
            stored = await require_prefix(runtime, database)
        if not runtime.topics_made.is_set():
            return
        with contextlib.suppress(Unavailable):  # Through an outage of Kafka, its topics are still in use.
            events = runtime.topics.events
            found = await with_timeout(runtime.admin.topic_ids([events], missing_ok=True), _TIMEOUT, "Kafka")
            if self._kafka is None or self._kafka.events_topic_id != found.get(events):  # Else it is the same cluster.
                self._kafka = await kafka_identity(runtime)
        if self._kafka is None or self._kafka.events_topic_id is None:
            return
        if _other_kafka(stored, self._kafka):
            await require(runtime, database)
        elif stored.id and await identity.tie(database, stored, runtime.topics.prefix, self._kafka):
            if self._seen_at and not (stored.seen_at and stored.seen_at >= self._seen_at):  # A backup was restored.
                await findings.check_now(database)
            self._seen_at, runtime.database_id = stored.seen_at, stored.id
            runtime.database_checked.set()

    async def _migrate(self) -> None:
        logged_at = time.monotonic()

        def progress(doing: str) -> None:
            nonlocal logged_at
            if time.monotonic() - logged_at >= _LOG_EVERY:
                logged_at = time.monotonic()
                log.info("migrating the tables", doing=doing)

        await migrate(self._database, progress)

    async def _other_database(self) -> str | None:
        runtime = self._runtime
        if runtime.topics.heartbeats not in (await runtime.admin.cluster()).topics:
            return None
        living, ours = await heartbeats.living(runtime), (await identity.read(self._database)).id
        for other in (process.heartbeat for process in living):
            if other.database_id not in (None, ours):
                return (
                    f'The topics with the prefix "{runtime.topics.prefix}" are in use by a gateway with another '
                    f"database (process {other.pid} on {other.host}). Correct postgres.url, or give a second gateway "
                    "a kafka.topic_prefix of its own."
                )
        return None

    async def _report_accepted_events(self) -> None:
        """This process began while PostgreSQL was unreachable, and has only now learnt that its prefix is wrong."""
        for lag in await backlog.measure(self._runtime.admin, self._runtime.topics, ["fanout"]):
            await positions.note_unread(self._database, (lag.topic, lag.partition), lag.waiting)
        await findings.check_now(self._database)


def _other_kafka(stored: Identity, ours: KafkaIdentity) -> str | None:
    in_use = stored.idle_for is not None and stored.idle_for < IN_USE_FOR
    if stored.kafka in (None, ours) or not (in_use or ours.cluster_id in stored.refused_clusters):
        return None
    return (
        f"This database belongs to a gateway on another Kafka (cluster {stored.cluster_id}). Correct "
        f"kafka.bootstrap_servers, or give a second gateway a database of its own. {_HOW_TO_MOVE}"
    )


async def _refuse_if_it_lasts(conflict: Callable[[], Awaitable[str | None]], seconds: float) -> None:
    """A process that was killed a moment ago still looks alive, so a conflict counts only once it has lasted."""
    deadline = time.monotonic() + seconds
    while reason := await conflict():
        if time.monotonic() > deadline:
            raise Mismatch(reason)
        await asyncio.sleep(1)
