"""Which events are duplicates, from signed requests to rows, also among those stored without fingerprints."""

import json
import time
from itertools import count

import pytest

from audit.database import Database, migrate
from audit.database.fragments import EVENT_KEY
from audit.store import claims, outbox
from audit.store.batches import write_batch
from audit.store.claims import Routed
from audit.upkeep import retention
from backbone.config.settings import DAY, Retention
from backbone.model import ids, records
from backbone.model.records import Delivery, Order, RequestHead
from providers import Request
from tests.providers.senders import URL, intake_of, provider

_numbers = count()


def arrive(name, body, headers=(), *, resign=True):
    """The event that ingress makes of a signed request."""
    sender, now = provider(name), time.time()
    request = Request("POST", URL, list(headers), body if isinstance(body, bytes) else json.dumps(body).encode())
    request = sender.sign(request, now, f"m{next(_numbers)}") if resign else request
    intake = intake_of(sender)
    head = RequestHead("POST", URL, "", request.headers)
    ((received, body),) = intake.events(ids.new_id(now), head, intake.verify(head, request.body, now), now)
    return Record(received, body)


class Record:
    topic, partition = "events", 0

    def __init__(self, received, body):
        self.received, self.body, self.offset = received, body, next(_numbers)
        self.id, self.envelope = received.event.id, records.encode(received)

    def read(self, reader):
        return reader(self.envelope)


def github(installation, guid="guid"):
    return arrive("github", {"installation": installation}, [("X-GitHub-Delivery", guid), ("X-GitHub-Event", "push")])


def stripe(**fields):
    return arrive("stripe", {"id": "evt_1", "type": "a", "api_version": "1", "pending_webhooks": 10, **fields})


def linear(delivery):
    return arrive("linear", {"type": "Issue"}, [("Linear-Delivery", delivery)])


def replayed(record, delivery):
    headers = provider("linear").scheme._hmac.sign(
        Request("POST", URL, [], record.body), provider("linear")._keys, 0, ""
    )
    return arrive("linear", record.body, [*headers.headers, ("Linear-Delivery", delivery)], resign=False)


def mailgun(event_id):
    return arrive("mailgun", {"event-data": {"id": event_id}})


def forged(record, event_id):
    return arrive("mailgun", json.loads(record.body) | {"event-data": {"id": event_id}}, resign=False)


def without_fingerprints(record):
    """As the first release wrote it."""
    record.received.fingerprints = None
    record.received.event.key = record.received.event.key if record.received.event.provider_event_id else record.id
    return Record(record.received, record.body)


@pytest.fixture
async def database(servers):
    async with Database(servers.new_database()) as database:
        await migrate.migrate(database)
        yield database


async def store(database, *batch):
    """Read the records as fan-out does. Return each one's outcome, reason and key."""
    keys = {}

    async def write(read):
        await claims.store(database, [Routed(record, received, ["app"]) for record, received in read])
        keys.update({received.event.id: received.event.key for _, received in read})

    assert await write_batch(batch, records.read_received, write) == {}
    sql = f"select id, outcome, reason, {EVENT_KEY} as key, envelope from events e join bodies on event_id = id"
    rows = {row["id"]: row for row in await database.rows(sql)}
    for record in batch:
        assert keys[record.id] == rows[record.id]["key"] == records.read_received(rows[record.id]["envelope"]).event.key
    return [(rows[record.id]["reason"] or rows[record.id]["outcome"], keys[record.id]) for record in batch]


async def outcomes(database, *batch):
    """Store one at a time, and check that each outcome was foreseen."""
    found = []
    for record in batch:
        foreseen = await claims.find_duplicates(database, [(record.received, record.body)])
        ((outcome, _),) = await store(database, record)
        assert bool(foreseen) == (outcome != "routed")
        found.append(outcome)
    return found


def fetched(**fields):
    body = json.dumps({"id": "evt_1", "type": "a", "api_version": "2", **fields}, indent=2).encode()
    return Record(*intake_of(provider("stripe")).fetched(body, time.time()))


async def test_a_fetched_and_a_pushed_copy_are_one_event_whichever_comes_first(database):
    assert await outcomes(database, fetched(id="a"), stripe(id="a"), fetched(id="a")) == ["routed", *["duplicate"] * 2]
    assert await outcomes(database, stripe(id="b"), fetched(id="b")) == ["routed", "duplicate"]
    together = await store(database, fetched(id="c"), stripe(id="c"), stripe(id="d"), fetched(id="d"))
    assert together == [("routed", "c"), ("duplicate", "c"), ("routed", "d"), ("duplicate", "d")]


async def test_different_events_under_one_id_get_different_keys_however_often_they_are_read(database):
    batch = [github(1), github(2), github(1), github(3), github(2)]

    stored = await store(database, *batch)

    (_, one), (_, two), _, (_, three), _ = stored
    assert stored == [("routed", one), ("routed", two), ("duplicate", one), ("routed", three), ("duplicate", two)]
    assert one == "guid" and len({one, two, three}) == 3
    assert await store(database, *reversed(batch)) == stored[::-1]
    assert await database.value("select count(*) from deliveries") == 3
    assert await outcomes(database, github(3), github(4), github(1)) == ["duplicate", "routed", "duplicate"]


async def test_an_event_keeps_its_place_in_a_key_if_its_repeat_is_stored_before_it(database):
    first, second, repeat = stripe(id="first"), stripe(id="second"), stripe(id="first")

    for record in (repeat, second, first):
        event = record.received.event
        delivery = Delivery(id=ids.delivery_id(event.id, "app"), destination="app", event=event, order=Order("key"))
        await claims.store(database, [Routed.of(record, record.received, {"app": delivery})])

    queue = await database.rows(f"select event_id from outbox order by {outbox.IN_ORDER}")
    assert [row["event_id"] for row in queue] == [repeat.id, second.id]


async def test_a_dropped_copy_is_marked_if_it_differs_in_more_than_a_retry_would(database):
    copies = (
        stripe(),
        stripe(pending_webhooks=9),
        stripe(amount=2),
        stripe(api_version="2"),
        stripe(api_version="2", a=1),
    )
    expected = ["routed", "duplicate", "different_content", "routed", "different_content"]
    assert await outcomes(database, *copies) == expected


async def test_a_mailgun_token_is_good_for_one_body_and_a_forgery_claims_nothing(database):
    real, retry = mailgun("a"), mailgun("a")
    again = arrive("mailgun", real.body, resign=False)

    found = await outcomes(database, real, again, retry, forged(real, "b"), forged(retry, "c"), mailgun("b"))

    assert found == ["routed", "duplicate", "duplicate", "reused_token", "reused_token", "routed"]


async def test_a_forgery_that_is_read_first_does_not_displace_the_real_event(database):
    real = mailgun("a")
    await store(database, forged(real, "b"))
    assert (await store(database, real))[0][0] == "routed"


async def test_a_linear_request_cannot_be_replayed_under_a_new_delivery_id(database):
    first = linear("d1")
    assert await outcomes(database, first, replayed(first, "d2"), linear("d1")) == ["routed", "duplicate", "duplicate"]


@pytest.mark.parametrize("deleted", [None, "bodies", "events"])
async def test_a_redelivery_of_an_event_without_fingerprints_is_a_duplicate(database, deleted):
    await store(database, without_fingerprints(github(1)), without_fingerprints(stripe()))
    if deleted:
        await database.execute(f"delete from {deleted}")

    other, redelivery, retry = await outcomes(database, github(22), github(1), stripe(pending_webhooks=11))

    assert (other, redelivery, retry) == ("duplicate" if deleted == "events" else "routed", "duplicate", "duplicate")
    if not deleted:
        copies = github(2), stripe(api_version="2"), stripe(amount=2)
        assert await outcomes(database, *copies) == ["routed", "routed", "different_content"]


async def test_events_with_and_without_fingerprints_may_share_a_batch(database):
    stored = await store(database, without_fingerprints(github(1)), github(2), github(1))
    assert [outcome for outcome, _ in stored] == ["routed", "routed", "duplicate"]


async def test_the_migration_gives_stored_events_the_claims_that_they_would_make_today(servers, monkeypatch):
    zoom, item = {"event": "é\\", "event_ts": 1}, {"resourceId": "é", "eventDateUtc": "1"}
    old = [arrive("zoom", zoom), arrive("zoom", zoom), arrive("xero", {"events": [item], "firstEventSequence": 1})]
    old += [mail := mailgun("a"), issue := linear("d1")]
    async with Database(servers.new_database()) as database:
        with monkeypatch.context() as patch:
            released = {name: sql for name, sql in migrate.known().items() if name < "0007"}
            patch.setattr(migrate, "known", lambda: released)
            await migrate.migrate(database)
        for record in map(without_fingerprints, old):
            await database.execute(
                """
                with claimed as (insert into claims values (%(source)s, %(key)s, %(id)s)),
                kept as (insert into bodies values (%(id)s, %(envelope)b, %(body)b))
                insert into events (id, received_at, log_offset, size, verified, source, outcome, key)
                values (%(id)s, now(), 0, 0, true, %(source)s, 'routed', %(key)s)
                """,
                {"source": record.received.event.source, "key": record.received.event.key, **vars(record)},
            )
        await migrate.migrate(database)

        copies = arrive("zoom", zoom), arrive("xero", {"events": [item], "firstEventSequence": 2})
        assert await outcomes(database, *copies, forged(mail, "b"), replayed(issue, "d2")) == ["duplicate"] * 4
        assert await outcomes(database, arrive("zoom", zoom | {"event_ts": 2})) == ["routed"]


async def test_every_claim_expires(database):
    await store(database, github(1), github(2), mailgun("a"), mailgun("a"))
    await database.execute("update deliveries set status = 'delivered'")

    await retention.expire(database, Retention(), time.time() + 401 * DAY)

    assert await database.rows("select * from claims") == []


async def test_a_look_up_that_was_prepared_on_an_empty_table_uses_the_index(database):
    record = github(1)
    async with database.transaction() as session:
        await session.execute("set local plan_cache_mode = force_generic_plan")
        await claims.find_duplicates(session, [(record.received, record.body)])
        await session.execute(
            "insert into claims select claim_id('github', n::text), n from generate_series(1, 5000) n"
        )
        await claims.find_duplicates(session, [(record.received, record.body)])

        read = "select seq_tup_read + pg_stat_get_xact_tuples_returned('claims_pkey'::regclass)"
        assert await session.value(f"{read} from pg_stat_xact_user_tables where relname = 'claims'") < 10
