"""No statement of the hot path, the monitor or the console scans the history.

The history here is small, and PostgreSQL is told that it has ten million events. `python -m benchmarks.speed --only
plans` runs the same tour and the same rules on ten million real ones.
"""

import asyncio

import pytest

from audit.database import Database
from audit.database.migrate import migrate
from tests.audit.plans import judging, recording, tour
from tests.support.filling import fill

EVENTS, LETTERS = 15_000, 2600

_PRETEND = """
do $$ declare part regclass; begin
    for part in select relid from pg_partition_tree('{table}') where isleaf union select oid from pg_class
        where oid = '{table}'::regclass and relkind = 'r'
    loop
        execute format('alter table %s set (autovacuum_enabled = false)', part);
        update pg_class set reltuples = reltuples * {factor}
        where oid = part or oid in (select indexrelid from pg_index where indrelid = part);
    end loop;
end $$
"""


def pretend(gateway):
    factors = dict.fromkeys(judging.LARGE, 10_000_000 / EVENTS) | {"dead_letters": 100_000 / LETTERS, "tallies": 100}
    gateway.sql(";".join(_PRETEND.format(table=table, factor=factor) for table, factor in factors.items()))


@pytest.fixture(scope="module")
def gateway(module_gateway, module_sink):
    async def create_tables():
        async with Database(gateway.postgres_url) as database:
            await migrate(database)

    module_sink.answers["fail"] = 500
    gateway = module_gateway(**tour.tables(module_sink.url))
    asyncio.run(create_tables())
    fill(gateway, EVENTS, days=399, letters=LETTERS, parts=4)
    pretend(gateway)
    return gateway


def test_no_statement_scans_the_history(gateway, servers):
    faults = tour.faults(gateway, tour.run(gateway), servers)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("sql", "prepare", "fault"),
    [
        ("select from events where log_offset = 7", False, "scans events"),
        ("select from events where size = 1 order by id desc limit 1", False, "rows of events"),
        ("select from other_attempts where id = 'x'", False, "other_attempts"),
        ("select max(last_error) from dead_letters where resolution is null", False, "rows of dead_letters"),
        ("select sum(total) from tallies where name = 'stripe'", False, "rows of tallies"),
        ("select from deliveries limit 1", True, "keeps a plan that scans deliveries"),
    ],
)
async def test_a_bad_statement_is_found(gateway, sql, prepare, fault):
    statements = []
    with recording.recording(statements.append):
        async with Database(gateway.postgres_url) as database, database.transaction() as session:
            await session.rows(sql, prepare=prepare)
    assert fault in " ".join(judging.Judge(gateway).faults(statements[-1]))


def test_the_functions_that_must_run_are_found_in_the_code():
    required = judging.required()
    assert {"audit.store.claims.store", "audit.queries.history.events", "audit.queries.details.in_history"} <= required
    assert "audit.queries.overview.ping" not in required
