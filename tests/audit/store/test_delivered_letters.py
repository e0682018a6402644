"""A dead letter is not open once its delivery has succeeded after all, whichever of the two is stored first."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from audit.database import Database
from audit.database.migrate import migrate
from audit.ledger import rebuild
from audit.store import results
from backbone.model import ids
from backbone.model.records import Attempt, DeadLetter, Delivery, Event

RECORD = SimpleNamespace(body=b"", partition=0, offset=0)


@pytest.fixture
async def database(servers):
    async with Database(servers.new_database()) as opened:
        await migrate(opened)
        yield opened


class Twice:
    """A delivery that died, and that succeeded when it was repeated after a crash."""

    def __init__(self, database, number):
        self.database, self.number, self.at = database, number, time.time()
        self.event_id = ids.new_id(self.at)
        self.id = f"{self.event_id}.crm"

    async def record(self):
        sql = "insert into deliveries (id, event_id, destination, source) values (%(id)s, %(event)s, 'crm', 'shop')"
        await self.database.execute(sql, {"id": self.id, "event": self.event_id})

    async def die(self):
        fields = {"provider_event_id": None, "type": None, "received_at": self.at, "verified": True, "headers": []}
        event = Event(id=self.event_id, source="shop", key=self.event_id, **fields)
        delivery = Delivery(id=self.id, destination="crm", event=event)
        letter = DeadLetter(delivery=delivery, at=self.at, reason="exhausted", error="HTTP 500")
        await results.store_dead_letters(self.database, [(RECORD, letter)])

    async def succeed(self):
        fields = {"number": self.number, "at": self.at, "duration": 0, "outcome": "delivered", "status": 200}
        attempt = Attempt(id=ids.new_id(self.at), delivery_id=self.id, destination="crm", **fields)
        await results.store_attempts(self.database, [(RECORD, attempt)])


async def test_a_letter_is_resolved_when_its_delivery_succeeds(database):
    for number in (1, 5):
        letter_first, success_first, rebuilt, *at_once = (Twice(database, number) for _ in range(13))
        for step in (letter_first.record, letter_first.die, letter_first.succeed):
            await step()
        for step in (success_first.record, success_first.succeed, success_first.die):
            await step()
        for it in at_once:
            await it.record()
            await asyncio.gather(it.die(), it.succeed())
        assert await database.rows("select from open_dead_letters") == []

        for step in (rebuilt.succeed, rebuilt.die, rebuilt.record):
            await step()
        await rebuild.settle(database)
        assert await database.rows("select from open_dead_letters") == []

    only_died = Twice(database, 1)
    await only_died.record()
    await only_died.die()
    assert await database.rows("select resolution, count(*) from dead_letters group by 1 order by 1") == [
        {"resolution": "delivered", "count": 26},
        {"resolution": None, "count": 1},
    ]
