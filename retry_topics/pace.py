"""How many replays may wait on a destination's topic: enough to keep it busy, and too few to hold up live events."""

import math
from collections import deque
from collections.abc import Collection, Iterable

from backbone.config import Destination

_AHEAD = 0.5
"""Seconds of work that a destination is given in advance, and so about the most that a live event waits."""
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
        self._quickest = math.inf
        """From sending a replay to seeing its attempt. For this long it is under way, and in nobody's way."""

    def note_sent(self, delivery_ids: Iterable[str], now: float) -> None:
        self.waiting |= dict.fromkeys(delivery_ids, now)

    def note_unattempted(self, delivery_ids: Collection[str], now: float) -> None:
        """The rest of `waiting` have been attempted."""
        took = [now - self.waiting[name] for name in self.waiting.keys() - delivery_ids]
        self._quickest = min([self._quickest, *took])
        if took:
            self._attempted.append((now, len(took)))
        while self._attempted and self._attempted[0][0] < now - self._quickest - _AHEAD:
            self._attempted.popleft()
        self.waiting = {name: at for name in delivery_ids if now - (at := self.waiting[name]) < _FORGET_AFTER}

    def room(self, least: int) -> int:
        """How many more to send now. However slow the destination is, `least` may wait."""
        return max(0, max(least, min(_MOST, sum(count for _, count in self._attempted))) - len(self.waiting))
