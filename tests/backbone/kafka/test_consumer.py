"""The consumer runner on a real broker."""

import asyncio
import secrets
import traceback
from collections import Counter

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from structlog.testing import capture_logs

from backbone.kafka.admin import Admin, Committed
from backbone.kafka.consumer import Consumer
from backbone.kafka.feed import MAX_RECORDS
from backbone.model.errors import UserError
from tests.support.waiting import until


class Group:
    """A topic of two partitions, and the members that read it."""

    def __init__(self, settings):
        self.settings, self.topic = settings, f"t{secrets.token_hex(4)}.runner"
        self.admin, self.members = AdminClient(settings), []
        self.admin.create_topics([NewTopic(self.topic, 2, 1)])[self.topic].result()
        self.topics, self.done = [self.topic], Counter()

    def produce(self, partition, count):
        producer = Producer({**self.settings, "enable.idempotence": True})
        for _ in range(count):
            producer.produce(self.topic, b"body", partition=partition)
        assert producer.flush(30) == 0

    def join(self, work):
        member = Consumer(self.settings, self.topic, work, topics=lambda: self.topics, fetch_wait=0.05)
        member.stopping = asyncio.Event()
        member.task = asyncio.create_task(member.run(member.stopping))
        self.members.append(member)
        return member

    async def stop(self, member):
        member.stopping.set()
        await member.task

    def finish(self, feed, record):
        self.done[record.partition, record.offset] += 1
        feed.finish(record)

    async def finish_all(self, feed):
        while batch := await feed.take_batch(500, 2**20):
            for record in batch:
                self.finish(feed, record)


@pytest.fixture
async def group(servers):
    made = Group(servers.kafka)
    yield made
    await asyncio.gather(*map(made.stop, made.members), return_exceptions=True)
    for deleted in made.admin.delete_topics(list({made.topic, *made.topics})).values():
        deleted.result()


async def soon(condition, what):
    await asyncio.to_thread(until, condition, what)


def once(*counts):
    return {(partition, offset): 1 for partition, count in enumerate(counts) for offset in range(count)}


async def test_the_next_owner_does_only_what_was_left_unfinished(group):
    async def skip_every_tenth(feed):
        while batch := await feed.take_batch(500, 2**20):
            for record in batch:
                if record.offset % 10:
                    group.finish(feed, record)

    group.produce(0, 200)
    first = group.join(skip_every_tenth)
    await soon(lambda: len(group.done) == 180, "all but every tenth")
    await group.stop(first)

    group.produce(0, 1)
    group.join(group.finish_all)
    await soon(lambda: (0, 200) in group.done, "the last record")
    assert group.done == once(201)


async def test_a_stuck_partition_holds_a_bounded_window_and_delays_no_other(group):
    release = asyncio.Event()

    async def work(feed):
        if feed.partition == 0:
            await release.wait()
        await group.finish_all(feed)

    group.produce(0, 3 * MAX_RECORDS)
    member = group.join(work)
    await soon(lambda: (feed := member.feeds.get((group.topic, 0))) and not feed.accepting, "the window to fill")
    group.produce(1, 100)
    await soon(lambda: len(group.done) == 100, "the other partition")
    assert member.feeds[group.topic, 0].buffered < 2 * MAX_RECORDS

    release.set()
    await soon(lambda: len(group.done) == 3 * MAX_RECORDS + 100, "the backlog")
    assert group.done == once(3 * MAX_RECORDS, 100)


async def test_members_that_join_and_leave_repeat_nothing(group):
    pause = 0.02

    async def slowly(feed):
        while batch := await feed.take_batch(1, 2**20):
            await asyncio.sleep(pause)
            group.finish(feed, batch[0])

    for partition in (0, 1):
        group.produce(partition, 3000)
    old = group.join(slowly)
    for wait_for_its_share in (True, False, False):
        await soon(lambda old=old: len(old.feeds) == 2, "one member to own both partitions")
        new = group.join(slowly)
        if wait_for_its_share:
            await soon(lambda new=new: len(new.feeds) == 1, "a partition to move")
        else:
            await new.joined.wait()
        await group.stop(old)
        old = new
    pause = 0
    await soon(lambda: len(group.done) == 6000, "every record")
    assert group.done == once(3000, 3000)


async def test_records_that_come_one_by_one_are_committed_and_survive_a_change_of_owner(group):
    async def produce_singly():
        while not enough.is_set():
            producer.produce(group.topic, b"body", partition=(partition := int(sent[0] > sent[1])))
            sent[partition] += 1
            await asyncio.sleep(0.005)

    producer, admin = Producer({**group.settings, "enable.idempotence": True, "linger.ms": 0}), Admin(group.settings)
    sent, enough = [0, 0], asyncio.Event()
    producing = asyncio.create_task(produce_singly())
    old = group.join(group.finish_all)
    await soon(lambda: len(group.done) > 50, "some records")
    async with asyncio.timeout(45):
        while sum(it.offset for it in (await admin.committed(group.topic)).values()) <= 50:
            await asyncio.sleep(0.05)
    new = group.join(group.finish_all)
    await soon(lambda: len(new.feeds) == 1, "a partition to move")
    await group.stop(old)
    enough.set()
    await producing

    await soon(lambda: len(group.done) == sum(sent), "every record")
    assert group.done == once(*sent)


async def test_a_record_after_a_quiet_time_waits_for_a_commit_and_for_no_further_poll(group):
    def receive(wait):
        calls.append("a record" if (messages := real_receive(wait)) else "nothing")
        return messages

    def commit(offsets):
        calls.append("commit")
        return real_commit(offsets)

    calls = []
    group.produce(0, 1)
    member = group.join(group.finish_all)
    await soon(lambda: group.done and not member.feeds[group.topic, 0].guard.committed.crashes, "its last commit")
    real_receive, real_commit = member._receive, member._commit_offsets
    member._receive, member._commit_offsets, member._shared.lease_ends = receive, commit, 0.0
    await soon(lambda: calls, "a poll")

    group.produce(0, 1)
    await soon(lambda: len(group.done) == 2, "the second record")
    assert calls[calls.index("a record") + 1] == "commit"


async def test_replacing_a_topic_commits_its_started_work_and_loses_no_session(group):
    async def finish_at_the_close(feed):
        taken.extend(batch := await feed.take_batch(1, 2**20))
        while not feed.closed:
            await feed.changed()
        for record in batch:
            group.finish(feed, record)

    taken, other = [], f"{group.topic}-other"
    group.produce(0, 1)
    member = group.join(finish_at_the_close)
    await soon(lambda: taken, "a record to be taken")
    group.admin.create_topics([NewTopic(other, 1, 1)])[other].result()
    with capture_logs() as logged:
        group.topics = [other]
        await soon(lambda: list(member.feeds) == [(other, 0)], "only the new topic to be assigned")

    assert not [line for line in logged if "lost the group session" in line["event"]]
    assert (await Admin(group.settings).committed(group.topic))[group.topic, 0].offset == 1


async def test_a_member_has_left_when_it_stops_and_no_callback_ran_while_its_client_was_shut_down(group):
    """Such a callback freezes the process about once in 6,000 stops that meet a rebalance."""

    class Watched:
        def __init__(self, client):
            self.client = client

        def __getattr__(self, name):
            assert name != "close"
            return getattr(self.client, name)

    member = group.join(group.finish_all)
    member._client = Watched(member._client)
    await soon(lambda: len(member.feeds) == 2, "its partitions")

    def members():
        return len(group.admin.describe_consumer_groups([group.topic])[group.topic].result().members)

    assert members() == 1
    await group.stop(member)
    assert members() == 0


async def test_no_probe_is_made_inside_a_rebalance_callback(group):
    """After one, the next callback of the same poll aborts the process."""

    async def schedule_a_probe(feed):
        [record] = await feed.take_batch(1, 2**20)
        while not feed.closed:
            await feed.changed()
        for _ in range(2):  # The first is skipped, because a record has just arrived.
            member._thread.schedule_probe(group.topic)
        group.finish(feed, record)

    def probe(_):
        callers.append({frame.name for frame in traceback.extract_stack()})

    callers = []
    group.produce(0, 1), group.produce(1, 1)
    member = group.join(schedule_a_probe)
    member._thread._probe = probe
    await soon(lambda: sum(feed.held_bytes > 0 for feed in member.feeds.values()) == 2, "both records")
    group.join(group.finish_all)
    await soon(lambda: callers, "the probe")

    assert not any("_poll" in names for names in callers)


async def test_a_last_commit_that_is_refused_is_made_again(group):
    async def finish_at_the_stop(feed):
        batch = await feed.take_batch(1, 2**20)
        taken.extend(batch)
        while not feed.closed:
            await feed.changed()
        for record in batch:
            group.finish(feed, record)

    taken = []
    group.produce(0, 2)
    first = group.join(finish_at_the_stop)
    await soon(lambda: taken, "a record to be taken")
    store, refusals = first._commit_offsets, iter(range(3))
    first._commit_offsets = lambda offsets: (
        store(offsets) if next(refusals, None) is None else set()
    )  # As in a rebalance.
    await group.stop(first)

    group.join(group.finish_all)
    await soon(lambda: (0, 1) in group.done, "the second record")
    assert group.done == once(2)


async def test_work_that_fails_ends_the_consumer_with_the_rest_committed(group):
    async def fail_at_the_third(feed):
        while batch := await feed.take_batch(1, 2**20):
            if batch[0].offset == 2:
                raise ZeroDivisionError
            group.finish(feed, batch[0])

    group.produce(0, 5)
    with pytest.raises(ZeroDivisionError):
        await group.join(fail_at_the_third).task

    group.join(group.finish_all)
    await soon(lambda: (0, 4) in group.done, "the last record")
    assert group.done == once(5)


async def test_a_wrong_setting_is_no_records_fault(group):
    async def fail(feed):
        if await feed.take_batch(1, 2**20):
            raise UserError("permission denied")

    group.produce(0, 1)
    with pytest.raises(UserError):
        await group.join(fail).task
    member = group.join(lambda feed: asyncio.sleep(0))
    await member.joined.wait()
    assert member.feeds[group.topic, 0].guard.committed.crashes == 0


async def test_the_admin_reads_what_is_committed_and_finished_beyond_it(group):
    async def skip_the_second(feed):
        while batch := await feed.take_batch(1, 2**20):
            if batch[0].offset != 1:
                group.finish(feed, batch[0])

    admin = Admin(group.settings)
    assert await admin.committed(group.topic) == {}
    group.produce(0, 4)
    member = group.join(skip_the_second)
    await soon(lambda: len(group.done) == 3, "three records")
    await group.stop(member)
    assert (await admin.committed(group.topic))[group.topic, 0] == Committed(1, frozenset({2, 3}))
