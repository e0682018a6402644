"""Each filter is read from an index of its own. Whichever that is, the answer must be that of the plain query."""

import random
import time

import pytest

from audit.database import Database
from audit.database.migrate import migrate
from audit.queries import history
from audit.queries.history import HistoryFilter
from tests.support.filling import fill

LONG = "x" * 120
CHOICES = {
    "source": ["stripe", "github", "legacy", "nothing"],
    "type": ["invoice.*", "invoice", "invoice.pai", "*.closed", "*", "push", "p_sh", f"{LONG}.a", "*.b", "ü*"],
    "provider_event_id": ["evt_c4ca4238a0b923820dcc\xa0", "nothing"],
    "verified": [True, False],
    "outcome": ["routed", "rejected", "duplicate", "handshake"],
    "destination": ["crm-sync", "archive", "nothing"],
    "status": ["delivered", "dead", "replayed", "discarded", "retrying"],
    "since": [time.time() - 20 * 86400],
    "until": [time.time() - 10 * 86400],
}
ODDITIES = f"""
update events set type = (array['{LONG}.a', '{LONG}.b', 'über'])[1 + log_offset % 3] where log_offset % 101 = 0;
update events set type = 'only.again' where outcome = 'duplicate' and log_offset % 2 = 0;
insert into types (source, type, routed, first_event) select distinct source, type, true, '' from events
where type is not null and outcome <> 'duplicate' on conflict do nothing;
insert into deliveries (id, event_id, destination, source, status, replay)
select id || '.' || n, event_id, destination, source, (array['dead', 'dead', 'delivered'])[n], n
from deliveries, generate_series(1, 3) as n
where status = 'dead' and random() < 0.7 or attempted_at < now() - interval '29 days';
"""


@pytest.fixture
async def database(new_gateway):
    gateway = new_gateway()
    async with Database(gateway.postgres_url) as database:
        await migrate(database)
        fill(gateway, 3000)
        gateway.sql(ODDITIES)
        yield database


async def test_listings_equal_the_plain_queries(database):
    chance = random.Random(6)
    filters = [{name: value} for name, values in CHOICES.items() for value in values]
    filters += [{name: chance.choice(CHOICES[name]) for name in chance.sample(list(CHOICES), 2)} for _ in range(60)]
    filters += [{"source": source, "type": type} for source in ("stripe", "github") for type in ("push", "only.again")]
    with_matches = 0
    for given in filters:
        wanted = HistoryFilter(**given)
        where = wanted.on_events()
        right = ids(await database.rows(f"select id from events e where {where} order by id desc", where.parameters))
        assert ids(await history.events(database, wanted, 7)) == right[:7], given
        if len(right) > 8:
            with_matches += 1
            assert ids(await history.events(database, wanted, 40, before=right[6])) == right[7:47], given
            assert ids(await history.events(database, wanted, 5, after=right[8])) == right[7:2:-1], given

        where = wanted.on_deliveries()
        plain = f"select d.id from delivery_states d join events e on e.id = event_id where {where}"
        order = "d.id desc" if wanted.until else "created_at desc, d.id desc"
        right = ids(await database.rows(f"{plain} order by {order}", where.parameters))
        assert ids(await history.deliveries(database, wanted, 7)) == right[:7], given
        if len(right) > 8:
            assert ids(await history.deliveries(database, wanted, 40, before=right[6])) == right[7:47], given
    assert with_matches > 40


def ids(rows):
    return [row["id"] for row in rows]
