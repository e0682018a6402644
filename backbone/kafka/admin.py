"""Asking Kafka about topics, offsets and groups, and changing them."""

import asyncio
import weakref
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

import confluent_kafka.admin
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicCollection, TopicPartition

from backbone.kafka.client import NO_LEADER, NoLeader, Partition, create_client, waiting_for_leader
from backbone.kafka.settings import for_admin, for_consumer
from backbone.kafka.watchdog import WatchedClient
from backbone.kafka.window import finished_beyond
from backbone.model.errors import Unavailable, UserError

kafka: Any = confluent_kafka.admin  # Its type hints are incomplete.

_TIMEOUT = 5.0
_FORBIDDEN = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
}


class SettingRefused(UserError):
    """The broker does not allow a topic's setting, or not this value."""


@dataclass(frozen=True)
class Layout:
    partitions: int
    replicas: int


@dataclass(frozen=True)
class Cluster:
    brokers: int
    topics: dict[str, Layout]
    id: str = ""
    """Kafka's own id of the cluster. It is empty if the brokers give none."""

    def partitions(self, topics: Iterable[str]) -> list[Partition]:
        return [(name, i) for name in topics if name in self.topics for i in range(self.topics[name].partitions)]


@dataclass(frozen=True)
class Committed:
    offset: int
    finished: frozenset[int]
    """Offsets beyond `offset` that are finished too."""


class Admin:
    def __init__(self, settings: Mapping[str, str], *, replaceable: bool = False) -> None:
        """If `replaceable`, a client that has forgotten its brokers is replaced by a new one."""
        self._settings, self._last_error, self._replaceable = settings, deque[str](maxlen=1), replaceable
        self._offset_readers: dict[str, WatchedClient] = {}
        self._calls: set[asyncio.Timeout] = set()
        self._connect()

    def _connect(self) -> None:
        # The callback must not refer to self. In a reference cycle the client could be garbage-collected on its own
        # thread, which aborts the process.
        self._client: Any = create_client(
            kafka.AdminClient, for_admin(self._settings) | {"error_cb": partial(_remember_error, self._last_error)}
        )
        thread = WatchedClient("admin", self._client, replace=self._replace if self._replaceable else None)
        self._close = weakref.finalize(self, thread.close)

    def _replace(self) -> None:
        close_old = self._close
        self._connect()
        close_old()
        while self._calls:  # A client that is destroyed may never answer them.
            self._calls.pop().reschedule(0)

    async def cluster(self, timeout: float = _TIMEOUT) -> Cluster:
        try:
            metadata = await asyncio.to_thread(self._client.list_topics, timeout=timeout)
        except KafkaException as error:
            self._client.poll(0)
            raise Unavailable(f"Kafka is unreachable: {next(iter(self._last_error), error.args[0].str())}") from None
        self._client.poll(0)
        self._last_error.clear()
        topics = {
            name: Layout(len(topic.partitions), min(len(partition.replicas) for partition in topic.partitions.values()))
            for name, topic in metadata.topics.items()
            if topic.partitions
        }
        return Cluster(len(metadata.brokers), topics, metadata.cluster_id or "")

    async def topic_ids(self, topics: Iterable[str], *, missing_ok: bool = False) -> dict[str, str]:
        """A topic that is deleted and created again has a new id. If `missing_ok`, one that is missing is left out."""
        if not (names := list(topics)):
            return {}
        self._client.poll(0)  # Connection errors would pile up.
        futures = self._client.describe_topics(TopicCollection(names), request_timeout=_TIMEOUT)
        found = await self._results(
            futures, "describe a topic", KafkaError.UNKNOWN_TOPIC_OR_PART if missing_ok else None
        )
        return {name: str(topic.topic_id) for name, topic in found.items() if not isinstance(topic, KafkaException)}

    async def bounds(self, partitions: Iterable[Partition]) -> dict[Partition, tuple[int, int]]:
        """For each partition the first offset that is kept, and the one that the next record will get."""
        partitions = list(partitions)
        lows = await self._offsets(partitions, kafka.OffsetSpec.earliest())
        highs = await self._offsets(partitions, kafka.OffsetSpec.latest())
        return {partition: (lows[partition], highs[partition]) for partition in partitions}

    async def offsets_at(self, partitions: Iterable[Partition], moment: float) -> dict[Partition, int]:
        """The first offset written at this moment or later; -1 where there is none."""
        return await self._offsets(list(partitions), kafka.OffsetSpec.for_timestamp(int(moment * 1000)))

    async def committed(self, group: str) -> dict[Partition, Committed]:
        """The group's committed offsets, on the topics that have the group's prefix.

        They are read with a consumer that never joins the group. The admin client's calls about groups can abort the
        process when the coordinator becomes unreachable (librdkafka issues 4605 and 5040).
        """
        cluster, prefix = await self.cluster(), group.rpartition(".")[0]
        ours = [TopicPartition(*at) for at in cluster.partitions(cluster.topics) if at[0].startswith(prefix)]
        if group not in self._offset_readers:
            self._offset_readers[group] = WatchedClient(
                "offsets", create_client(Consumer, for_consumer(self._settings, group, 1))
            )
            weakref.finalize(self, self._offset_readers[group].close)
        thread = self._offset_readers[group]
        try:
            found = await thread.run(lambda: _committed(thread.client, ours))
        except KafkaException as error:
            cause = error.args[0]
            raise _kind_of(cause)(f"Kafka could not read the offsets of {group}: {cause.str()}") from None
        return {
            (at.topic, at.partition): Committed(at.offset, frozenset(finished_beyond(at.offset, at.metadata)))
            for at in found
            if at.offset >= 0
        }

    @waiting_for_leader
    async def delete_before(self, offsets: Mapping[Partition, int]) -> None:
        # A negative offset would mean "everything".
        if wanted := [TopicPartition(*partition, offset) for partition, offset in offsets.items() if offset > 0]:
            await self._results(self._client.delete_records(wanted, request_timeout=_TIMEOUT), "delete records")

    async def create(self, topics: Mapping[str, tuple[Layout, dict[str, str]]]) -> None:
        """A topic that another process has just created is no error."""
        new = [
            kafka.NewTopic(name, layout.partitions, layout.replicas, config=settings)
            for name, (layout, settings) in topics.items()
        ]
        futures = self._client.create_topics(new, request_timeout=30)
        await self._results(futures, "create a topic", ignore=KafkaError.TOPIC_ALREADY_EXISTS)

    async def grow(self, partitions: Mapping[str, int]) -> None:
        new = [kafka.NewPartitions(name, count) for name, count in partitions.items()]
        futures = self._client.create_partitions(new, request_timeout=30)
        await self._results(futures, "add partitions", ignore=KafkaError.INVALID_PARTITIONS)

    async def settings(self, topics: Iterable[str]) -> dict[str, dict[str, str]]:
        resources = [kafka.ConfigResource(kafka.ResourceType.TOPIC, name) for name in topics]
        found = await self._results(self._client.describe_configs(resources, request_timeout=15), "describe a topic")
        return {
            topic.name: {key: entry.value for key, entry in entries.items() if entry.value is not None}
            for topic, entries in found.items()
        }

    async def alter(self, topic: str, key: str, value: str) -> None:
        entry = kafka.ConfigEntry(key, value, incremental_operation=kafka.AlterConfigOpType.SET)
        resource = kafka.ConfigResource(kafka.ResourceType.TOPIC, topic, incremental_configs=[entry])
        await self._results(self._client.incremental_alter_configs([resource], request_timeout=15), "change a topic")

    @waiting_for_leader
    async def _offsets(self, partitions: list[Partition], spec: object) -> dict[Partition, int]:
        if not partitions:
            return {}
        request = {TopicPartition(*partition): spec for partition in partitions}
        found = await self._results(self._client.list_offsets(request, request_timeout=_TIMEOUT), "list offsets")
        return {(at.topic, at.partition): result.offset for at, result in found.items()}

    async def _results(
        self, futures: Mapping[Any, Future[Any]], action: str, ignore: int | None = None
    ) -> dict[Any, Any]:
        answers = asyncio.gather(*map(asyncio.wrap_future, futures.values()), return_exceptions=True)
        try:
            async with asyncio.timeout(None) as call:
                self._calls.add(call)
                # confluent-kafka's futures cannot be cancelled, and complain on their own thread if that is tried.
                results = await asyncio.shield(answers)
        except TimeoutError:
            raise Unavailable(f"Kafka could not {action}: the client was replaced") from None
        finally:
            self._calls.discard(call)
        for subject, result in zip(futures, results, strict=True):
            if isinstance(result, KafkaException) and (error := result.args[0]).code() != ignore:
                name = getattr(subject, "topic", None) or getattr(subject, "name", subject)
                raise _kind_of(error)(f"Kafka could not {action} ({name}): {error.str()}")
        return dict(zip(futures, results, strict=True))


def _kind_of(error: KafkaError) -> type[UserError]:
    if error.code() in (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG):
        return SettingRefused
    if error.code() in _FORBIDDEN:
        return UserError
    return NoLeader if error.code() in NO_LEADER else Unavailable


def _remember_error(last_error: deque[str], error: KafkaError) -> None:
    if error.code() != KafkaError._ALL_BROKERS_DOWN:
        last_error.append(error.str())


def _committed(consumer: Any, partitions: list[TopicPartition]) -> list[TopicPartition]:
    consumer.consume(1000, 0)  # Drop the queued connection errors, which would pile up.
    found: list[TopicPartition] = consumer.committed(partitions, timeout=_TIMEOUT) if partitions else []
    for at in found:
        if at.error and at.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise KafkaException(at.error)
    return found
