"""What the stages of one process share: the live configuration, Kafka, readiness, and the order to stop."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from prometheus_client import generate_latest

from backbone.config import Config, managed
from backbone.config.digest import digest
from backbone.config.live import LiveConfig
from backbone.config.units import Address
from backbone.kafka import recreated, watchdog
from backbone.kafka.consumer import Consumer
from backbone.kafka.producer import Producer
from backbone.model import ids, metrics, records
from backbone.model.errors import Unavailable
from backbone.runtime import heartbeats, port_claims, ports, telemetry
from backbone.runtime.connections import Connections
from backbone.runtime.waiting import next_tick, retrying
from backbone.spool.state import Period
from backbone.topics.provisioning import ensure_topics


class Runtime(Connections):
    def __init__(self, config: Config, stages: Iterable[str], on_ready: Callable[[], None] = lambda: None) -> None:
        super().__init__(config)
        self.started_at = time.time()
        self.instance = ids.new_id(self.started_at)
        self._has_news = asyncio.Event()
        """Set to send the next heartbeat at once."""
        self.live = LiveConfig(config, self._prepare, self._has_news.set)
        self._folder_id: str | None = None
        self.stopping = asyncio.Event()
        self.started = asyncio.Event()
        """Set once the servers' addresses can be read. Only ingress runs before that."""
        self.topics_made = asyncio.Event()
        self.prefix_changed = False
        """Whether the last run had another topic prefix. Until `topics_made`, that may be a mistake."""
        self.database_checked = asyncio.Event()
        """Set once the database is known to belong to these topics. Nothing may be written to it before."""
        self.database_id: str | None = None
        self.kafka_answers = False
        """Whether the last heartbeat was stored."""
        self.kafka_answered_at = self.started_at
        """When the last heartbeat was stored."""
        self.has_lost_brokers = False
        """Whether one of its clients will never find Kafka again."""
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        """Ends if something fails that the process cannot go on without."""
        self.busy: set[str] = set()
        """The stages that have taken on work, and so must be given time to stop. The others are only starting."""
        self.stages = tuple(stages)
        self.tracer = telemetry.new_tracer(config.telemetry, self.stages)
        """None while tracing is off."""
        self._traced_by = config.telemetry
        self.spool_periods: Callable[[float], list[Period]] = lambda _: []
        """Given the time, what a heartbeat says about the spool."""
        self._replaces_clients = self.stages == ("ingress",)  # A restart of ingress would refuse requests.
        self._ready = dict.fromkeys(self.stages, False)
        self._on_ready: Callable[[], None] | None = on_ready
        self._producers: list[Producer] = []
        self._consumers: list[Consumer] = []
        self._has_new_consumer = asyncio.Event()
        self._stopping_since: float | None = None
        self.spawn(self._note_stop())

    @property
    def config(self) -> Config:
        """The one in force. Each reload makes a new object, so what is derived from it can be cached by identity."""
        return self.live.current

    def start(self, first: Coroutine[Any, Any, None]) -> None:
        """`first` may refuse the start. No topic is made or written to before it has returned."""
        self.spawn(self._watch_files())
        self.spawn(self._send_heartbeats(first))
        self.spawn(self._watch_clients())
        self.spawn(self._watch_topics())
        self.started.set()

    def set_ready(self, stage: str, ready: bool = True) -> None:
        if self._ready[stage] != ready:
            self._ready[stage] = ready
            self._has_news.set()

    async def consume(self, stage: str, consumer: Consumer) -> None:
        """Run a stage's consumer until the process stops. The stage is ready once it has joined its group."""

        async def report() -> None:
            await consumer.joined.wait()
            self.set_ready(stage)

        self.spawn(report())
        self._consumers.append(consumer)
        self._has_new_consumer.set()
        self.busy.add(stage)
        await consumer.run(self.stopping)

    def listen(self, address: Address, key: str) -> socket.socket:
        """Open a stage's port. `key` is the setting that names it."""
        port_claims.claim(address, key, self.config)
        return ports.listen(address, key)

    def new_producer(self, *, linger: float, timeout: float | None) -> Producer:
        producer = super().new_producer(linger=linger, timeout=timeout)
        producer.broken.add_done_callback(lambda cause: self.fail(Unavailable(f"Kafka producer: {cause.result()}")))
        self._producers.append(producer)
        return producer

    async def warm_producer(self, *, linger: float, timeout: float | None = None) -> Producer:
        """A producer that has had a record stored, on topics that exist: its next record will not wait for either."""
        await self.topics_made.wait()
        producer = self.new_producer(linger=linger, timeout=timeout)
        await retrying(producer.learn_topics, "reach Kafka")
        await retrying(lambda: producer.warm_up(self.topics.heartbeats), "write to Kafka")
        return producer

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """If it raises, the process ends and is started again."""
        task = super().spawn(coroutine)
        task.add_done_callback(lambda _: None if task.cancelled() else self.fail(task.exception()))
        return task

    def fail(self, error: BaseException | None) -> None:
        if error and not self.failure.done():
            self.failure.set_result(error)

    async def announce_stop(self) -> None:
        if self.kafka_answers:
            with contextlib.suppress(Unavailable, TimeoutError):
                await asyncio.wait_for(self._send_heartbeat(stopped=True), 1)

    async def _note_stop(self) -> None:
        """It is the first to wait for the event, and so runs before any stage begins to stop."""
        await self.stopping.wait()
        self._stopping_since = time.time()

    async def _prepare(self, config: Config) -> None:
        await ensure_topics(self.admin, config)
        await asyncio.gather(*(producer.learn_topics() for producer in self._producers))

    async def _watch_files(self) -> None:
        await self.topics_made.wait()
        while True:
            await retrying(self.live.refresh, "make the topics of a new configuration")
            if self.config.telemetry != self._traced_by:
                await self._replace_tracer()
            await next_tick(0.5)

    async def _replace_tracer(self) -> None:
        old, self._traced_by = self.tracer, self.config.telemetry
        self.tracer = await asyncio.to_thread(telemetry.new_tracer, self._traced_by, self.stages)  # It may import.
        if old:
            await old.close()

    async def _watch_clients(self) -> None:
        try:
            await watchdog.watch(self.kafka, self.topics.heartbeats)
        except Unavailable:
            self.has_lost_brokers = True
            raise

    async def _watch_topics(self) -> None:
        await self.topics_made.wait()
        first_ids: dict[str, str] = {}
        while True:
            self._has_new_consumer.clear()
            # If the topic of heartbeats is new, so is Kafka.
            topics = {self.topics.heartbeats}.union(*(consumer.topics() for consumer in self._consumers))
            if changed := await recreated.find(self.admin, topics, first_ids):
                problem = f"Kafka has new topics in place of those that were in use ({', '.join(changed)})"
                if not self._replaces_clients:
                    raise Unavailable(problem)
                watchdog.replace(watchdog.WatchedClient.open, problem)
                first_ids.clear()
            else:
                await next_tick(recreated.EVERY, self._has_new_consumer)

    async def _send_heartbeats(self, first: Coroutine[Any, Any, None]) -> None:
        await first
        await retrying(self.live.start, "reach Kafka")
        self._folder_id = await asyncio.to_thread(managed.folder_id, self.config.data_dir)
        self.topics_made.set()
        while True:
            self._has_news.clear()
            all_ready = all(self._ready.values())
            try:
                await asyncio.wait_for(self._send_heartbeat(), heartbeats.EVERY)
            except (Unavailable, TimeoutError):
                self.kafka_answers = False
                await asyncio.sleep(0.1)
                await retrying(lambda: self._prepare(self.config), "reach Kafka")  # It may be back without our topics.
                continue
            self.kafka_answers, self.kafka_answered_at = True, time.time()
            if all_ready and self._on_ready:
                self._on_ready()
                self._on_ready = None
            await next_tick(heartbeats.EVERY, self._has_news)

    async def _send_heartbeat(self, stopped: bool = False) -> None:
        now = time.time()
        heartbeat = heartbeats.Heartbeat(
            instance=self.instance,
            host=socket.gethostname(),
            pid=os.getpid(),
            started_at=self.started_at,
            at=now,
            stages=self._ready,
            stopping_since=self._stopping_since,
            stopped=stopped,
            config_problem=self.live.problem,
            config=heartbeats.InForce(
                digest=digest(self.config),
                age=time.monotonic() - self.live.loaded_at,
                managed_number=self.config.managed_number,
                folder=self._folder_id,
            ),
            database_id=self.database_id,
            spool_periods=tuple(self.spool_periods(now)),
        )
        value = generate_latest(metrics.REGISTRY)
        await self.producer.store(self.topics.heartbeats, self.instance.encode(), value, records.headers(heartbeat))
