"""A bulk replay counts the same deliveries however its events lie in the history, and wherever its pages end."""

import random
from collections import Counter
from functools import partial

import pytest

from audit.database import as_json
from audit.queries.history import HistoryFilter
from backbone.model import ids
from hookyard.operations.deliveries import replays
from tests.audit.support import operate

TAKES = {"all": {"usual", "rare"}, "picky": {"rare"}}
FILL = """
with new as (
    select * from json_to_recordset(%s::json) as e(id text, source text, type text, body boolean, had text[])
), event as (
    insert into events (id, received_at, log_offset, position, size, verified, source, outcome, type)
    select id, now(), 0, 1, 2, true, source, 'routed', type from new
), body as (
    insert into bodies select id, '', '{}' from new where body
)
insert into deliveries (id, event_id, destination, source, status)
select id || '.' || name, id, split_part(name, '.', 1), source, 'delivered' from new, unnest(had) as name
"""


def history():
    """The rare events are too far apart to be read as a range. Ids with and without a suffix lie side by side."""
    chance = random.Random(1)
    return [
        {
            "id": ids.event_id(f"{1_700_000_000_000_000 + request:013x}{0:011x}", item),
            "source": chance.choice("ab"),
            "type": "rare" if chance.random() < 0.08 else "usual",
            "body": chance.random() < 0.8,
            "had": chance.sample(["all", "picky.1", "removed"], chance.randrange(4)),
        }
        for request in range(1000)
        for item in [None, *range(11)]
    ]


EVENTS = history()


@pytest.fixture(scope="module")
def gateway(module_gateway, module_sink):
    gateway = module_gateway(
        sources={name: {"provider": "github", "secrets": ["secret"]} for name in "ab"},
        destinations={name: {"url": module_sink.url(name), "types": list(types)} for name, types in TAKES.items()},
    )
    gateway.run("migrate")
    gateway.sql(FILL, as_json(EVENTS))
    return gateway


@pytest.mark.parametrize("page", [333, 25_000])
@pytest.mark.parametrize("missing", [True, False])
@pytest.mark.parametrize(
    ("wanted", "to"),
    [
        ({}, None),
        ({"type": "rare"}, None),
        ({"source": "a"}, "picky"),
        ({"type": "rare", "destination": "removed"}, "all"),
    ],
)
def test_the_count_is_that_of_looking_at_each_event(gateway, monkeypatch, wanted, to, missing, page):
    planned, without_body, reports = Counter(), 0, []
    for event in EVENTS:
        had = {name.partition(".")[0] for name in event["had"]}
        if all(value in had if key == "destination" else event[key] == value for key, value in wanted.items()):
            names = {name for name, types in TAKES.items() if event["type"] in types and to in (None, name)}
            names -= had if missing else set()
            planned.update(names if event["body"] else ())
            without_body += len(names) * (not event["body"])

    monkeypatch.setattr(replays, "_PAGE", page)
    count = partial(replays.of_matches, missing=missing, dry_run=True, progress=reports.append)
    found = operate(gateway, count, HistoryFilter(**wanted), to)
    assert (found.destinations, found.skipped) == (planned, {"its body is no longer kept": without_body})
    assert reports[-1].endswith("events, up to 2023-11-14 22:13:20 UTC")


def test_deliveries_to_a_removed_destination_are_skipped(gateway):
    found = operate(gateway, partial(replays.of_matches, dry_run=True), HistoryFilter(destination="removed"))
    expected = sum("removed" in event["had"] for event in EVENTS)
    assert (found.count, found.skipped) == (0, {"its destination is no longer configured": expected})
