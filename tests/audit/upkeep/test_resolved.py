"""Past outages, once replayed, cost a search for dead deliveries nothing."""

import pytest

from audit.database import Database
from audit.queries import history, waiting_keys
from audit.queries.history import HistoryFilter
from audit.upkeep import resolved
from tests.audit.plans import judging, recording
from tests.support.filling import fill
from tests.support.waiting import until

OPEN = 5
UNMARKED = "select count(*) from deliveries where status = 'dead' and letter_resolved is null"


@pytest.fixture
def gateway(new_gateway):
    """Of 1,200 dead letters, all but a few have just been replayed."""
    gateway = new_gateway()
    gateway.run("migrate")
    fill(gateway, 6000, letters=1200, parts=3)
    gateway.sql(f"""
        update dead_letters set resolution = 'replayed', resolved_at = now() where delivery_id in (
            select delivery_id from dead_letters where resolution is null order by died_at offset {OPEN});
        update deliveries set letter_resolved = null, order_key = event_id where status = 'dead';
        analyze
    """)
    return gateway


async def search(database):
    """What three searches find, and the most rows of deliveries that one of their statements read."""
    statements, dead = [], HistoryFilter(status="dead")
    with recording.recording(statements.append):
        found = [
            await history.events(database, dead, 50),
            await history.deliveries(database, dead, 50),
            await waiting_keys.find(database, "crm-sync", True, 50),
        ]
    assert not any(judging.skips_destination(scan) for it in statements for scan in it.scans)
    return found, max(sum(s.rows * s.loops for s in it.scans if s.table == "deliveries") for it in statements)


async def test_the_same_is_found_without_reading_what_was_replayed(gateway):
    async with Database(gateway.postgres_url) as database:
        before, read_before = await search(database)
        assert await resolved.mark(database) == OPEN
        await database.execute("vacuum deliveries")
        after, read_after = await search(database)
    assert [len(found) for found in after] == [OPEN] * 3 and after == before
    assert read_after < 20 * OPEN and read_before > 1200


async def test_a_delivery_that_lacks_its_letter_stays_dead_and_a_locked_one_waits_for_the_next_pass(gateway):
    [lost] = gateway.sql("""
        delete from dead_letters where delivery_id = (select max(delivery_id) from open_dead_letters) returning event_id
    """)
    async with Database(gateway.postgres_url) as database:
        async with database.transaction() as session:
            await session.rows("select from deliveries where status = 'dead' order by id desc limit 3 for update")
            await resolved.mark(database)
            assert await database.value(UNMARKED) == OPEN + 3
        await resolved.mark(database)
        assert await database.value(UNMARKED) == OPEN
        assert (await history.events(database, HistoryFilter(status="dead"), 1))[0]["id"] == lost["event_id"]


def test_the_audit_stage_marks_them_by_itself(gateway):
    gateway.start("audit")
    until(lambda: gateway.sql(UNMARKED) == [{"count": OPEN}], "the marks")
