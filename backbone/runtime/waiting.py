"""Retries and timeouts for calls to Kafka and PostgreSQL. Failed deliveries use the retry topics instead."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import structlog
import tenacity

from backbone.model.errors import Unavailable

log = structlog.get_logger()

T = TypeVar("T")

_FIRST_WARNING_AFTER = 8.0
"""Seconds. A normal start or restart of a server takes less, and so logs no warning."""
_WARN_EVERY = 60.0
_EARLY = 0.005
"""A timer can end a moment early, and must not then end again for the same tick."""


async def retrying(call: Callable[[], Awaitable[T]], doing: str, give_up: Callable[[], bool] = lambda: False) -> T:
    """Call again while it raises Unavailable, until `give_up()` is true. `doing` completes the log's "waiting to"."""
    try:
        return await call()
    except Unavailable:
        pass
    next_warning = _FIRST_WARNING_AFTER

    def warn(state: tenacity.RetryCallState) -> None:
        nonlocal next_warning
        if state.outcome and (waited := state.seconds_since_start or 0) >= next_warning:
            next_warning = waited + _WARN_EVERY
            log.warning(f"waiting to {doing}", problem=str(state.outcome.exception()))

    async for attempt in tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(Unavailable),
        wait=tenacity.wait_exponential(multiplier=0.05, max=0.5),
        stop=lambda _: give_up(),
        before_sleep=warn,
        reraise=True,
    ):
        with attempt:
            result = await call()
    return result


async def wait_for_event(event: asyncio.Event, timeout: float) -> bool:
    """Whether the event was set before the timeout."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    return event.is_set()


def until_tick(every: float, now: float) -> float:
    """Seconds from `now` to the next multiple of `every`."""
    return every + _EARLY - (now + _EARLY) % every


async def next_tick(every: float, or_event: asyncio.Event | None = None) -> None:
    """Sleep between two runs of a periodic job, until the machine's monotonic clock is at a multiple of `every`.

    So the jobs of all processes wake together. At rest, waking costs them and the servers more than their work does.
    """
    seconds = until_tick(every, time.monotonic())
    await (wait_for_event(or_event, seconds) if or_event else asyncio.sleep(seconds))


async def with_timeout(call: Coroutine[Any, Any, T], seconds: float, server: str) -> T:
    """Raise Unavailable on timeout. `asyncio.wait_for` would also wait for a frozen server to confirm the cancel."""
    task = asyncio.create_task(call)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    try:
        if not (await asyncio.wait([task], timeout=seconds))[0]:
            raise Unavailable(f"{server} has not answered within {seconds:g}s")
        return task.result()
    finally:
        task.cancel()
