"""A delivery caught at each step of its way, with no stage running to move it on."""

import time

import pytest

from audit.database import Database
from audit.database.migrate import migrate
from audit.ledger import inspection
from audit.ledger.repair import exclusively
from audit.store import claims
from audit.store.claims import Routed
from backbone.model import ids, records
from backbone.model.errors import UserError
from backbone.model.records import Attempt, DeadLetter, Delivery, Event, Received, RequestHead
from backbone.runtime.connections import Connections
from backbone.topics.control import Released
from hookyard.operations.operator import Operator
from hookyard.operations.storage.ledger import repair
from tests.audit.support import delete_records, source


@pytest.fixture
async def caught(new_gateway):
    """One event that fan-out has recorded, and has neither produced nor committed."""
    gateway = new_gateway(sources={"shop": source()}, destinations={"crm": {"url": "http://127.0.0.1:9/"}})
    async with Connections(gateway.config) as connections, Database(gateway.postgres_url) as database:
        operator, now = Operator(connections, database, "test"), time.time()
        await migrate(database)
        await operator.ensure_topics()
        details = {"source": "shop", "key": "k", "provider_event_id": "k", "type": None, "headers": []}
        event = Event(id=ids.new_id(now), received_at=now, verified=True, **details)
        received = Received(event=event, request=RequestHead("POST", "/in/shop", "", []))
        await connections.producer.store(connections.topics.events, b"k", b"{}", records.headers(received))
        async with connections.new_reader() as reader:
            [record] = await reader.read((connections.topics.events, 0), 0, 1)
        await claims.store(database, [Routed(record, received, ["crm"])])
        yield gateway, operator, Delivery(id=ids.delivery_id(event.id, "crm"), destination="crm", event=event)


async def stranded(operator):
    return (await inspection.check(operator.connections, operator.database)).deliveries["unplaced"]


async def attempted(operator, delivery, outcome):
    now, connections = time.time(), operator.connections
    attempt = Attempt(
        id=ids.new_id(now), delivery_id=delivery.id, destination="crm", number=1, at=now, duration=0, outcome=outcome
    )
    await connections.producer.store(connections.topics.attempts, b"", b"", records.headers(attempt))


async def test_each_place_alone_accounts_for_a_delivery(caught):
    gateway, operator, delivery = caught
    publisher = operator.connections.publisher
    letter = DeadLetter(delivery=delivery, at=time.time(), reason="unprepared", error="")
    assert await stranded(operator) == 0
    delete_records(gateway, "events")
    for topic, put in {
        "destination.crm": lambda: publisher.to_destination(delivery, b"{}"),
        "retry.5m": lambda: publisher.to_tier(300, delivery, b"{}"),
        "dead-letter": lambda: publisher.to_dead_letters(letter, b"{}"),
        "attempts": lambda: attempted(operator, delivery, "delivered"),
    }.items():
        assert await stranded(operator) == 1
        await put()
        assert await stranded(operator) == 0, topic
        delete_records(gateway, topic)


async def test_a_released_retry_and_an_unwritten_failure_are_no_places(caught):
    gateway, operator, delivery = caught
    connections = operator.connections
    delete_records(gateway, "events")
    await connections.publisher.to_tier(60, delivery, b"{}")
    await connections.control.put(f"released/{connections.topics.tier(60)}/0/crm", Released(offset=1, at=time.time()))
    await attempted(operator, delivery, "retrying")
    assert await stranded(operator) == 1
    assert (await repair(operator)).queued == 0, "writing the failure would make the outbox drop it"

    delete_records(gateway, "attempts")
    async with exclusively(operator.database):
        with pytest.raises(UserError, match="Another repair"):
            await repair(operator)
    assert (await repair(operator)).queued == 1
    assert await stranded(operator) == 0


def rows_handled(plan):
    each_loop = sum(count for name, count in plan.items() if name == "Actual Rows" or name.startswith("Rows Removed"))
    return each_loop * plan["Actual Loops"] + sum(map(rows_handled, plan.get("Plans", ())))


async def test_a_batch_of_events_is_not_compared_with_every_waiting_delivery(caught):
    _, operator, _ = caught
    waiting = """
        insert into deliveries (id, event_id, destination, source)
        select id || '.crm', id, 'crm', 'shop' from unnest(%(ids)b::text[]) as id
    """
    events = [ids.new_id(time.time() - n / 1000) for n in range(4000)]
    async with operator.database.session() as session:
        await session.execute(waiting, {"ids": events})
        await session.execute(inspection._LIST + "; analyze deliveries, unplaced")
        explain = "explain (analyze, format json) " + inspection._REMOVE_FOUND["event"]
        [explained] = await session.value(explain, {"ids": events[:1000]})
        assert await session.value("select count(*) from unplaced") == 3001
    assert rows_handled(explained["Plan"]) < 20_000
