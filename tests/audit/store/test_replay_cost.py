"""A round of replays reads no more rows when many dead letters are open. Rows are counted, so no clock matters."""

from collections import Counter
from contextlib import asynccontextmanager

import pytest

from audit.database import Database
from audit.database.migrate import migrate
from audit.ordering import release
from audit.store import dead_letters, outbox
from audit.store.dead_letters import LetterFilter

LETTERS, ROUND = 4000, 40

FILL = f"""
with new as (select lpad(to_hex(n), 24, '0') as id, n from generate_series(1, {LETTERS}) as n), event as (
    insert into events (id, received_at, log_offset, size, verified, source, outcome)
    select id, now(), n, 700, true, 'shop', 'routed' from new
), delivery as (
    insert into deliveries (id, event_id, destination, source, status) select id || '.crm', id, 'crm', 'shop', 'dead'
    from new
)
insert into dead_letters (delivery_id, event_id, destination, source, job_id, reason, refilter, attempts,
    first_failed_at, died_at, last_error, failures, response, log_partition, log_offset)
select id || '.crm', id, 'crm', 'shop', 'crm:' || n, 'exhausted', false, 5, now(), now(), 'HTTP 503', '[]', '', 0, n
from new
"""

READ = """
select coalesce(pg_partition_root(t.oid), t.oid)::text as relname,
    sum(pg_stat_get_xact_tuples_returned(part.oid))::int as rows
from pg_class t, lateral (select t.oid union select indexrelid from pg_index where indrelid = t.oid) as part
where relnamespace = 'hookyard'::regnamespace and relkind = 'r' group by 1
"""


@asynccontextmanager
async def rows_read(session):
    """How many rows and index entries the block reads of each table."""
    read = Counter()
    before = await session.rows(READ)
    yield read
    read.update({row["relname"]: row["rows"] for row in await session.rows(READ)})
    read -= Counter({row["relname"]: row["rows"] for row in before})


@pytest.mark.parametrize("analyzed", ["never", "before the outage", "before the replay", "during the replay"])
async def test_a_round_of_replays_reads_only_its_own_rows(servers, analyzed, monkeypatch):
    monkeypatch.setattr(dead_letters, "_PAGE", 100)
    async with Database(servers.new_database()) as database:

        async def analyze_if(moment):
            if analyzed == moment:
                await database.execute("analyze")

        await migrate(database)
        await analyze_if("before the outage")
        await database.execute(FILL)
        await analyze_if("before the replay")
        async with database.transaction() as session, rows_read(session) as planning:
            assert await dead_letters.plan_replays(session, LetterFilter(), "job", destinations=["crm"]) == LETTERS
        await analyze_if("during the replay")
        async with database.transaction() as session, rows_read(session) as sending:
            await release.lock(session, "crm", "hookyard.events")
            sent = [row["delivery_id"] for row in await outbox.take(session, "crm", ROUND, None, ordered=False)]
            assert len(await outbox.letters(session, "crm", [name[:24] for name in sent])) == ROUND
            await outbox.mark_sent(session, sent)
            assert sorted(await outbox.unattempted(session, sent)) == sent

        assert await database.value("select count(*) from dead_letters where resolution = 'replayed'") == ROUND
        assert {table: rows for table, rows in planning.items() if rows > 10 * LETTERS} == {}
        assert {table: rows for table, rows in sending.items() if rows > 10 * ROUND} == {}
