"""Replays keep a destination busy, although their attempts are seen late, and live events wait little behind them."""

from collections import deque
from itertools import count, islice

import pytest

from retry_topics.pace import Pace

STEP, LEAST = 0.05, 8


def simulate(per_second, seen_after, seconds):
    """The deliveries a second over the last half, and the longest queue, in seconds of work."""
    pace, names, queue, attempted_at, credit, longest = Pace(), count(), deque(), {}, 0, 0
    for now in (step * STEP for step in range(int(seconds / STEP))):
        queue += (sent := list(islice(names, pace.room(LEAST))))
        pace.note_sent(sent, now)
        longest, credit = max(longest, len(queue)), credit % 1 + per_second * STEP
        attempted_at |= {queue.popleft(): now for _ in range(min(len(queue), int(credit)))}
        pace.note_unattempted([name for name in pace.waiting if attempted_at.get(name, now) > now - seen_after], now)
    return sum(at >= seconds / 2 for at in attempted_at.values()) / (seconds / 2), longest / per_second


@pytest.mark.parametrize(("per_second", "seen_after"), [(10, 0.3), (200, 0.3), (3000, 0.3), (100, 1.5)])
def test_a_destination_gets_all_that_it_can_take_and_under_a_second_in_advance(per_second, seen_after):
    rate, longest_wait = simulate(per_second, seen_after, seconds=40 * seen_after)
    assert rate >= 0.95 * per_second
    assert longest_wait < 1


def test_a_destination_that_takes_nothing_gets_no_more_for_five_minutes():
    pace = Pace()
    pace.note_sent("ab", 0)
    pace.note_unattempted("ab", 299)
    assert pace.room(2) == 0
    pace.note_unattempted("ab", 300)
    assert pace.room(2) == 2
