"""One process's Kafka clients, each made when it is first needed."""

import asyncio
import contextlib
from collections.abc import Coroutine
from functools import cached_property
from typing import Any, Self, TypeVar

from backbone.config import Config
from backbone.kafka.admin import Admin
from backbone.kafka.producer import Producer
from backbone.kafka.reader import Reader
from backbone.topics.control import Control
from backbone.topics.names import Topics
from backbone.topics.publisher import Publisher

T = TypeVar("T")


class Connections:
    """What a command needs. A stage gets a Runtime, which adds to it."""

    def __init__(self, config: Config) -> None:
        self._first_config = config
        self.topics = Topics(config.kafka.topic_prefix)
        self._replaces_clients = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await self._stack.aclose()

    @property
    def config(self) -> Config:
        return self._first_config

    def reconfigure(self, config: Config) -> None:
        """For a command that has changed the sources or the destinations."""
        self._first_config = config

    @cached_property
    def kafka(self) -> dict[str, str]:
        return self.config.kafka_client()

    @cached_property
    def admin(self) -> Admin:
        return Admin(self.kafka, replaceable=self._replaces_clients)

    @cached_property
    def producer(self) -> Producer:
        """For work that can fail and be asked for again: it gives a record up after ten seconds."""
        return self.new_producer(linger=0.005, timeout=10)

    @cached_property
    def publisher(self) -> Publisher:
        return Publisher(self.producer, self.topics)

    @cached_property
    def control(self) -> Control:
        """Await its `catch_up` before trusting it."""
        follower, ends = self.new_reader(fetch_wait=2), self.new_reader()
        self._stack.push_async_exit(follower)
        self._stack.push_async_exit(ends)
        control = Control(self.topics.control, self.producer, follower, ends)
        self.spawn(control.follow())
        return control

    def new_producer(self, *, linger: float, timeout: float | None) -> Producer:
        return Producer(self.kafka, linger=linger, timeout=timeout, replaceable=self._replaces_clients)

    def new_reader(self, fetch_wait: float = 0.05) -> Reader:
        """Use it with `async with`."""
        return Reader(self.kafka, self.topics.group("reader"), fetch_wait)

    async def enter(self, resource: contextlib.AbstractAsyncContextManager[T]) -> T:
        """Keep something open for as long as these connections are."""
        return await self._stack.enter_async_context(resource)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something in the background for as long as these connections are open."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
