"""Calls the functions that run only after a crash, for an alert or for a command, which a short tour does not reach."""

import time
from datetime import UTC, datetime
from types import SimpleNamespace

from audit.ordering import release
from audit.queries import candidates, details, following, overview, routes, symptoms, waiting_keys, webhooks
from audit.queries.history import HistoryFilter
from audit.store import catching_up, claims, dead_letters, order_keys, outbox, set_aside
from audit.store import routes as stored_routes
from audit.upkeep import letters
from backbone.model import ids as id_format
from backbone.model import records


async def ask(connections, database, ids):
    middle, live, now = ids["middle"], ids["live"], time.time()
    delivery, last_hour = f"{middle}.billing", id_format.first_id_at(now - 3600)
    stripe = HistoryFilter(source="stripe")
    some = [row["id"] for row in await routes.first_routed(database, stripe, middle, 100)]
    envelope = await database.value("select envelope from bodies where event_id = %(id)s", {"id": live})
    read_again = claims.Routed(SimpleNamespace(offset=0), records.read_received(envelope), ["billing"])
    end = (await following.end_of_log(database)).position

    await claims.unsent(database, [read_again])
    as_in_first_release = "update claims set variant = null, content = null where id = claim_id('stripe', %(key)s)"
    await database.execute(as_in_first_release, {"key": read_again.received.event.key})
    await claims.find_duplicates(database, [(read_again.received, b"")])
    await set_aside.stored_event(database, live, 0)
    await set_aside.has_ended(database, delivery)
    await order_keys.ended(database, [delivery])
    await release.free_keys(database, connections.config, "in-order", "")
    await letters.store_bodies(connections, database)

    await symptoms.affected(database, "crm-sync")
    await symptoms.with_undelivered(database, list(connections.config.destinations))
    await symptoms.why_waiting(database, "crm-sync")
    await symptoms.budget_spent(database, "stripe", now - 3600)
    await symptoms.rejections(database, "stripe", last_hour)
    await symptoms.unsent_copies(database, "stripe", "different_content", last_hour, live)
    await symptoms.new_accepted(database, end - 3600 * 10**6)
    await stored_routes.flows(database, end - 3600 * 10**6, end)
    await stored_routes.stored(database, "stripe", middle, live)
    await stored_routes.sample_bodies(database, [*some, live])
    await overview.last_rejections(database, list(connections.config.sources))
    await waiting_keys.oldest_wait(database, "in-order")
    await catching_up.held(database, "stripe", [ids["provider_id"]])
    await catching_up.settle(database, "stripe")

    await details.in_history(database, "source", "nothing")
    await details.in_history(database, "destination", "nothing")
    await following.among(database, stripe, some)
    await following.with_open_deliveries(database, some)
    await webhooks.latest(database, "legacy")
    await candidates.unrecovered(database, stripe, last_hour, live, 100)
    await dead_letters.work_waiting(database, "crm-sync", 1000)
    await candidates.sent_to(database, some, ["billing"])
    await candidates.sent_to(database, [middle, live], ["billing"])
    await candidates.sizes(database, some)
    await outbox.letters(database, "crm-sync", some)
    await outbox.unattempted(database, [delivery])
    await outbox.abandon(database, [delivery])
    await outbox.replayed_since(database, [outbox.Replay(it, "stripe", "billing") for it in some], datetime.now(UTC))
