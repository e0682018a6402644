"""Releases a key's next delivery as soon as a stage sees a reason to: fan-out a new event, the audit writer an end."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Self

from audit.database import Database
from audit.ordering import release
from audit.ordering.watermark import next_watermark
from audit.store import outbox
from backbone.runtime.process import Runtime
from backbone.runtime.waiting import next_tick, retrying
from backbone.topics.publisher import Publisher

_KEYS_PER_ROUND = 500
_SWEEP_EVERY = 0.25
_SWEEP_REST = 10
"""With very many waiting keys, a sweep rests this many times as long as its search took."""

Key = tuple[str, str]
"""A destination and one of its keys."""


class Releaser:
    """Any number may run at once. What one forgets in a crash, the audit stage's `sweep` finds."""

    def __init__(self, runtime: Runtime, database: Database, publisher: Publisher) -> None:
        self._runtime, self._database, self._publisher = runtime, database, publisher
        self._woken: dict[Key, None] = {}
        self._above_watermark: set[Key] = set()
        self._watermark = -math.inf
        self._has_woken, self._needs_watermark = asyncio.Event(), asyncio.Event()
        self._in_round = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._tasks = [self._runtime.spawn(self._release_woken()), self._runtime.spawn(self._raise_watermark())]
        return self

    async def __aexit__(self, *_: object) -> None:
        """Wait for the current round. If it were cancelled, its deliveries would be sent again."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._in_round.acquire(), 5)
        for task in self._tasks:
            task.cancel()

    def wake(self, keys: Iterable[Key]) -> None:
        """Call it after the change to these keys is committed."""
        self._woken.update(dict.fromkeys(keys))
        if self._woken:
            self._has_woken.set()

    async def sweep(self) -> None:
        """Runs for ever. It covers what wakes no key: the end of `order_wait`, a discard, a reload and a crash."""
        while True:
            config, searching = self._runtime.config, 0.0
            ordered = {name for name, settings in config.destinations.items() if settings.order_by}
            if ordered:
                ordered &= set(await retrying(partial(outbox.destinations, self._database), "look for waiting keys"))
            for name in ordered:
                after: str | None = ""
                while after is not None:
                    began = time.monotonic()
                    search = partial(release.free_keys, self._database, config, name, after)
                    keys, after = await retrying(search, "look for waiting keys")
                    searching += min(time.monotonic() - began, 0.1)  # An outage is not a long search.
                    await self._release(name, keys)
            await (asyncio.sleep(max(_SWEEP_EVERY, _SWEEP_REST * searching)) if ordered else next_tick(_SWEEP_EVERY))

    async def _release_woken(self) -> None:
        while await self._has_woken.wait():
            by_destination: dict[str, list[str]] = {}
            for name, key in list(islice(self._woken, _KEYS_PER_ROUND)):
                del self._woken[name, key]
                by_destination.setdefault(name, []).append(key)
            if not self._woken:
                self._has_woken.clear()
            for name, keys in by_destination.items():
                await self._release(name, keys)

    async def _release(self, name: str, keys: list[str]) -> None:
        config = self._runtime.config
        if not (keys and name in config.destinations and config.destinations[name].order_by):
            return
        call = partial(release.release, self._database, self._publisher, config, name, keys, self._watermark)
        async with self._in_round:
            result = await retrying(call, "release ordered deliveries")
        self.wake((name, key) for key in result.again)
        if result.above_watermark:
            self._above_watermark.update((name, key) for key in result.above_watermark)
            self._needs_watermark.set()

    async def _raise_watermark(self) -> None:
        while await self._needs_watermark.wait():
            self._needs_watermark.clear()
            keys, self._above_watermark = self._above_watermark, set()
            call = partial(next_watermark, self._runtime, self._database)
            self._watermark = await retrying(call, "learn how far fan-out has got")
            self.wake(keys)
