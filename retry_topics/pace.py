"""How many replays may wait on a destination's topic: enough to keep it busy, and too few to hold up live events."""

from collections import deque
from collections.abc import Collection, Iterable

from backbone.config import Destination

_AHEAD = 0.6
"""Seconds of work that a destination is given in advance, and so about the most that a live event waits.

It must exceed the time in which an attempt reaches PostgreSQL, or the destination would idle meanwhile.
"""
_MOST = 2000
_FORGET_AFTER = 300.0
"""Seconds. A replay that is never attempted must not stop the others for good."""


def first_round(destination: Destination) -> int:
    """How many replays a destination can be given at once without live events waiting much behind them."""
    return max(1, int(min(destination.concurrency, destination.rate_limit or destination.concurrency)))


class Pace:
    def __init__(self) -> None:
        self.waiting: dict[str, float] = {}
        """When each replay that has no attempt yet was sent."""
        self._attempted: deque[tuple[float, int]] = deque()

    def note_sent(self, delivery_ids: Iterable[str], now: float) -> None:
        self.waiting |= dict.fromkeys(delivery_ids, now)

    def note_unattempted(self, delivery_ids: Collection[str], now: float) -> None:
        """The rest of `waiting` have been attempted."""
        self._attempted.append((now, len(self.waiting) - len(delivery_ids)))
        while self._attempted[0][0] < now - _AHEAD:
            self._attempted.popleft()
        self.waiting = {name: at for name in delivery_ids if now - (at := self.waiting[name]) < _FORGET_AFTER}

    def room(self, least: int) -> int:
        """How many more to send now. However slow the destination is, `least` may wait."""
        return max(0, max(least, min(_MOST, sum(count for _, count in self._attempted))) - len(self.waiting))
