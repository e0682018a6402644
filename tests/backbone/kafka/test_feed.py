"""A feed against a made-up partition and clock: what it hands out, what it holds, and when it holds back."""

import asyncio
import math
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backbone.kafka.crash_guard import CrashGuard
from backbone.kafka.feed import LARGE_RECORD, MAX_UNCOMMITTED, Feed, SharedState
from backbone.kafka.window import Window, finished_beyond


class Record:
    def __init__(self, offset, size=10):
        self.offset, self.size = offset, size


class NoGuard(CrashGuard):
    """Holds nothing back and writes no note."""

    def may_start(self, *_):
        return True


@pytest.fixture
def clock():
    time = SimpleNamespace(now=100.0)
    with patch("backbone.kafka.feed.monotonic", lambda: time.now):
        yield time


def feed_of(count, fail=pytest.fail, lease_ends=math.inf):
    feed = Feed("topic", 0, Window(), SharedState(fail, math.inf, lease_ends=lease_ends), NoGuard())
    for offset in range(count):
        feed.offer(Record(offset))
    return feed


class Partition:
    """Does for a feed what the consumer does: fetches on from where it is, and seeks back when there is room."""

    def __init__(self, sizes, shared):
        self.sizes, self.shared, self.committed = sizes, shared, (0, "")
        self.assign()

    def assign(self):
        self.feed = Feed("topic", 0, Window(*self.committed), self.shared, NoGuard())
        self.position = self.committed[0]

    def fetch(self, count):
        if not self.feed.accepting and self.feed.has_room():
            self.position = self.feed.window.next
            self.feed.resumed()
        for offset in range(self.position, min(self.position + count, len(self.sizes))):
            self.feed.offer(Record(offset, self.sizes[offset]))
            self.position = offset + 1
        self.feed.stop_if_full()

    def commit(self, stored=True):
        offer = self.feed.begin_commit()
        self.feed.end_commit(stored)
        self.committed = offer if stored else self.committed


STEPS = ["fetch", "take", "finish"] * 3 + ["commit", "refused commit", "pause", "drop_buffer", "hand over", "crash"]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([10, 10, 10, 400, LARGE_RECORD + 1, 2 * LARGE_RECORD]), min_size=10, max_size=40),
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 12)), min_size=20, max_size=120),
)
def test_every_record_is_handed_out_and_only_a_crash_hands_one_out_again(sizes, steps):
    shared = SharedState(
        pytest.fail, large_budget=3 * LARGE_RECORD, max_bytes_per_feed=2 * LARGE_RECORD + 1000, lease_ends=math.inf
    )
    partition, running, finished = Partition(sizes, shared), [], set()

    def take(count):
        while count and (record := partition.feed.take()):
            assert record.offset not in finished | {other.offset for other in running}
            running.append(record)
            count -= 1

    def finish(index=0):
        partition.feed.finish(record := running.pop(index))
        finished.add(record.offset)

    def committed():
        return {*range(partition.committed[0]), *finished_beyond(*partition.committed)}

    with patch("backbone.kafka.feed.monotonic", lambda: 100.0):
        for step, number in steps:
            feed = partition.feed
            match step:
                case "fetch":
                    partition.fetch(number)
                case "take":
                    take(number)
                case "finish" if running:
                    finish(number % len(running))
                case "commit" | "refused commit":
                    partition.commit(stored=step == "commit")
                case "pause" | "drop_buffer":
                    getattr(feed, step)()
                case "hand over":
                    feed.close()
                    while running:
                        finish()
                    partition.commit()
                    assert (feed.held_bytes, committed()) == (0, finished)
                    partition.assign()
                case "crash":
                    feed.release_all()
                    running.clear()
                    finished &= committed()
                    partition.assign()
            assert committed() <= finished
            assert partition.feed.needs_commit or committed() == finished
            assert 0 <= shared.large_held <= shared.large_budget

        for _ in range(len(sizes) + 2):
            take(len(sizes))
            while running:
                finish()
            partition.fetch(len(sizes))
        partition.commit()
    assert finished == set(range(len(sizes)))
    assert (partition.committed, partition.feed.held_bytes, shared.large_held) == ((len(sizes), ""), 0, 0)


def test_nothing_starts_while_finished_work_has_been_uncommitted_for_a_second(clock):
    feed = feed_of(3)
    feed.finish(feed.take())
    clock.now += MAX_UNCOMMITTED
    assert feed.take() is None

    feed.begin_commit()
    assert feed.take() is None
    feed.end_commit(stored=False)
    assert feed.take() is None

    feed.begin_commit()
    feed.end_commit(stored=True)
    assert feed.take().offset == 1


def test_nothing_starts_after_a_stall_until_the_group_has_answered(clock):
    feed = feed_of(2, lease_ends=clock.now + 5)
    assert feed.take() and not feed.awaits_commit
    clock.now += 6
    assert feed.take() is None
    assert feed.awaits_commit


async def test_work_is_finished_only_when_all_that_it_produced_is_stored(clock):
    feed, sends = feed_of(2), [asyncio.Future(), asyncio.Future()]
    feed.finish_after(feed.take(), sends)
    sends[0].set_result(None)
    await asyncio.sleep(0)
    assert feed.window.commit() == (0, "")
    clock.now += MAX_UNCOMMITTED
    assert feed.take() is None

    sends[1].set_result(None)
    await asyncio.sleep(0)
    assert feed.window.commit() == (1, "")


async def test_a_batch_that_waits_for_one_send_is_finished_with_it(clock):
    feed, send = feed_of(4), asyncio.Future()
    feed.finish_all_after(await feed.take_batch(3, 2**20), [send])
    clock.now += MAX_UNCOMMITTED
    assert (feed.window.commit(), feed.take()) == ((0, ""), None)

    send.set_result(None)
    await asyncio.sleep(0)
    assert (feed.window.commit(), feed.held_bytes) == ((3, ""), 10)


async def test_a_refused_record_fails_the_consumer_and_finishes_nothing():
    problems, send = [], asyncio.Future()
    feed = feed_of(1, problems.append)
    feed.finish_after(feed.take(), [send])
    send.set_result("not authorized")
    await asyncio.sleep(0)
    assert (problems, feed.window.commit()) == (["not authorized"], (0, ""))


def test_work_on_a_log_that_was_made_anew_finishes_none_of_the_new_records():
    feed = feed_of(2)
    old = feed.take(), feed.take()
    feed.offer(Record(0))
    for record in old:
        feed.finish(record)
    assert feed.window.commit() == (0, "")
    assert feed.take().offset == 0
