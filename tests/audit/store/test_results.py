"""An attempt is stored once, whether in its delivery's row or in a row of its own."""

import random
import time
from types import SimpleNamespace

import pytest

from audit.database import Database
from audit.database.migrate import migrate
from audit.store import results
from backbone.model import ids
from backbone.model.records import Attempt

DELIVERY = "insert into deliveries (id, event_id, destination, source) values (%(id)s || '.crm', %(id)s, 'crm', 'shop')"
HISTORIES = [
    [("delivered", 1)],
    [("delivered", 1), ("delivered", 1)],  # Sent again after a crash.
    [("retrying", 1), ("delivered", 1)],
    [("resent", 1), ("delivered", 1)],
    [("retrying", 1), ("delivered", 2)],
]


@pytest.fixture
async def database(servers):
    async with Database(servers.new_database()) as opened:
        await migrate(opened)
        yield opened


def attempt(event_id, outcome, number, at):
    status, error = (200, None) if outcome == "delivered" else (503, "HTTP 503")
    fields = {"number": number, "at": at, "duration": 0.25, "outcome": outcome, "status": status, "error": error}
    made = Attempt(id=ids.new_id(at), delivery_id=f"{event_id}.crm", destination="crm", **fields)
    return SimpleNamespace(body=b"\xff" + made.id.encode()), made


async def test_every_attempt_is_stored_once_in_any_order_and_however_often_it_is_read(database):
    chance, made = random.Random(0), []
    for history in HISTORIES * 8:
        await database.execute(DELIVERY, {"id": (event_id := ids.new_id(time.time()))})
        made += [attempt(event_id, *step, ids.as_in_id(time.time() + chance.random())) for step in history]
    read = chance.sample(made * 2, 2 * len(made))

    for start in range(0, len(read), 9):
        await results.store_attempts(database, read[start : start + 9])

    rows = await database.rows("select *, (extract(epoch from at) * 1e6)::bigint as micros from attempts order by id")
    columns = "id", "delivery_id", "micros", "number", "outcome", "status", "error", "duration", "response"
    assert [tuple(row[column] for column in columns) for row in rows] == sorted(
        (it.id, it.delivery_id, int(it.id[:13], 16), it.number, it.outcome, it.status, it.error, 0.25, record.body)
        for record, it in made
    )
    assert await database.value("select count(*) from other_attempts") <= len(made) - 16
    assert await database.value("select sum(count) from tallies") == len(made)
    assert await database.rows("select status, sum(attempts) from deliveries group by 1") == [
        {"status": "delivered", "sum": sum(it.outcome != "resent" for _, it in made)}
    ]


async def test_an_attempt_that_came_before_its_delivery_is_not_stored_again_after_it(database):
    event_id = ids.new_id(time.time())
    first = attempt(event_id, "delivered", 1, time.time())
    await results.store_attempts(database, [first])
    await database.execute(DELIVERY, {"id": event_id})
    await results.store_attempts(database, [first])
    assert await database.value("select count(*) from attempts") == 1
