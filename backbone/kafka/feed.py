"""One owned partition as a stage sees it: take records, work on many at once, and finish them in any order."""

import asyncio
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic

from backbone.kafka.client import Record
from backbone.kafka.crash_guard import CrashGuard, Note
from backbone.kafka.producer import PendingSend
from backbone.kafka.window import SPAN, Window

MAX_RECORDS = 4096
MAX_BYTES = 16 * 2**20
LARGE_RECORD = 2**20
"""Records above this size draw on a budget that all of a consumer's partitions share."""
MAX_UNCOMMITTED = 1.0
"""Seconds that ended work may stay uncommitted before nothing new starts. It bounds what a crash repeats."""
_BATCH_SLOWNESS = 10
"""The crash guard can watch a batch for longer than other work, because a batch never waits for a destination."""


@dataclass
class SharedState:
    """What the feeds of one consumer have in common."""

    fail: Callable[[str], None]
    large_budget: float
    large_held: int = 0
    max_bytes_per_feed: int = MAX_BYTES
    lease_ends: float = 0.0
    """Until this moment the group cannot have given our partitions away. A commit that succeeds extends it."""

    def has_room_for(self, size: int) -> bool:
        return size <= LARGE_RECORD or self.large_held + size <= self.large_budget


class Feed:
    def __init__(self, topic: str, partition: int, window: Window, shared: SharedState, guard: CrashGuard) -> None:
        self.topic, self.partition, self.window, self.guard = topic, partition, window, guard
        self.closed = False
        """The partition is being given up: start nothing, let started work end, and return."""
        self.accepting = True
        """False from the first record that does not fit until the consumer has sought back to that record."""
        self.awaits_commit = False
        """No record may start until a commit has succeeded, so the consumer should make one at once."""
        self.held_bytes = 0
        self._shared = shared
        self._buffer = deque[Record]()
        self._held: dict[Record, Window] = {}
        self._refused_size = 0
        self._paused = False
        self._unconfirmed = OrderedDict[Record, float]()
        self._uncommitted_since = math.inf
        self._committing_since = math.inf
        self._committing_note = Note()
        self._changed = asyncio.Event()

    # For the stage.

    @property
    def buffered(self) -> int:
        """How many buffered records have not been taken."""
        return len(self._buffer)

    def may_start(self) -> bool:
        now = monotonic()
        if now > self._shared.lease_ends:
            self.awaits_commit = True
            return False
        oldest = min(self._uncommitted_since, self._committing_since, next(iter(self._unconfirmed.values()), now))
        return not self.closed and now - oldest < MAX_UNCOMMITTED

    def take(self) -> Record | None:
        """The next record, if there is one and it may be started now."""
        return self._take(slowness=1)

    async def take_batch(self, count: int, size: int) -> list[Record]:
        """Wait for at least one record. Empty only when closed."""
        while not (first := self._take(slowness=_BATCH_SLOWNESS)):
            if self.closed:
                return []
            await self.changed()
        batch, size = [first], size - first.size
        count = 1 if self.guard.isolating else count
        while self._buffer and len(batch) < count and (size := size - self._buffer[0].size) > 0:
            batch.append(self._buffer.popleft())
        return batch

    async def changed(self, timeout: float | None = None) -> None:
        """Wait for a record, a commit, the close, a call of `wake`, or the timeout."""
        self._changed.clear()
        timer = None if timeout is None else asyncio.get_running_loop().call_later(max(timeout, 0.001), self.wake)
        await self._changed.wait()
        if timer:
            timer.cancel()

    def wake(self) -> None:
        self._changed.set()

    def finish(self, record: Record, ended_at: float | None = None) -> None:
        if window := self._release(record):
            window.finish(record.offset)
            self._uncommitted_since = min(self._uncommitted_since, ended_at or monotonic())

    def finish_after(self, record: Record, sends: Sequence[PendingSend]) -> None:
        """The work has ended, and is finished once what it produced is stored."""
        self.finish_all_after([record], sends)

    def finish_all_after(self, records: Sequence[Record], sends: Sequence[PendingSend]) -> None:
        """The same for records that wait for the same sends. There must be at least one of each."""
        self._unconfirmed[records[0]] = monotonic()
        left = len(sends)

        def confirm(send: PendingSend) -> None:
            nonlocal left
            if error := send.result():
                self._shared.fail(error)
            elif not (left := left - 1):
                ended_at = self._unconfirmed.pop(records[0])
                for record in records:
                    self.finish(record, ended_at)
                if self.closed:
                    self.wake()

        for send in sends:
            send.add_done_callback(confirm)

    def pause(self) -> None:
        """Free the buffered records and stop fetching. The next `take` fetches them again."""
        self._paused = True
        self.drop_buffer()

    # For the consumer.

    def offer(self, record: Record) -> None:
        if not self.accepting or self.closed:
            return
        if (
            record.offset < self.window.next
        ):  # The log was truncated or recreated, so its offsets now name other records.
            self.window = Window(record.offset)
        if self._paused or not self.window.fits(record.offset) or not self._shared.has_room_for(record.size):
            self.accepting, self._refused_size = False, record.size
        elif self.window.admit(record.offset):
            self._buffer.append(record)
            self._held[record] = self.window
            self.held_bytes += record.size
            self._shared.large_held += record.size if record.size > LARGE_RECORD else 0
            self._changed.set()
            if record.size > LARGE_RECORD:
                self.stop_if_full()
        else:
            self._uncommitted_since = min(self._uncommitted_since, monotonic())

    def stop_if_full(self) -> None:
        if len(self._held) >= MAX_RECORDS or self.held_bytes >= self._shared.max_bytes_per_feed:
            self.accepting = False

    def has_room(self) -> bool:
        """Whether to fetch again. The margins keep it from pausing and resuming for every record."""
        return (
            not self._paused
            and len(self._held) <= MAX_RECORDS * 3 // 4
            and self.held_bytes <= self._shared.max_bytes_per_feed * 2 // 3
            and self.window.next - self.window.base <= SPAN * 7 // 8
            and self._shared.has_room_for(self._refused_size)
        )

    def resumed(self) -> None:
        self.accepting, self._refused_size = True, 0

    def drop_buffer(self) -> None:
        """Drop the records that were not taken, and rewind so that they are fetched again."""
        if current := [record for record in self._buffer if self._held[record] is self.window]:
            self.window.rewind(current[0].offset)
            self.accepting = False
        while self._buffer:
            self._release(self._buffer.pop())

    def close(self) -> None:
        self.closed = True
        self.drop_buffer()
        self.wake()

    async def confirmed(self) -> None:
        while self._unconfirmed:
            await self.changed()

    def release_all(self) -> None:
        """Release every record that is still held, so that it no longer counts against the shared budget."""
        for record in list(self._held):
            self._release(record)

    @property
    def needs_commit(self) -> bool:
        return self._uncommitted_since < math.inf or self.guard.note(self.window, monotonic()) != self.guard.committed

    @property
    def isolating(self) -> bool:
        """Whether its records are now started one at a time, each after a commit of its own."""
        return self.guard.isolating and (bool(self._buffer) or self.guard.committed.suspect >= 0)

    def begin_commit(self) -> tuple[int, str]:
        self._committing_since = min(self._committing_since, self._uncommitted_since)
        self._uncommitted_since = math.inf
        self._committing_note = self.guard.note(self.window, monotonic())
        offset, bitmap = self.window.commit()
        return offset, bitmap + self._committing_note.as_metadata()

    def end_commit(self, stored: bool) -> None:
        if stored:
            self.guard.on_commit(self._committing_note)
        else:
            self._uncommitted_since = min(self._uncommitted_since, self._committing_since)
        self._committing_since = math.inf
        self.awaits_commit = self.awaits_commit and not stored
        self.wake()

    def _take(self, slowness: float) -> Record | None:
        self._paused = False
        if not self._buffer or not self.may_start():
            return None
        if self.guard.may_start(self._buffer[0], self.window, monotonic(), slowness):
            return self._buffer.popleft()
        self.awaits_commit = True
        return None

    def _release(self, record: Record) -> Window | None:
        if window := self._held.pop(record, None):
            self.held_bytes -= record.size
            self._shared.large_held -= record.size if record.size > LARGE_RECORD else 0
        return window
