"""Seeded histories of one ordered destination: the statements must release exactly what a small model does.

PostgreSQL is real. In place of Kafka there is a list, so that a crash can come between a produce and its commit.
"""

import asyncio
import contextlib
import json
import random
import time
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from audit.database import Database, migrate
from audit.ordering import release
from audit.queries import waiting_keys
from audit.store import claims, dead_letters, outbox, results
from audit.store.claims import Routed
from audit.store.dead_letters import LetterFilter
from backbone.config import Config, Destination
from backbone.config.settings import Kafka
from backbone.config.units import Duration
from backbone.model import ids, records
from backbone.model.errors import Unavailable
from backbone.model.records import Attempt, DeadLetter, Event, Received, RequestHead
from backbone.topics.names import Topics
from fanout.routing import Router
from retry_topics import replay

KEYS = "abc"


class Pipeline:
    """The stages' calls, made one at a time."""

    def __init__(self, database, **settings):
        self.database, self.topics, self.produced = database, Topics("t"), []
        destination = Destination(url="http://app", order_by="body.key", order_time="body.time", **settings)
        self.config = Config(path=Path(), data_dir=Path(), destinations={"app": destination})
        self.offsets, self.crashes = count(), False

    async def queue(self, deliveries):
        self.produced += [delivery for delivery, _ in deliveries]
        if self.crashes:
            raise Unavailable("a crash")

    async def accept(self, key, at, order_time=None, item=None):
        name = ids.event_id(ids.first_id_at(at) + "0" * 11, item)
        event = Event(
            id=name, source="s", key=name, provider_event_id=name, type="t", received_at=at, verified=True, headers=[]
        )
        received = Received(event=event, request=RequestHead("POST", "/", "", []))
        body = json.dumps({"key": key, "time": order_time}).encode()
        record = self.record(self.topics.events, body, records.encode(received))
        routed = Routed.of(record, received, Router(self.config).deliveries(received, body))
        await claims.store(self.database, [routed], [record])
        assert await claims.unsent(self.database, [routed]) == {}, "fan-out would send it when it reads it again"
        return name

    def record(self, topic="", body=b"", envelope=b""):
        offset = next(self.offsets) if topic else 0
        return SimpleNamespace(topic=topic, partition=0, offset=offset, body=body, envelope=envelope)

    async def release(self, keys=KEYS, **more):
        self.produced = []
        while keys:
            keys = (await release.release(self.database, self, self.config, "app", keys, **more)).again
        return self.produced

    async def attempt(self, delivery, outcome):
        now = time.time()
        attempt = Attempt(
            id=ids.new_id(now),
            delivery_id=delivery.id,
            destination="app",
            number=1,
            at=now,
            duration=0,
            outcome=outcome,
        )
        await results.store_attempts(self.database, [(self.record(), attempt)])
        if outcome == "dead":
            letter = DeadLetter(delivery=delivery, at=now, reason="exhausted", error="HTTP 500")
            await results.store_dead_letters(self.database, [(self.record(), letter)])

    async def send_replays(self):
        self.produced = []
        connections = SimpleNamespace(config=self.config, topics=self.topics, publisher=self)
        await replay.send(connections, self.database, "app", 100)
        return self.produced


@dataclass
class Item:
    """An event in the model."""

    key: str
    time: float
    id: str
    state: str = "waiting"
    """Then `sent`, perhaps `dead` and `replaying`, and at last `ended`."""
    delivery: object = None


class Model:
    def __init__(self, dead_holds):
        self.items, self.latest = [], dict.fromkeys(KEYS, 0)
        self.holding = ("sent", "dead", "replaying") if dead_holds else ("sent",)

    def having(self, *states, keys=KEYS):
        return [item for item in self.items if item.state in states and item.key in keys]

    def due(self, keys):
        free = [key for key in keys if not self.having(*self.holding, keys=key) and self.having("waiting", keys=key)]
        return [min(self.having("waiting", keys=key), key=lambda item: (item.time, item.id)) for key in free]

    def compare(self, produced, keys=KEYS, *, committed=True):
        due = {item.id: item for item in self.due(keys)}
        assert sorted((it.event.id, it.order_key, it.order.late) for it in produced) == sorted(
            (item.id, item.key, item.time < self.latest[item.key]) for item in due.values()
        )
        for delivery in produced:
            item = due[delivery.event.id]
            item.delivery = delivery
            if committed:
                item.state, self.latest[item.key] = "sent", max(self.latest[item.key], item.time)


@pytest.fixture(scope="module")
def url(servers):
    async def migrated(url):
        async with Database(url) as database:
            await migrate.migrate(database)
        return url

    return asyncio.run(migrated(servers.new_database()))


@pytest.fixture
async def database(url):
    async with Database(url) as database:
        tables = "claims", "events", "bodies", "deliveries", "other_attempts", "dead_letters", "outbox", "positions"
        await database.execute(";".join(f"delete from {table}" for table in tables))
        yield database


@pytest.mark.parametrize(("seed", "on_dead"), [(0, "hold"), (1, "hold"), (2, "continue")])
async def test_a_history_releases_what_the_model_does(database, seed, on_dead):
    chance = random.Random(seed)
    pipeline, model = Pipeline(database, on_dead=on_dead), Model(on_dead == "hold")
    for step in range(1, 250):
        action = chance.choice(["accept", "release", "attempt"] * 3 + ["crash", "discard", "replay", "send replays"])
        sent, dead = model.having("sent"), model.having("dead")
        if action == "accept":
            key, order_time = chance.choice(KEYS), step // 10 + chance.randrange(3)
            model.items.append(Item(key, order_time, await pipeline.accept(key, step, order_time)))
        elif action == "release":
            model.compare(await pipeline.release())
        elif action == "crash":
            pipeline.crashes = True
            with contextlib.suppress(Unavailable):
                await pipeline.release()
            pipeline.crashes = False
            model.compare(produced := pipeline.produced, committed=False)
            if produced and chance.random() < 0.5:  # It is attempted before anyone notices the crash.
                model.compare(produced[:1], produced[0].order_key)
                await pipeline.attempt(produced[0], "retrying")
                model.compare(await pipeline.release())
        elif action == "attempt" and sent:
            item, outcome = (
                chance.choice(sent),
                chance.choice(["delivered", "delivered", "filtered", "retrying", "dead"]),
            )
            await pipeline.attempt(item.delivery, outcome)
            item.state = {"retrying": "sent", "dead": "dead"}.get(outcome, "ended")
        elif action in ("discard", "replay") and dead:
            item = chance.choice(dead)
            wanted = LetterFilter(delivery_ids=(item.delivery.id,))
            if action == "discard":
                assert await dead_letters.discard(database, wanted) == 1
            else:
                async with database.transaction() as session:
                    assert await dead_letters.plan_replays(session, wanted, "job") == 1
            item.state = "ended" if action == "discard" else "replaying"
        elif action == "send replays":
            replaying = model.having("replaying")
            for item in replaying:
                item.state = "waiting"
            model.compare(await pipeline.send_replays(), {item.key for item in replaying})

        free, _ = await release.free_keys(database, pipeline.config, "app", "")
        assert free == [item.key for item in model.due(KEYS)], f"after step {step}, {action}"
    shown = await waiting_keys.find(database, "app", on_dead == "hold", 10)
    assert {it.key: it.waiting for it in shown if it.waiting} == {
        key: len(waiting) for key in KEYS if (waiting := model.having("waiting", keys=key))
    }
    assert len(model.having("ended")) > 10


async def test_a_batchs_items_and_their_replays_go_in_the_batchs_order(database):
    pipeline = Pipeline(database)
    names = [await pipeline.accept("a", 1, item=item) for item in range(12)]

    async def drained(produced):
        while produced or (produced := await pipeline.release()):
            yield (delivery := produced.pop()).event.id
            await pipeline.attempt(delivery, "delivered")

    assert [name async for name in drained([])] == names
    await outbox.plan(database, [outbox.Replay(name, "s", "app") for name in names], "job")
    assert [name async for name in drained(await pipeline.send_replays())] == names


async def test_nothing_is_released_while_an_earlier_event_may_still_come(database):
    pipeline = Pipeline(database, order_wait=Duration(3600))
    await pipeline.accept("a", 2)
    assert not await pipeline.release(), "order_wait"
    await database.execute("update deliveries set created_at = now() - interval '1 hour'")

    pipeline.config = replace(pipeline.config, kafka=Kafka(partitions=2))
    assert not await pipeline.release(watermark=time.time() - 7200), "another partition"

    skipped = next(pipeline.offsets)
    await pipeline.accept("a", 3)
    assert not await pipeline.release(watermark=time.time()), "a gap, as after a restore"

    pipeline.offsets = count(skipped)
    first = await pipeline.accept("a", 1)
    await database.execute("update deliveries set created_at = now() - interval '1 hour'")
    assert [delivery.event.id for delivery in await pipeline.release(watermark=time.time())] == [first]
