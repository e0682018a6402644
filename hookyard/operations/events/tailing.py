"""Following the event log, for `hookyard events tail`."""

import asyncio
from collections.abc import AsyncIterator, Callable

from msgspec import structs

from audit.database import Row
from audit.queries import following, history
from audit.queries.history import HistoryFilter
from backbone.runtime.waiting import retrying
from hookyard.operations.events import log
from hookyard.operations.operator import Operator

_PAGE = 2000
_POLL_EVERY = 0.3
_WATCHED_PER_SECOND = 10_000


async def tail(operator: Operator, wanted: HistoryFilter, last: int, started: Callable[[], None]) -> AsyncIterator[Row]:
    """The last few matches, and then each new one. It waits while PostgreSQL is unreachable."""
    recent = await log.events(operator, wanted, last + 1)
    shown = {row["id"] for row in recent.items[:last]}
    follower = _Follower(operator, wanted, recent.cursor)
    await follower.watch_earlier_events()
    started()
    for row in reversed(recent.items[:last]):
        yield row
    while True:
        for row in await retrying(follower.poll, "read the event log"):
            if row["id"] not in shown:
                yield row
        if follower.caught_up:
            await asyncio.sleep(_POLL_EVERY + len(follower.watched) / _WATCHED_PER_SECOND)


class _Follower:
    """A delivery's status changes after its event is recorded. So with a status in the filter, an event is watched
    until it matches or none of its deliveries is open."""

    def __init__(self, operator: Operator, wanted: HistoryFilter, cursor: str) -> None:
        self._operator, self._wanted, self._cursor = operator, wanted, cursor
        self.watched: set[str] = set()
        self.caught_up = False

    async def watch_earlier_events(self) -> None:
        for status in following.OPEN:
            if self._wanted.status not in (None, status):
                earlier = structs.replace(self._wanted, status=status)
                rows = await history.events(self._operator.database, earlier, _WATCHED_PER_SECOND)
                self.watched.update(row["id"] for row in rows)

    async def poll(self) -> list[Row]:
        database = self._operator.database
        page = await log.events(self._operator, structs.replace(self._wanted, status=None), _PAGE, after=self._cursor)
        rows = page.items
        if self._wanted.status is not None:
            candidates = [*self.watched, *(row["id"] for row in rows)]
            # In this order, a delivery that ends between the two queries is seen by the second.
            still_open = await following.with_open_deliveries(database, candidates)
            rows = await log.with_results(database, await following.among(database, self._wanted, candidates))
            self.watched = still_open - {row["id"] for row in rows}
        self._cursor, self.caught_up = page.cursor, page.next is None
        return rows
