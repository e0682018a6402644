"""The consumer runner that serves every stage: it gives each owned partition a Feed and a task that works on it.

All state lives on the event loop. librdkafka's blocking calls run on one thread, a step at a time, and its rebalance
callbacks, which run inside a step, hand their work back to the loop.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import confluent_kafka
import structlog
from confluent_kafka import KafkaException, Message, TopicPartition

from backbone.kafka.client import Partition, Record, create_client
from backbone.kafka.crash_guard import CrashGuard
from backbone.kafka.feed import MAX_BYTES, Feed, SharedState
from backbone.kafka.settings import for_consumer
from backbone.kafka.watchdog import WatchedClient
from backbone.kafka.window import Window
from backbone.model.errors import Unavailable, UserError

log = structlog.get_logger()

T = TypeVar("T")
Work = Callable[[Feed], Coroutine[Any, Any, None]]

_COMMIT_EVERY = 0.2
_LEASE = 5.0
"""Half of the group's session timeout."""
_ALL_BYTES = 64 * 2**20
_MIN_BYTES = 256 * 1024
_LARGEST_POLL = 2000
_BUSY_STEP = 0.1
"""Seconds that a step may last while there is work, which needs commits between the steps."""
_TRICKLE_BYTES = 2**20


@dataclass
class _Step:
    """What the thread is to do before it polls."""

    subscribe: list[str] | None = None
    pause: list[Partition] = field(default_factory=list)
    resume: dict[Partition, int] = field(default_factory=dict)
    wait: float = 0.0


class Consumer:
    def __init__(
        self,
        settings: Mapping[str, str],
        group: str,
        work: Work,
        *,
        topics: Callable[[], list[str]],
        grace: Callable[[], float] = lambda: 5.0,
        fetch_wait: float = 0.5,
        linger: float = 0.02,
        linger_after: int = 20,
        large_budget: float = math.inf,
    ) -> None:
        """`grace` is how long started work may take to end.

        After a poll that brings `linger_after` records, the next poll waits up to `linger` seconds for a larger batch.
        """
        self._client: Any = create_client(confluent_kafka.Consumer, for_consumer(settings, group, fetch_wait))
        self._group, self._work, self.topics, self._grace = group, work, topics, grace
        self.linger, self._linger_after = linger, linger_after
        self._loop = asyncio.get_running_loop()
        # A commit can wait for a rebalance, which waits for a member's started work or for a dead member's session.
        self._thread = WatchedClient(group, self._client, fetch_wait, longest_call=lambda: grace() + 2 * _LEASE + 2)
        self._shared = SharedState(self._fail, large_budget)
        self._tasks: dict[Feed, asyncio.Task[None]] = {}
        self._paused: set[Partition] = set()
        self._revoked_in_step: set[Partition] = set()
        self._subscribed: set[str] = set()
        self._adding_topics = False
        self._failure: BaseException | None = None
        self._leaving = False
        self._last_error = ""
        self.feeds: dict[Partition, Feed] = {}
        self.joined = asyncio.Event()
        """Set once the group has given this member its assignment, which may be empty."""

    async def run(self, stopping: asyncio.Event) -> None:
        """Until told to stop, or until a partition's work fails. Either way, what was finished is committed."""
        committed_at = 0.0
        try:
            while not stopping.is_set() and not self._failure:
                started = monotonic()
                isolating = any(feed.isolating for feed in self.feeds.values())
                urgent = isolating or any(feed.awaits_commit for feed in self.feeds.values())
                if urgent or started - committed_at >= _COMMIT_EVERY:
                    committed_at = started
                    self._share_memory()
                    await self._commit()
                lingers = self._linger_after <= await self._step(isolating) < _LARGEST_POLL and not isolating
                # Even a sleep of 0 lets the stage go first. If it needs a commit to start, no poll then delays that.
                await asyncio.sleep(max(0.0, started + self.linger - monotonic()) if lingers else 0)
            ending = asyncio.create_task(self._drain(list(self.feeds.values())))
            while not ending.done():
                await asyncio.wait([ending], timeout=_COMMIT_EVERY)
                await self._commit()
            # A commit that meets a rebalance is refused, and a deployment stops one worker just as another joins.
            give_up_at = monotonic() + _LEASE
            while any(feed.needs_commit for feed in self.feeds.values()) and monotonic() < give_up_at:
                await asyncio.sleep(0.05)
                await self._commit()
            self._leaving = True
            await self._thread.run(self._leave)
        finally:
            self._leaving = True
            self._thread.run(partial(delattr, self, "_client"))  # So that it is freed on its thread.
            self._thread.close()
            for task in self._tasks.values():
                task.cancel()
        if self._failure:
            raise self._failure

    async def _step(self, isolating: bool) -> int:
        step = _Step(subscribe=self._next_subscription())
        for partition, feed in self.feeds.items():
            if feed.accepting:
                continue
            if feed.has_room():
                step.resume[partition] = feed.window.next
            elif partition not in self._paused:
                step.pause.append(partition)
        # While a paused partition drains, look often enough to fetch again before it runs dry.
        draining = any(self.feeds[partition].needs_commit for partition in (*self._paused, *step.pause))
        idle = not any(feed.held_bytes or feed.needs_commit for feed in self.feeds.values())
        step.wait = 0.005 if isolating else 0.02 if draining else 0.4 if idle and not step.resume else _BUSY_STEP
        self._paused.update(step.pause)
        self._revoked_in_step.clear()

        trickle = asyncio.Queue[list[Message]]()
        polled = self._thread.run(lambda: self._poll(step, trickle))
        polled.add_done_callback(lambda _: trickle.put_nowait([]))
        while messages := await trickle.get():
            self._dispatch(messages)
        messages = polled.result()

        for partition, offset in step.resume.items():
            self._paused.discard(partition)
            if (resumed := self.feeds.get(partition)) and resumed.window.next == offset:
                resumed.resumed()
        for partition in self._revoked_in_step & self.feeds.keys():
            # Revoked and assigned again within one poll, so old records may be mixed with new ones. Seek back.
            self.feeds[partition].accepting = False
        self._dispatch(messages)
        return len(messages)

    def _next_subscription(self) -> list[str] | None:
        """None if it stays as it is. Topics are added first, and others are removed after that rebalance.

        If one subscription did both, librdkafka would wait for the new topics' metadata, then take the removed topics
        for deleted, report their partitions as lost, and refuse to commit the work that was started on them.
        """
        if not (wanted := set(self.topics())):
            self.joined.set()
        if wanted - self._subscribed:
            self._subscribed |= wanted
            self._adding_topics = True
        elif wanted != self._subscribed and not self._adding_topics:
            self._subscribed = wanted
        else:
            return None
        return sorted(self._subscribed)

    def _dispatch(self, messages: list[Message]) -> None:
        touched = set()
        for message in messages:
            if error := message.error():
                if error.fatal():
                    self._fail(error.str())
                elif error.str() != self._last_error:
                    self._last_error = error.str()
                    log.warning("Kafka reports a problem", group=self._group, problem=self._last_error)
                continue
            record = Record(message)
            if feed := self.feeds.get((record.topic, record.partition)):
                feed.offer(record)
                touched.add(feed)
        if touched:
            self._thread.mark_connected()
        for feed in touched:
            feed.stop_if_full()

    def _share_memory(self) -> None:
        """Partitions with a backlog share one budget evenly, so that a slow destination cannot take another's."""
        backlogged = [feed for feed in self.feeds.values() if feed.held_bytes > _MIN_BYTES // 2]
        self._shared.max_bytes_per_feed = max(_MIN_BYTES, min(MAX_BYTES, _ALL_BYTES // (len(backlogged) + 1)))
        if sum(feed.held_bytes for feed in backlogged) - self._shared.large_held > 2 * _ALL_BYTES:
            max(backlogged, key=lambda feed: feed.held_bytes).drop_buffer()

    async def _commit(self) -> None:
        if offsets := await self._begin_commit():
            started = monotonic()
            # With no broker, a commit would block for a whole session timeout, and delay the watchdog's probes.
            stored = await self._thread.run(
                lambda: set() if self._thread.failed_probes else self._commit_offsets(offsets)
            )
            await self._end_commit(offsets, stored, started)

    async def _begin_commit(self) -> list[TopicPartition]:
        due = (feed for feed in self.feeds.values() if feed.needs_commit or feed.awaits_commit)
        return [TopicPartition(feed.topic, feed.partition, *feed.begin_commit()) for feed in due]

    async def _end_commit(self, offsets: list[TopicPartition], stored: set[Partition], started: float) -> None:
        if stored:
            self._shared.lease_ends = started + _LEASE
        for offset in offsets:
            if feed := self.feeds.get((offset.topic, offset.partition)):
                feed.end_commit((offset.topic, offset.partition) in stored)

    async def _add_feeds(self, committed: list[TopicPartition]) -> None:
        for offset in committed:
            window = Window(offset.offset, offset.metadata) if offset.offset >= 0 else Window()
            feed = Feed(offset.topic, offset.partition, window, self._shared, CrashGuard(offset.metadata))
            self.feeds[offset.topic, offset.partition] = feed
            if feed.guard.isolating:
                log.warning(
                    "repeated crashes; starting one record at a time", topic=feed.topic, partition=feed.partition
                )
            self._tasks[feed] = asyncio.create_task(self._run_work(feed))
        self._adding_topics = False
        self.joined.set()

    async def _run_work(self, feed: Feed) -> None:
        crashed = False
        try:
            await self._work(feed)
            await feed.confirmed()
        except Exception as error:
            self._failure = self._failure or error
            crashed = not isinstance(error, UserError)  # An outage or a wrong setting is no record's fault.
        finally:
            feed.guard.stop(crashed=crashed)
            feed.release_all()
            del self._tasks[feed]

    async def _drain(self, feeds: Iterable[Feed]) -> None:
        """Start nothing more, and let started work end."""
        tasks = [self._tasks[feed] for feed in feeds if feed in self._tasks]
        for feed in feeds:
            feed.close()
        if tasks:
            _, late = await asyncio.wait(tasks, timeout=self._grace())
            for task in late:
                task.cancel()

    async def _drain_owned(self, partitions: list[Partition]) -> None:
        await self._drain([self.feeds[partition] for partition in partitions if partition in self.feeds])

    async def _remove_feeds(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            if feed := self.feeds.pop(partition, None):
                feed.close()
            self._paused.discard(partition)
            self._revoked_in_step.add(partition)

    def _fail(self, problem: str) -> None:
        self._failure = self._failure or Unavailable(f"Kafka refused the work of {self._group}: {problem}")

    # The methods below run on the client's thread.

    def _poll(self, step: _Step, trickle: asyncio.Queue[list[Message]]) -> list[Message]:
        """Return the step's last records. While few come, earlier ones are put in `trickle`, and the step goes on.

        A step for each record would wake this thread again just as the work on that record begins, and delay it.
        """
        self._prepare(step)
        ends_at, room = monotonic() + min(step.wait, _BUSY_STEP), _TRICKLE_BYTES
        messages = self._receive(step.wait)
        while 0 < len(messages) < self._linger_after and (room := room - sum(map(len, messages))) > 0:
            # After a seek or a rebalance the loop must first set its feeds right, and without a lease it must commit.
            now = monotonic()
            if step.resume or self._revoked_in_step or now >= min(ends_at, self._shared.lease_ends):
                break
            self._loop.call_soon_threadsafe(trickle.put_nowait, messages)
            messages = self._receive(ends_at - now)
        return messages

    def _prepare(self, step: _Step) -> None:
        if step.subscribe:
            self._client.subscribe(
                step.subscribe, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost
            )
        elif step.subscribe is not None:
            self._client.unsubscribe()
        if step.pause:
            self._client.pause([TopicPartition(*partition) for partition in step.pause])
        for partition, offset in list(step.resume.items()):
            try:
                # Without the seek, a resumed partition can wait a second for its first fetch.
                self._client.resume([TopicPartition(*partition)])
                self._client.seek(TopicPartition(*partition, offset))
            except KafkaException:
                del step.resume[partition]

    def _receive(self, wait: float) -> list[Message]:
        first = self._client.poll(wait)
        return [] if first is None else [first, *self._client.consume(_LARGEST_POLL, 0)]

    def _leave(self) -> None:
        """Leave the group by unsubscribing, because `close` can freeze the whole process during a rebalance.

        `close` runs the rebalance callback while the group shuts down, and waits for the group with the GIL held.
        """
        give_up_at = monotonic() + _LEASE
        with contextlib.suppress(KafkaException):
            self._client.unsubscribe()
            while self._client.memberid() and monotonic() < give_up_at:
                self._client.poll(0.01)
            # The coordinator answers in order, so after this it knows that we have left.
            self._client.committed([TopicPartition(topic, 0) for topic in sorted(self._subscribed)[:1]], timeout=1)

    def _commit_offsets(self, offsets: list[TopicPartition]) -> set[Partition]:
        try:
            results = self._client.commit(offsets=offsets, asynchronous=False)
        except KafkaException:
            return set()
        return {(result.topic, result.partition) for result in results if not result.error}

    def _on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _commit_from_thread(self) -> bool:
        offsets, started = self._on_loop(self._begin_commit()), monotonic()
        stored = self._commit_offsets(offsets) if offsets else set()
        self._on_loop(self._end_commit(offsets, stored, started))
        return len(stored) == len(offsets)

    def _on_assign(self, client: Any, partitions: list[TopicPartition]) -> None:
        while not self._leaving:
            with contextlib.suppress(KafkaException):
                committed = client.committed(partitions, timeout=5) if partitions else []
                if not any(offset.error for offset in committed):
                    # Fetch from exactly where the window begins, whatever is committed in between.
                    client.incremental_assign(
                        [
                            TopicPartition(o.topic, o.partition, max(o.offset, 0) or confluent_kafka.OFFSET_BEGINNING)
                            for o in committed
                        ]
                    )
                    client.resume(partitions)  # A pause outlives the assignment that it was made in.
                    self._on_loop(self._add_feeds(committed))
                    return
            self._on_loop(asyncio.sleep(0.1))

    def _on_revoke(self, _: object, partitions: list[TopicPartition]) -> None:
        if self._leaving:
            return
        names = [(partition.topic, partition.partition) for partition in partitions]
        ending = asyncio.run_coroutine_threadsafe(self._drain_owned(names), self._loop)
        while not ending.done():
            with contextlib.suppress(TimeoutError):
                ending.result(_COMMIT_EVERY)
            self._commit_from_thread()  # The partitions that stay would stop if their commits did.
            self._thread.mark_not_stuck()  # This wait ends with the grace period.
        for _ in range(20):
            if self._commit_from_thread():
                break
            self._on_loop(asyncio.sleep(0.1))
        self._on_loop(self._remove_feeds(names))

    def _on_lost(self, _: object, partitions: list[TopicPartition]) -> None:
        if not self._leaving:
            log.warning("lost the group session; attempts in flight may be repeated", group=self._group)
            self._on_loop(self._remove_feeds([(partition.topic, partition.partition) for partition in partitions]))
