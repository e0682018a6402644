"""The hint behind `200 duplicate`. It decides only the answer: fan-out decides what is delivered."""

import asyncio
import contextlib
from time import monotonic

from audit.database import Database, Session
from audit.store.claims import find_duplicates
from backbone.model.errors import UserError
from backbone.model.records import Received

Events = list[tuple[Received, bytes]]
DuplicateIds = asyncio.Future[set[str]]

_REMEMBERED = 16_000
"""At least this many of the latest events stay in memory, to cover the time until fan-out has stored them."""
_TIMEOUT = 0.2
_BETWEEN_QUERIES = 0.005
"""From the start of one to the start of the next."""
_HEAD_START = 0.001
"""For the events to leave for Kafka first: preparing a query holds the GIL, which the producer's thread needs."""


class Duplicates:
    """Looks events up in PostgreSQL, in batches, while Kafka stores the events."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._recent, self._older = set[int](), set[int]()
        self._batch: Events = []
        self._next: DuplicateIds | None = None
        self._due = asyncio.Event()
        self._next_query_at = 0.0
        self._responsive = False
        """False while PostgreSQL is unreachable or a query is overdue. No request waits for it then."""

    def look_up(self, events: Events) -> DuplicateIds | None:
        """Add the events to the next query. If PostgreSQL does not answer in time, the result is empty."""
        if not self._responsive or all(received.event.key == received.event.id for received, _ in events):
            return None
        self._batch += events
        if self._next is None:
            self._next = self._loop.create_future()
            timer = self._loop.call_later(_TIMEOUT, self._time_out, self._next)
            self._next.add_done_callback(lambda _: timer.cancel())
            self._loop.call_later(max(_HEAD_START, self._next_query_at - monotonic()), self._due.set)
        return self._next

    async def all_seen_before(self, events: Events, lookup: DuplicateIds | None) -> bool:
        """Call it only once the events are stored, because it also remembers them."""
        new = {received.event.id for received, _ in events if self._remember(received)}
        found = await asyncio.shield(lookup) if new and lookup else set()
        return bool(events) and new <= found

    async def run(self, database: Database) -> None:
        while True:
            with contextlib.suppress(UserError):
                async with database.session() as session:
                    while True:
                        await self._query(session)
                        await self._due.wait()
            self._responsive = False
            await asyncio.sleep(1)

    async def _query(self, session: Session) -> None:
        batch, result, self._batch, self._next = self._batch, self._next, [], None
        self._due.clear()
        self._next_query_at = monotonic() + _BETWEEN_QUERIES
        found = await find_duplicates(session, batch)
        self._responsive = True
        if result and not result.done():
            result.set_result(found)

    def _time_out(self, result: DuplicateIds) -> None:
        if not result.done():
            result.set_result(set())
            self._responsive = False

    def _remember(self, received: Received) -> bool:
        """Whether the event is new to this process."""
        if (key := hash(received.identity)) in self._recent or key in self._older:
            return False
        self._recent.add(key)
        if len(self._recent) == _REMEMBERED:
            self._recent, self._older = set(), self._recent
        return True
