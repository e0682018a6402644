"""Retention's rules, on rows of chosen ages."""

import asyncio
import time

import pytest

from audit.database import Database
from audit.database.migrate import migrate
from audit.store import delivered_letters
from audit.upkeep import retention
from audit.upkeep.housekeeping import interval
from backbone.config import load
from backbone.config.settings import DAY, Retention
from backbone.config.units import DurationOrNever
from backbone.model import ids
from backbone.model.errors import UserError

NOW = time.time()
_ADD = """
with new as (select id from unnest(%(ids)s::text[]) as id),
event as (
    insert into events (id, received_at, log_offset, size, verified, source, outcome, key)
    select id, to_timestamp(%(at)s), 0, 2000, true, %(source)s, %(outcome)s, id from new
), body as (
    insert into bodies select id, '', (select string_agg(sha256((id || n)::bytea), '') from generate_series(1, 60) n)
    from new
), claim as (
    insert into claims select claim_id('shop', id), id from new where %(outcome)s in ('routed', 'unrouted')
), delivery as (
    insert into deliveries (id, event_id, destination, source, status, attempted_at)
    select id || '.crm', id, 'crm', 'shop', %(status)s, to_timestamp(%(at)s) from new where %(status)s::text is not null
)
insert into other_attempts (delivery_id, id, at, duration, number, outcome)
select id || '.crm', id, to_timestamp(%(at)s), 0, 1, 'retrying' from new where %(status)s::text is not null
"""
_LETTER = """
insert into dead_letters (delivery_id, event_id, destination, source, job_id, reason, refilter, attempts,
    first_failed_at, died_at, last_error, failures, response, log_partition, log_offset, resolution)
values (%(id)s || '.crm', %(id)s, 'crm', 'shop', '', 'exhausted', false, 1, now(), now(), '', '[]', '', 0, 0, %(how)s)
"""


@pytest.fixture
async def database(servers):
    async with Database(servers.new_database()) as opened:
        await migrate(opened)
        yield opened


async def add(database, days, outcome="routed", status="delivered", count=1, now=NOW, source="shop"):
    at = now - days * DAY
    new = [ids.new_id(at) for _ in range(count)]
    await database.execute(_ADD, {"ids": new, "at": at, "outcome": outcome, "status": status, "source": source})
    return new[0]


async def kept(database, event_id):
    """The tables that still hold something of this event."""
    columns = {"events": "id", "bodies": "event_id", "claims": "event_id", "deliveries": "id"}
    columns |= {"attempts": "delivery_id", "dead_letters": "delivery_id"}
    sql = "select true from {} where starts_with({}, %(id)s)"
    return {table for table in columns if await database.value(sql.format(table, columns[table]), {"id": event_id})}


async def test_each_kind_of_row_goes_at_its_own_age(database):
    history = {"events", "claims", "deliveries", "attempts"}
    expected = {
        await add(database, 44): history | {"bodies"},
        await add(database, 46): history,
        await add(database, 399): history,
        await add(database, 401): set(),
        await add(database, 401, "unrouted", None): set(),
        await add(database, 46, "duplicate", None): {"events"},
        await add(database, 6, "rejected", None): {"events", "bodies"},
        await add(database, 8, "rejected", None): set(),
        await add(database, 8, "handshake", None): set(),
    }
    await retention.expire(database, Retention(), NOW)
    assert {event: await kept(database, event) for event in expected} == expected


async def test_unfinished_work_never_expires_and_goes_once_it_has_ended(database):
    spared = [await add(database, 500, status=status) for status in ("pending", "retrying", "dead", None)]
    spared += [letter := await add(database, 500, status="dead"), queued := await add(database, 500)]
    replayed = await add(database, 500, status="dead")
    await database.execute(_LETTER, {"id": letter, "how": None})
    await database.execute(_LETTER, {"id": replayed, "how": "replayed"})
    await database.execute("insert into outbox values (%(id)s || '.crm', %(id)s, 'crm', 'job')", {"id": queued})
    before = [await kept(database, event) for event in spared]

    await retention.expire(database, Retention(), NOW)
    assert [await kept(database, event) for event in spared] == before
    assert await kept(database, replayed) == set()

    await database.execute("update deliveries set status = 'delivered'; delete from outbox")
    await delivered_letters.after_successes(database, [f"{letter}.crm"])
    await retention.expire(database, Retention(), NOW)
    assert [row["id"] for row in await database.rows("select id from events")] == [spared[3]]


async def test_more_spared_rows_than_a_batch_hide_nothing_behind_them(database):
    await add(database, 60, status="retrying", count=1200)
    await add(database, 50, count=1200)
    assert await retention.expire(database, Retention(), NOW) == ({"bodies": 1200}, 1200)
    assert await retention.expire(database, Retention(), NOW) == ({}, 1200)


async def test_a_source_can_keep_its_bodies_for_a_shorter_time(database):
    stay = [await add(database, 0.9), await add(database, 2, source="other"), await add(database, 2, status="retrying")]
    go = [await add(database, 1.1, count=700), await add(database, 2, "rejected", None)]
    assert await retention.SourceBodies().expire(database, {"shop": DAY}, Retention(), NOW) == 701
    assert {row["event_id"] for row in await database.rows("select event_id from bodies")} == set(stay)
    assert await kept(database, go[0]) == {"events", "claims", "deliveries", "attempts"}


async def test_a_sources_bodies_go_as_they_age_and_those_spared_or_stored_late_go_within_the_hour(database):
    bodies = retention.SourceBodies()

    async def deleted_after(seconds):
        return await bodies.expire(database, {"shop": DAY}, Retention(bodies=DurationOrNever("inf")), NOW + seconds)

    await add(database, 2, status="retrying")
    await add(database, 1, now=NOW + 30)
    assert await deleted_after(0) == 0
    await database.execute("update deliveries set status = 'delivered'")
    await add(database, 300)
    assert [await deleted_after(seconds) for seconds in (60, 120, 3600)] == [1, 0, 2]


async def test_claims_last_35_days_however_short_the_history(database):
    young, old = await add(database, 34), await add(database, 36)
    short = Retention(bodies=DurationOrNever(2), history=DurationOrNever(2))
    await retention.expire(database, short, NOW)
    assert (await kept(database, young), await kept(database, old)) == ({"claims"}, set())
    await retention.expire(database, short, NOW + 2 * DAY)
    assert await kept(database, young) == set()


async def test_never_means_never(database):
    event, never = await add(database, 5000), DurationOrNever.parse("never")
    assert await retention.expire(database, Retention(bodies=never, history=never), NOW) == ({}, 0)
    assert "bodies" in await kept(database, event)


async def test_counts_actions_alerts_and_dismissed_records_expire_too(database):
    for age, closed in (("401 days", "at"), ("1 day", "at"), ("402 days", "null::timestamptz")):
        at = f"(select now() - interval '{age}' as at) as t"
        await database.execute(f"""
            insert into tallies select at, 'source', 'shop', 'routed', 1, 1, at from {at};
            insert into refusals select at, 'one', 'shop', 503, 1 from {at};
            insert into actions select '{age}', at, 'cli', 'pause', 'crm' from {at};
            insert into other_attempts select '0{age}', '', at, 0, 1, 200, 'delivered' from {at};
            insert into alerts select '{age}', '', at, '', '', '', {closed}, '{{}}', true from {at};
            insert into set_aside select '{age}', 0, 0, at, '', '', '', {closed} from {at}
        """)
    deleted, _ = await retention.expire(database, Retention(), NOW)
    assert deleted == {"tallies": 2, "refusals": 2, "actions": 2, "stray attempts": 3, "alerts": 1, "set aside": 1}


async def older_transactions_ended(database):
    """One that is open in any database of the server keeps VACUUM from freeing what was deleted since it began."""
    ours = await database.value("select pg_current_xact_id()::text")
    while not await database.value("select pg_snapshot_xmin(pg_current_snapshot()) > %(id)s::xid8", {"id": ours}):
        await asyncio.sleep(0.02)


async def test_disk_use_levels_off(database):
    """Forty days of steady traffic with five kept. VACUUM stands in for autovacuum, which looks once a minute."""
    five_days, sizes = DurationOrNever(5 * DAY), []
    for day in range(40):
        await add(database, 0, count=200, now=NOW + day * DAY)
        await retention.expire(database, Retention(bodies=five_days, history=five_days), NOW + day * DAY)
        await older_transactions_ended(database)
        await database.execute("vacuum bodies, events, deliveries, other_attempts")
        tables = "unnest('{bodies,events,deliveries,other_attempts}'::regclass[]) as t, pg_partition_tree(t)"
        sizes.append(await database.value(f"select sum(pg_total_relation_size(relid))::bigint from {tables}"))
    assert sizes[-1] < 1.15 * sizes[14], sizes


def test_a_source_cannot_keep_its_bodies_longer_than_the_rest(tmp_path):
    (tmp_path / "hookyard.toml").write_text("[sources.shop]\nprovider = 'none'\nkeep_bodies = '46d'")
    with pytest.raises(UserError, match="keep_bodies: it can only be shorter"):
        load(tmp_path / "hookyard.toml")


def test_intervals_follow_short_settings():
    assert [interval(2, DAY), interval(30), interval(0.001), interval(7 * DAY, float("inf"))] == [1, 15, 1, 60]
