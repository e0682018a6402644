"""Producing from asyncio: each record gives a future that ends when Kafka has stored it."""

import asyncio
import math
import weakref
from collections import OrderedDict, deque
from collections.abc import Mapping
from functools import partial
from time import monotonic
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from backbone.kafka.client import create_client
from backbone.kafka.settings import for_producer
from backbone.kafka.watchdog import WatchedClient
from backbone.model.errors import Unavailable
from backbone.model.records import KafkaHeaders

PendingSend = asyncio.Future[str | None]
"""Its result is None once the record is stored, or else the error. After a timeout the record may still be stored."""

BY_KEY = -1
"""As a partition: the one that the record's key gives."""

_MAX_PENDING_BYTES = 32 * 2**20
_TOO_LARGE = tuple(KafkaError(code).str() for code in (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE))
_REPORT_DELAY = 0.5
"""librdkafka's own report of a timeout can come a second late."""
_FLUSH_TIMEOUT = 0.05
"""How long a stuck record can delay the next batch."""
_MAX_REPLACEMENTS = 10
"""In a row, with no record stored. A Kafka that came back empty can give out ids that old producers still use."""


def is_too_large(error: str | None) -> bool:
    """Whether a send failed because of the record's size, and so will fail again."""
    return error is not None and error.endswith(_TOO_LARGE)


class Producer:
    """Sends in batches: while one batch is in flight, the next one fills. So batches grow only with the load.

    librdkafka's own lingering would delay a lone record, and its thread spins while a batch waits for the one before.
    """

    def __init__(
        self, settings: Mapping[str, str], *, linger: float, timeout: float | None, replaceable: bool = False
    ) -> None:
        """Batches begin at least `linger` apart. With no timeout, a record is sent until it is stored or refused.

        If `replaceable`, a client that is beyond repair fails its pending records and is replaced by a new one.
        """
        self._loop, self._settings = asyncio.get_running_loop(), for_producer(settings, timeout)
        self._replaceable, self._replacements = replaceable, 0
        self._sends_may_fail = replaceable or timeout is not None
        """Whether its callers try a failed send again. If so, a fatal error replaces the client, and ends nothing."""
        self._warming_up = False
        self._connect()
        self._linger, self._timeout = linger, timeout + _REPORT_DELAY if timeout else math.inf
        self._batch: list[tuple[PendingSend, str, bytes | None, bytes | None, KafkaHeaders, int]] = []
        self._pending = OrderedDict[PendingSend, tuple[int, float]]()
        """Each record's size, and when to stop waiting for its report."""
        self._reports = deque[tuple[PendingSend, KafkaError | None]]()
        self._pending_bytes = 0
        self._scheduled = False
        self._next_batch_at = 0.0
        self.broken: asyncio.Future[str] = self._loop.create_future()
        """Completes with the cause after a fatal error of librdkafka. The process must then restart."""

    def send(
        self, topic: str, key: bytes | None, value: bytes | None, headers: KafkaHeaders, partition: int = BY_KEY
    ) -> PendingSend:
        send: PendingSend = self._loop.create_future()
        size = len(value) if value else 0
        self._batch.append((send, topic, key, value, headers, partition))
        self._pending[send] = size, monotonic() + self._timeout
        self._pending_bytes += size
        if not self._scheduled:
            self._schedule()
        return send

    async def store(self, topic: str, key: bytes | None, value: bytes | None, headers: KafkaHeaders) -> None:
        if error := await self.send(topic, key, value, headers):
            raise Unavailable(f"Kafka did not store a record on {topic}: {error}")

    @property
    def is_full(self) -> bool:
        """Whether a caller with much to send should first wait for a send."""
        return self._pending_bytes > _MAX_PENDING_BYTES

    async def learn_topics(self) -> None:
        """Load metadata, so that the first record does not wait for it and a new topic is no longer thought missing."""
        try:
            await asyncio.to_thread(self._client.list_topics, timeout=2)
        except KafkaException as error:
            raise Unavailable(f"Kafka is unreachable: {error.args[0].str()}") from None

    async def warm_up(self, topic: str) -> None:
        """Have an empty record stored, so that the next one does not wait for a connection or a producer id.

        Call it again if it raises Unavailable: a fatal error here replaces the client, since nothing else is in flight.
        """
        self._warming_up = True
        try:
            await self.store(topic, None, b"", [])
        finally:
            self._warming_up = False

    def _connect(self) -> None:
        self._client: Any = create_client(confluent_kafka.Producer, self._settings)
        self._thread = WatchedClient("producer", self._client, replace=self._replace if self._replaceable else None)
        self._close = weakref.finalize(self, self._thread.close)

    def _replace(self) -> None:
        close_old = self._close
        self._connect()
        close_old()
        self._fail_pending("the producer was replaced")

    def _schedule(self) -> None:
        self._scheduled = True
        self._loop.call_later(max(0.0, self._next_batch_at - monotonic()), self._send_batch)

    def _send_batch(self) -> None:
        batch, self._batch, self._next_batch_at = self._batch, [], monotonic() + self._linger
        for send, topic, key, value, headers, partition in batch:
            try:
                report = partial(self._on_delivery, send)
                self._client.produce(topic, value, key, partition, headers=headers, on_delivery=report)
            except KafkaException as error:
                if error.args[0].code() == KafkaError._FATAL:
                    self._fail(error)
                    break
                self._complete(send, error.args[0].str())
            except Exception as error:
                self._complete(send, f"the producer did not take it ({type(error).__name__})")
        self._thread.run(partial(self._client.flush, _FLUSH_TIMEOUT)).add_done_callback(self._after_flush)

    def _on_delivery(self, send: PendingSend, error: KafkaError | None, _: object) -> None:
        """Runs on the thread, inside `flush`."""
        self._reports.append((send, error))

    def _after_flush(self, flushed: asyncio.Future[Any]) -> None:
        while self._reports:
            send, error = self._reports.popleft()
            self._complete(send, None if error is None else error.str())
            if error is None:
                self._thread.mark_connected()
                self._replacements = 0
        if failure := flushed.exception():
            self._fail(failure)
        while self._pending and (oldest := next(iter(self._pending.items())))[1][1] < monotonic():
            self._complete(oldest[0], "Local: Message timed out")
        self._scheduled = False
        if self._pending:
            self._schedule()

    def _complete(self, send: PendingSend, error: str | None) -> None:
        self._pending_bytes -= self._pending.pop(send, (0, 0))[0]
        if not send.done():
            send.set_result(error)

    def _fail(self, error: BaseException) -> None:
        self._fail_pending(f"the producer failed: {error}")
        if (self._sends_may_fail or self._warming_up) and self._replacements < _MAX_REPLACEMENTS:
            self._replacements += 1
            self._replace()
        elif not self.broken.done():
            self.broken.set_result(str(error))

    def _fail_pending(self, error: str) -> None:
        self._batch.clear()
        for send in list(self._pending):
            self._complete(send, error)
