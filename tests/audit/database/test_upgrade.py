"""Moving the first release's history into partitions: nothing is lost, whenever it is killed, and ingress accepts."""

import asyncio

import psycopg
import pytest

from audit.database import Database, partitions
from audit.database.migrate import migrate
from audit.database.partitions import BODIES
from backbone.model.errors import Unavailable, UserError
from tests.audit.support import load_database, source
from tests.support.waiting import until

# Enough bodies for three steps. Each takes most of a page, and a few are stored outside their rows.
OLD_EVENTS = """
create temporary table old as
select n, analytics_id_at(now() - n * interval '1 minute') || '00000000000' as id from generate_series(1, 2200) as n;
insert into events (id, received_at, log_offset, size, verified, source, outcome, provider_event_id, key)
select id, now(), n, 5000, true, 'shop', 'unrouted', 'old' || n, 'old' || n from old;
insert into claims select 'shop', 'old' || n, id from old;
insert into bodies select id, '{}', (
    select string_agg(sha256(int4send(n * 1000 + part)), '')
    from generate_series(1, case n % 100 when 0 then 900 else 150 end) as part
) from old
"""
VIEWS = ("events", "requests", "deliveries", "attempts", "bodies")


@pytest.fixture
def gateway(new_gateway):
    gateway = new_gateway(sources={"shop": source()})
    load_database(gateway, 1)
    gateway.sql(OLD_EVENTS)
    return gateway


def views(gateway, like=None):
    """A hash of each row, with the columns that it had in `like`."""
    found = {}
    for name in VIEWS:
        columns = like[name][0] if like else ", ".join(gateway.sql(f"select * from analytics_{name} limit 1")[0])
        found[name] = columns, gateway.sql(f"select md5(row({columns})::text) from analytics_{name} order by 1")
    return found


class Killed(Exception):
    pass


async def test_it_goes_on_after_a_kill_at_any_step_and_nobody_reads_half_of_it(gateway):
    before, told = views(gateway), []

    def die_at_each_new_step(text):
        if ": step" in text and text not in told:
            told.append(text)
            raise Killed

    async with Database(gateway.postgres_url) as database:
        for _ in range(100):
            try:
                await migrate(database, die_at_each_new_step)
                break
            except Killed:
                with pytest.raises(Unavailable, match="being migrated"):
                    await database.rows("select from analytics_events")
        assert len(await partitions.of(database, BODIES)) == 4

    assert told[0].startswith("Moving claims: step 1 of ") and told[-1].startswith("Building indexes")
    assert views(gateway, like=before) == before


async def test_many_processes_may_start_at_once(gateway):
    before = views(gateway)
    async with Database(gateway.postgres_url) as one, Database(gateway.postgres_url) as other:
        await asyncio.gather(migrate(one), migrate(other))
    assert views(gateway, like=before) == before


async def test_a_view_that_someone_has_made_on_a_table_is_named(gateway):
    gateway.sql(
        "create view public.on_table as select id from events; create view public.fine as table analytics_events"
    )
    async with Database(gateway.postgres_url) as database:
        with pytest.raises(UserError, match=r"view public\.on_table depends"):
            await migrate(database)
        assert not gateway.sql("select from migrations where name > '0007'"), "the earlier release can still start"
        gateway.sql("drop view public.on_table")
        await migrate(database)
    assert len(gateway.sql("select from public.fine")) > 2200


def test_ingress_accepts_meanwhile_even_in_the_process_that_migrates(gateway):
    gateway.configure(ingress={"spool": "off"})
    with psycopg.connect(gateway.postgres_url) as slow_disk:
        slow_disk.execute("lock hookyard.attempts")
        gateway.start("ingress", "fanout", wait=False)
        gateway.wait_for_rows("select from pg_locks where not granted and relation = 'attempts'::regclass", 1)

        def accepted():
            try:
                return gateway.send("shop", id="meanwhile").status in (200, 202)
            except OSError:
                return False

        until(accepted, "ingress to accept")
    until(lambda: gateway.sql("select from migrations where name like '0026%%'"), "the migration")
    gateway.wait_for_rows("select from events where provider_event_id = 'evt_meanwhile' and outcome = 'unrouted'", 1)
    assert gateway.outcome(gateway.send("shop", id="fine", type="fine")) == "duplicate"
