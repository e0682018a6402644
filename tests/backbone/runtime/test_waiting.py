import asyncio

import pytest

from backbone.runtime.waiting import next_tick, until_tick


@pytest.mark.parametrize(
    ("every", "now", "wait"),
    [(3, 300.2, 2.8), (3, 302.9, 0.1), (0.5, 300.2, 0.3), (3, 300, 3), (3, 299.999, 3.001)],
)
def test_a_job_wakes_at_the_next_multiple_and_not_twice_for_one(every, now, wait):
    assert until_tick(every, now) == pytest.approx(wait)


async def test_an_event_ends_the_wait_for_a_tick():
    event = asyncio.Event()
    asyncio.get_running_loop().call_soon(event.set)
    await asyncio.wait_for(next_tick(10**12, event), 60)
    assert event.is_set()
