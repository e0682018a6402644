"""Hookyard, broken on purpose, to show that the test can fail: `python -m tests.faults.broken BREAKAGE ARGUMENTS`."""

import re
import sys


def plan(breakage):
    """The rounds of faults that reveal this breakage."""
    from tests.faults import faults

    return {
        "commit-first": [[faults.kill("delivery", every=True)], [faults.kill("delivery", every=True)]],
        "answer-first": [[faults.kafka("kill")]],
        "no-unique-index": [[faults.terminate("fanout")]],
        "no-order": [[faults.terminate("fanout")]],
    }[breakage]


def prepare(breakage, gateway):
    if breakage == "no-unique-index":
        gateway.run("migrate")
        gateway.sql("alter table claims drop constraint claims_pkey; create index on claims (id)")


def _commit_first():
    from backbone.kafka.feed import Feed

    take = Feed.take

    def take_and_finish(feed):
        if record := take(feed):
            feed.finish(record)
        return record

    Feed.take = take_and_finish


def _answer_first():
    from ingress import kafka_store

    async def do_not_wait(*_):
        return []

    assert kafka_store._not_stored
    kafka_store._not_stored = do_not_wait


def _no_unique_index():
    """PostgreSQL would refuse the statements that count on the index, and nothing would be delivered at all."""
    from audit.store import claims

    claims._STORE, found = re.subn(r"on conflict \(id\) do [^\n]*", "", claims._STORE)
    assert found


def _no_order():
    from audit.store import order_keys

    assert order_keys.holders
    order_keys.holders = lambda _: "select * from deliveries where false and %(dead_holds)s"


def _no_backlog_alert():
    from hookyard.monitor.rules import backlogs

    assert backlogs.decide
    backlogs.decide = lambda *_: []


def _always_well():
    from hookyard.operations.status import verdict

    judge = verdict.judge

    def judge_and_pass(found, *others):
        judge(found, *others)
        found.ok = True

    verdict.judge = judge_and_pass


PATCHES = {
    "commit-first": _commit_first,
    "answer-first": _answer_first,
    "no-unique-index": _no_unique_index,
    "no-order": _no_order,
    "no-backlog-alert": _no_backlog_alert,
    "always-well": _always_well,
}
REVEALED_BY_MISTAKE = {"no-backlog-alert": "forgotten-pause", "always-well": "forgotten-pause"}

if __name__ == "__main__":
    from hookyard.cli.main import main

    PATCHES[sys.argv.pop(1)]()
    main()
