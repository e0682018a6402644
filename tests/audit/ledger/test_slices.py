"""A check of a history that is longer than a slice: what it reads, counts and finds, with no stage running."""

import random
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from audit.database import Database
from audit.database.migrate import migrate
from audit.erasure import scrub
from audit.ledger import inspection, slices
from audit.store import dead_letters, outbox, results
from audit.store.dead_letters import LetterFilter
from audit.upkeep import retention
from backbone.config.settings import DAY, Retention
from backbone.config.units import DurationOrNever
from backbone.model import ids
from backbone.model.records import Attempt, DeadLetter, Delivery, Event
from backbone.runtime.connections import Connections
from hookyard.operations.operator import Operator
from hookyard.operations.storage import ledger
from tests.audit.ledger.filling import fill

NOW = time.time()
RECORD = SimpleNamespace(partition=0, offset=0, body=b"")

EVERY_ROW = """
select outcome as name, count(*) from events group by 1
union all
select case when status in ('pending', 'retrying') then 'waiting.' || d.destination
    when status = 'dead' and resolution = 'replayed' then 'replayed' else status end, count(*)
from deliveries d left join dead_letters on delivery_id = id group by 1
"""
LATE = """
with event as (
    insert into events (id, received_at, log_offset, size, verified, source, outcome, key)
    values (%(id)s, now(), 0, 2, true, 'shop', %(outcome)s, %(id)s)
)
insert into deliveries (id, event_id, destination, source)
select %(id)s || '.crm', %(id)s, 'crm', 'shop' where %(outcome)s = 'routed'
"""
ROWS_READ = """
select sum(pg_stat_get_tuples_returned(part.oid))::int
from pg_class t, lateral (select t.oid union select indexrelid from pg_index where indrelid = t.oid) as part
where relnamespace = 'hookyard'::regnamespace and relkind = 'r' and relname <> 'ledger_slices'
"""
OPEN = "select {} as id from open_dead_letters"
OLD_EVENT = "select id from events where log_offset = %(number)s"


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(slices, "SIZE", 100)


@pytest.fixture
async def database(servers):
    async with Database(servers.new_database()) as opened:
        await migrate(opened)
        await fill(opened, 1000, NOW - 100 * DAY, 99)
        await slices.count(opened)
        yield opened


@pytest.fixture
async def operator(new_gateway):
    gateway = new_gateway(destinations={"crm": {"url": "http://127.0.0.1:9/"}})
    async with Connections(gateway.config) as connections, Database(gateway.postgres_url) as database:
        await migrate(database)
        await (made := Operator(connections, database, "test")).ensure_topics()
        yield made


async def every_row(database):
    return Counter({row["name"]: row["count"] for row in await database.rows(EVERY_ROW)})


async def attempt(database, delivery_id, outcome):
    made = Attempt(
        id=ids.new_id(NOW), delivery_id=delivery_id, destination="crm", number=1, at=NOW, duration=0, outcome=outcome
    )
    await results.store_attempts(database, [(RECORD, made)])


class Changes:
    """What can happen to an old part of the history. Each method changes something if it can."""

    def __init__(self, database, chance):
        self.database, self.chance, self.days_kept = database, chance, 100

    async def pick(self, sql):
        return self.chance.choice([row["id"] for row in await self.database.rows(f"{sql} order by 1")] or [""])

    async def arrive_late(self):
        made = ids.new_id(NOW - self.chance.uniform(0, 100) * DAY)
        outcome = self.chance.choice(["routed"] * 6 + ["duplicate", "unrouted", "rejected", "handshake", "batch"])
        await self.database.execute(LATE, {"id": made, "outcome": outcome})
        if outcome == "routed" and self.chance.random() < 0.3:
            await attempt(self.database, f"{made}.crm", "delivered")

    async def be_replayed(self):
        event = await self.pick(
            self.chance.choice(["select id from events where outcome = 'routed'", OPEN.format("event_id")])
        )
        if event:
            [made] = await outbox.plan(self.database, [outbox.Replay(event, "shop", "crm", False)], "job")
            await outbox.mark_sent(self.database, [made])
            await attempt(self.database, made, self.chance.choice(["delivered", "retrying", "dead"]))

    async def be_attempted(self):
        if waiting := await self.pick("select id from deliveries where status in ('pending', 'retrying')"):
            await attempt(self.database, waiting, self.chance.choice(["delivered", "dead", "dead", "filtered"]))

    async def get_a_letter(self):
        if dead := await self.pick(f"select id from deliveries d where {slices.LACKS_LETTER}"):
            details = {"source": "shop", "key": "k", "provider_event_id": None, "type": None, "headers": []}
            event = Event(id=dead.partition(".")[0], received_at=NOW, verified=True, **details)
            delivery = Delivery(id=dead, destination="crm", event=event)
            letter = DeadLetter(delivery=delivery, at=NOW, reason="exhausted", error="")
            await results.store_dead_letters(self.database, [(RECORD, letter)])

    async def be_discarded(self):
        letter = await self.pick(OPEN.format("delivery_id"))
        await dead_letters.discard(self.database, LetterFilter(delivery_ids=(letter,)))

    async def succeed_after_dying(self):
        if letter := await self.pick(OPEN.format("delivery_id")):
            await attempt(self.database, letter, "delivered")

    async def be_erased(self):
        event = await self.pick("select event_id as id from deliveries where status in ('pending', 'retrying')")
        await scrub.events_and_responses(self.database, [event])

    async def expire(self):
        self.days_kept -= 4
        await retention.expire(self.database, Retention(history=DurationOrNever(self.days_kept * DAY)), NOW)

    async def any(self):
        usual = [self.arrive_late, self.be_replayed, self.be_attempted, self.get_a_letter]
        rare = [self.be_discarded, self.succeed_after_dying, self.be_erased, self.expire]
        await self.chance.choice(2 * usual + rare)()


async def test_the_totals_follow_every_change_to_old_rows(database):
    changes, seen = Changes(database, random.Random(1)), set()
    for _ in range(40):
        for _ in range(3):
            await changes.any()
        await database.execute("update dead_letters set resolved_at = resolved_at - interval '1 hour'")
        counts = await slices.count(database)
        assert counts == await every_row(database)
        seen |= counts.keys()

    assert seen >= {"waiting.crm", "dead", "filtered", "erased", "rejected"}


async def test_slices_that_retention_has_emptied_are_dropped(database):
    assert await database.value("select count(*) from ledger_slices") == 10
    await retention.expire(database, Retention(history=DurationOrNever(45 * DAY)), NOW)
    assert await slices.count(database) == await every_row(database)
    assert await database.value("select count(*) from ledger_slices") == 1 + 5  # The first always stays.


async def test_a_success_that_was_under_way_when_its_letter_was_discarded_is_counted(database):
    discarded = await database.value("select min(id) from deliveries where status = 'discarded'")
    await database.execute("update dead_letters set resolved_at = now() where delivery_id = %(id)s", {"id": discarded})
    before = await slices.count(database, full=True)
    await attempt(database, discarded, "delivered")
    assert await slices.count(database) - before == {"delivered": 1}


async def test_a_replay_that_commits_after_a_check_is_counted_by_the_next(database):
    event = await database.value(OLD_EVENT, {"number": 0})
    async with database.transaction() as session:
        [made] = await outbox.plan(session, [outbox.Replay(event, "shop", "crm", False)], "job")
        before = await slices.count(database)
    await attempt(database, made, "delivered")
    assert await slices.count(database) - before == {"delivered": 1}


async def test_no_cut_parts_a_batch_from_its_deliveries(database):
    batch = ids.new_id(NOW - 50 * DAY)
    async with database.transaction() as session:
        for item in [batch, *(f"{batch}-{number}" for number in range(250))]:
            await session.execute(LATE, {"id": item, "outcome": "routed"})
    assert await slices.count(database) == await every_row(database)
    assert await slices.unbalanced(database) == []


async def test_an_interrupted_reading_is_finished_by_the_next_check(database):
    def interrupt(_):
        raise TimeoutError

    await fill(database, 1000, NOW - 200 * DAY, 99)
    with pytest.raises(TimeoutError):
        await slices.count(database, progress=interrupt)
    assert await slices.count(database) == await every_row(database)


async def test_damage_to_old_rows_is_found_by_a_full_reading_and_reported_until_it_is_fixed(operator):
    async def problems(**how):
        return {problem.kind: problem.count for problem in (await ledger.check(operator, **how)).problems}

    async def damage(table, column, number):
        event = {"id": await database.value(OLD_EVENT, {"number": number})}
        await database.execute("insert into bodies values (%(id)s, '', '')", event)
        await database.execute(f"delete from {table} where {column} = %(id)s || '.crm'", event)

    database, shown = operator.database, []
    await fill(database, 1000, NOW - 30 * DAY, 29)
    assert await problems() == {}

    await damage("dead_letters", "delivery_id", 190)
    assert await problems(full=True, progress=shown.append) == await problems() == {"letter_missing": 1}
    assert "Reading the history: 1,000 requests so far" in shown

    await damage("dead_letters", "delivery_id", 390)
    assert (await ledger.repair(operator)).queued == 2
    assert await problems() == {}

    await damage("deliveries", "id", 500)
    assert await slices.read_oldest(database) is None
    await database.execute("update ledger_slices set read_at = read_at - interval '1 day'")
    readings = [await slices.read_oldest(database) for _ in range(11)]
    assert Counter(readings) == {True: 9, False: 1, None: 1}
    assert await problems() == await problems() == {"not_fanned_out": 1}


async def test_a_check_reads_no_more_rows_of_ten_times_the_history(operator):
    async def rows_read():
        await database.execute("select pg_stat_force_next_flush()")
        return await database.value(ROWS_READ)

    async def cost():
        await database.execute("analyze")
        await inspection.check(operator.connections, database)
        await database.execute(LATE, {"id": ids.new_id(NOW - 1.55 * DAY), "outcome": "routed"})
        before = await rows_read()
        await inspection.check(operator.connections, database)
        return await rows_read() - before

    async with Database(operator.config.postgres_url(), connections=1) as database:  # Only its own counts are flushed.
        await fill(database, 1000, NOW - 2 * DAY, 1)
        short = await cost()
        await fill(database, 9000, NOW - 11 * DAY, 9)
        assert 0 < await cost() <= min(1.5 * short, 5000)
