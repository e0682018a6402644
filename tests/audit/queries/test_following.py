"""Whoever follows the log gets every event once, in whatever order their transactions commit."""

import asyncio
import random
import time

import pytest

from audit.database import Database
from audit.database import migrate as migrations
from audit.database.migrate import known, migrate
from audit.queries import following, symptoms
from audit.queries.following import Cursor
from audit.queries.history import HistoryFilter
from backbone.model import ids

INSERT = """
insert into events (id, received_at, log_offset, size, verified, source, outcome)
select unnest(%(ids)s::text[]), now(), 0, 0, true, %(source)s, 'unrouted'
"""
EVERYTHING = HistoryFilter()


@pytest.fixture(scope="module")
def url(servers):
    return servers.new_database()


@pytest.fixture
async def database(url):
    async with Database(url, connections=6) as database:
        await migrate(database)
        await database.execute("delete from events")
        yield database


async def record(session, *seconds_ago, source="shop"):
    made = [ids.new_id(time.time() - seconds) for seconds in seconds_ago]
    await session.execute(INSERT, {"ids": made, "source": source})
    return made


async def read(database, after, wanted=EVERYTHING, limit=1000):
    """The ids of one page, and the cursor after it."""
    found = await following.events(database, wanted, after, await following.end_of_log(database), limit)
    return [row["id"] for _, row in found], str(found[-1][0]) if found else after


async def test_an_event_that_is_recorded_late_follows_a_cursor_and_an_id(database):
    (prompt,) = await record(database, 0)
    seen, cursor = await read(database, "0")
    late = await record(database, 7 * 86400, 60)
    assert seen == [prompt]
    assert (await read(database, cursor))[0] == (await read(database, prompt))[0] == late
    assert (await read(database, late[-1]))[0] == []


async def test_only_a_transaction_that_records_events_holds_readers_back_and_it_holds_no_writer_back(database):
    async with database.transaction() as unrelated:
        await unrelated.execute("update ledger set due_at = due_at")
        first = await record(database, 0)
        async with database.transaction() as slow:
            second = await record(slow, 0)
            third = await record(database, 0)
            seen, cursor = await read(database, "0")
        assert (seen, (await read(database, cursor))[0]) == (first, second + third)


async def test_many_writers_at_once(database):
    chance, written, seen, cursor = random.Random(1), [], [], "0"

    async def write():
        for _ in range(25):
            async with database.transaction() as session:
                written.extend(await record(session, *(chance.uniform(0, 600) for _ in range(3))))
                await asyncio.sleep(chance.uniform(0, 0.01))

    writers = asyncio.gather(*(write() for _ in range(4)))
    while True:
        finished = writers.done()
        page, cursor = await read(database, cursor, limit=7)
        seen += page
        if finished and not page:
            break
    await writers
    assert (len(seen), set(seen)) == (300, set(written))


async def test_a_cursor_outlives_a_restore_that_sets_the_sequence_back(database):
    await record(database, 0)
    in_the_backup = await database.value("select last_value from event_positions")
    for _ in range(5):
        await record(database, 0)
    _, cursor = await read(database, "0")
    await database.execute("delete from events where position > %(last)s", {"last": in_the_backup})
    await database.execute("select setval('event_positions', %(last)s)", {"last": in_the_backup})
    rebuilt = await record(database, 30)
    assert (await read(database, cursor))[0] == rebuilt


async def test_positions_grow_after_the_clock_has_stepped_back(database):
    await database.execute("select setval('event_positions', last_value + 3600e6::bigint) from event_positions")
    await record(database, -3600)
    _, cursor = await read(database, "0")
    later = await record(database, 0)
    assert (await read(database, cursor))[0] == later


async def test_a_time_or_a_filter_chooses_where_to_begin(database):
    recent = await record(database, 10, source="rare")
    older = await record(database, 20, 86400)
    a_minute_ago = time.time() - 60
    assert (await read(database, ids.first_id_at(a_minute_ago)))[0] == [*recent, older[0]]
    assert (await read(database, "0", HistoryFilter(since=a_minute_ago)))[0] == [*recent, older[0]]
    assert (await read(database, "0", HistoryFilter(source="rare")))[0] == recent
    assert (await read(database, str(Cursor())))[0] == [*recent, *sorted(older)]


async def test_events_from_before_the_migration_come_first(servers, monkeypatch):
    async with Database(servers.new_database()) as database:
        with monkeypatch.context() as patch:
            patch.setattr(migrations, "known", lambda: {name: sql for name, sql in known().items() if name < "0007"})
            await migrate(database)
        old = await record(database, 30, 20, 10)
        await migrate(database)
        new = await record(database, 25)
        assert (await read(database, "0"))[0] == old + new
        assert (await read(database, old[1]))[0] == [old[2], *new]
        assert (await read(database, old[1][:13]))[0] == old[1:]
        assert (await symptoms.new_accepted(database, 0))[1][0].count == len(new), "the old ones are no news"
