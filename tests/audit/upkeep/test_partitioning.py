"""Partitions are added ahead of time, and a shorter retention gives the disk back."""

import io
import time

import pytest

from audit.backup.archive import Archive
from audit.backup.dump import dump
from audit.backup.load import load
from audit.database import Database, partitions
from audit.database.migrate import migrate
from audit.database.partitions import BODIES, FIRST, HISTORY, LAST, Partition
from audit.store.identity import KafkaIdentity
from audit.upkeep import emptying, partitioning, retention, yielding
from backbone.config.settings import DAY, Retention
from backbone.config.units import DurationOrNever
from backbone.model import ids
from tests.audit.upkeep.test_retention import _LETTER, NOW, add, kept

EVERYTHING = {"events", "bodies", "claims", "deliveries", "attempts"}
ON_DISK = "select sum(pg_total_relation_size(relid))::bigint from pg_partition_tree(%(table)s)"


@pytest.fixture
async def database(servers):
    """With partitions that begin 30, 20 and 10 days ago."""
    async with Database(servers.new_database()) as opened:
        await migrate(opened)
        async with opened.transaction() as session:
            for tables in (HISTORY, BODIES):
                for days in (30, 20, 10):
                    await partitions.split(session, tables, NOW - days * DAY)
        yield opened


def keeping(days):
    return Retention(bodies=DurationOrNever(days * DAY), history=DurationOrNever(days * DAY))


async def days_ago(database, tables):
    return [round((NOW - ids.time_of(it.start)) / DAY) for it in (await partitions.of(database, tables))[1:]]


async def test_a_shorter_retention_gives_the_disk_back_and_spares_unfinished_work(database):
    gone = [await add(database, days, count=800) for days in (35, 25, 15, 8)]
    spared = [await add(database, days, status="retrying") for days in (35, 25, 8)]
    spared += [letter := await add(database, 15, status="dead"), await add(database, 15, status=None)]
    spared += [await add(database, 1, count=20), replayed := await add(database, 25)]
    await database.execute(_LETTER, {"id": letter, "how": None})
    await database.execute("update deliveries set attempted_at = now() where event_id = %(id)s", {"id": replayed})
    before = {event: await kept(database, event) for event in spared}
    before[replayed].remove("bodies")
    size = await database.value(ON_DISK, {"table": "bodies"})

    deleted, _ = await retention.expire(database, keeping(5), NOW)

    assert "bodies" not in deleted, "they went with their partitions, and not row by row"
    assert await database.value(ON_DISK, {"table": "bodies"}) < size / 20
    assert [await days_ago(database, tables) for tables in (HISTORY, BODIES)] == [[10], [10]]
    assert {event: await kept(database, event) for event in spared} == before
    assert [await kept(database, event) - {"claims"} for event in gone] == [set()] * 4
    assert await database.value("select count(*) from events") == 26


async def test_the_history_goes_with_its_partition_too(database, monkeypatch):
    monkeypatch.setattr(emptying, "LEAST_GAIN", 2**17)
    await add(database, 25, count=1000)
    spared = await add(database, 25, status="dead")
    batch = "insert into events select received_at, 0, 1, 0, true, id || '-1', source, 'unrouted' from events"
    await database.execute(f"{batch} where id = %(id)s", {"id": spared})  # Its id begins with the spared one's.

    assert not (await retention.expire(database, keeping(5), NOW)).deleted

    assert await kept(database, spared) == EVERYTHING
    for table in HISTORY:
        assert await database.value(f"select count(*) from {table}") == 1


async def test_work_that_begins_while_a_partition_is_looked_at_is_spared(database, monkeypatch):
    replayed = await add(database, 25, count=800)
    late, unless_busy = [], yielding.unless_busy

    async def after_new_work(*arguments):
        await database.execute("insert into outbox values (%(id)s || '.crm.1', %(id)s, 'crm', '')", {"id": replayed})
        late.append(await add(database, 24, status="pending"))
        return await unless_busy(*arguments)

    monkeypatch.setattr(yielding, "unless_busy", after_new_work)
    await emptying.empty_expired(database, Retention(bodies=DurationOrNever(5 * DAY)), NOW)

    assert {row["event_id"] for row in await database.rows("select event_id from bodies")} == {replayed, *late}


async def test_a_partition_with_much_to_keep_is_not_copied(database, monkeypatch):
    monkeypatch.setattr(emptying, "MOST_KEPT", 10)
    await add(database, 25, count=800)
    await add(database, 25, status="retrying", count=11)
    deleted, _ = await retention.expire(database, Retention(bodies=DurationOrNever(5 * DAY)), NOW)
    assert (deleted["bodies"], await database.value("select count(*) from bodies")) == (800, 11)


async def test_a_long_query_is_not_waited_for(database):
    event = await add(database, 25)
    async with database.transaction() as analyst:
        await analyst.execute("select from analytics_bodies, analytics_attempts")
        await retention.expire(database, Retention(bodies=DurationOrNever(5 * DAY)), NOW)
        assert (await days_ago(database, BODIES), "bodies" in await kept(database, event)) == ([30, 20, 10], False)
    await retention.expire(database, Retention(bodies=DurationOrNever(5 * DAY)), NOW)
    assert await days_ago(database, BODIES) == [10]


async def test_a_partition_is_added_once_and_takes_the_rows_of_a_clock_that_is_far_ahead(database, monkeypatch):
    monkeypatch.setattr(partitioning, "SMALL", 0)
    events = [await add(database, days) for days in (1, -9000)]
    for _ in range(2):
        await partitioning.add(database, Retention(), NOW)
    assert [await days_ago(database, tables) for tables in (HISTORY, BODIES)] == [[30, 20, 10, -20], [30, 20, 10, -4]]
    assert [await kept(database, event) for event in events] == [EVERYTHING] * 2


async def test_a_restored_backup_has_its_partitions(database, servers):
    event, file = await add(database, 25), io.BytesIO()
    await dump(database, file, print)
    file.seek(0)
    async with Database(servers.new_database()) as other:
        await load(other, Archive(file), "hookyard", KafkaIdentity("cluster", None), print)
        assert [await days_ago(other, tables) for tables in (HISTORY, BODIES)] == [[30, 20, 10]] * 2
        assert await kept(other, event) == EVERYTHING


@pytest.mark.parametrize(("days", "most"), [(400, 20), (45, 17), (1, 16), (float("inf"), 22)])
def test_partitions_stay_few_and_the_last_stays_empty(days, most):
    existing, start = [Partition(FIRST, LAST, partitioning.SMALL)], time.time()
    for now in range(int(start), int(start + min(3 * days, 1200) * DAY), 3000):
        if moment := partitioning.next_start(existing, days * DAY, now):
            existing.append(Partition(ids.first_id_at(moment), LAST, 0))
        while existing[2:] and ids.time_of(existing[2].start) <= now - days * DAY:
            del existing[1]
        assert len(existing) <= most and ids.time_of(existing[-1].start) > now + 3000


def test_a_small_table_stays_whole():
    assert partitioning.next_start([Partition(FIRST, LAST, partitioning.SMALL - 1)], 400 * DAY, NOW) is None
