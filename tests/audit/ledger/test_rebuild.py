"""A backup is restored, with the commands of docs/backup.md, while Kafka has gone on."""

import os
import re
import subprocess
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from audit.database import partitions
from audit.store.dead_letters import LetterFilter
from audit.upkeep import janitor
from backbone.runtime.waiting import retrying
from hookyard.local.postgres import installed_versions
from hookyard.operations.deliveries import destinations, replays
from hookyard.operations.operator import Operator
from hookyard.operations.storage import ledger
from hookyard.operations.storage.rebuild import rebuild, to_pause
from tests.audit.restoring import HISTORY, RETRIES, TOPICS, traffic
from tests.audit.support import (
    bounds,
    delete_records,
    inside,
    lose_kafka,
    operate,
    problems,
    source,
    wait_for_status,
    wait_until_committed,
)

DOC = (Path(__file__).parents[3] / "docs" / "backup.md").read_text()


@pytest.fixture
def gateway(new_gateway, sink):
    tables = {name: {"url": sink.url(name), "types": [name], "retry": retry} for name, retry in RETRIES.items()}
    sink.answers |= {"dying": 500, "late": 500}
    gateway = new_gateway(sources={"shop": source()}, destinations=tables)
    gateway.start()
    return gateway


def run_from_doc(gateway, program):
    version = int(gateway.sql("show server_version_num")[0]["server_version_num"]) // 10_000
    if not (suitable := [folder for number, folder in sorted(installed_versions().items()) if number >= version]):
        pytest.skip(f"{program} of PostgreSQL {version} is not installed")
    [line] = re.findall(rf"^{program} .*$", DOC, re.MULTILINE)
    env = {"PATH": f"{suitable[0]}:{os.environ['PATH']}", "DATABASE_URL": gateway.postgres_url}
    subprocess.run(line, shell=True, check=True, cwd=gateway.folder, env=env)


def restore(gateway):
    gateway.processes[-1].stop()
    run_from_doc(gateway, "pg_restore")


async def begin_partitions(_, database):
    for tables in partitions.GROUPS.values():
        await retrying(partial(split, database, tables), "split")


async def split(database, tables):
    async with database.transaction() as session:
        await session.execute("set local lock_timeout = '50ms'")  # So that no stage is chosen in a deadlock.
        await partitions.split(session, tables, time.time())


def resume(gateway):
    for name in RETRIES:
        operate(gateway, destinations.resume, name)


def test_the_history_is_rebuilt_and_nothing_is_sent_again(gateway, sink):
    traffic(gateway, "before", 0)
    inside(gateway, begin_partitions)
    run_from_doc(gateway, "pg_dump")
    inside(gateway, begin_partitions)  # One that the dump does not know.
    traffic(gateway, "after", 4)
    gateway.send("shop", id="before-fine-0", type="fine")
    sink.answers["dying"] = 200
    oldest = gateway.wait_for_rows("select delivery_id from dead_letters order by log_offset", 8)[:6]
    operate(gateway, replays.of_letters, LetterFilter(delivery_ids=tuple(row["delivery_id"] for row in oldest)))
    wait_for_status(gateway, "dying", "delivered", 6)
    wait_until_committed(gateway, *TOPICS)
    inside(gateway, janitor.trim)
    assert bounds(gateway, "dead-letter") == (6, 8)
    history, calls = gateway.sql(HISTORY), len(sink.calls)

    restore(gateway)
    gateway.start()
    inside(gateway, janitor.trim)
    assert bounds(gateway, "dead-letter") == (6, 8)
    failed = gateway.run("check", check=False)
    assert (failed.returncode, "Run: hookyard rebuild" in failed.stdout) == (1, True)
    assert "hookyard rebuild" in gateway.run("check", "--repair", check=False).stderr

    [done] = gateway.json("rebuild", "--yes")

    assert done["read"] == {"events": 13, "attempts": 18, "dead-letter": 2}
    assert (done["queued"], done["reopened"], done["paused"]) == (0, 0, list(RETRIES))
    assert gateway.sql(HISTORY) == history
    assert problems(gateway) == {}
    assert not operate(gateway, rebuild).needed
    gateway.send("shop", id="after-fine-0", type="fine")
    gateway.send("shop", id="new", type="fine")
    wait_for_status(gateway, "fine", "pending", 1)
    assert len(sink.calls) == calls
    resume(gateway)
    wait_for_status(gateway, "fine", "delivered", 9)
    assert len(sink.calls) == calls + 1


def test_what_kafka_no_longer_has_is_named_and_repeats_keep_their_keys(gateway, sink):
    run_from_doc(gateway, "pg_dump")
    for prefix, so_far in (("gone", 3), ("kept", 6)):
        gateway.send_many("shop", 3, prefix, type="fine")
        wait_for_status(gateway, "fine", "delivered", so_far)
    wait_until_committed(gateway, *TOPICS)
    delete_records(gateway, "events", 3)
    delete_records(gateway, "attempts", 5)
    restore(gateway)

    said = gateway.run("rebuild", "--yes").stdout

    assert "No longer in Kafka: 3 accepted events" in said
    assert "may be repeats with the same idempotency key: 2" in said
    assert problems(gateway) == {"events_lost": 3}
    assert operate(gateway, ledger.acknowledge) == 3
    gateway.start()
    resume(gateway)
    wait_for_status(gateway, "fine", "delivered", 3)
    assert sorted(Counter(call.key for call in sink.calls).values()) == [1, 1, 1, 1, 2, 2]
    assert problems(gateway) == {}


def test_what_a_new_kafka_took_before_the_restore_is_read_back(gateway, sink):
    traffic(gateway, "before", 0)
    run_from_doc(gateway, "pg_dump")
    gateway.processes[-1].stop()
    lose_kafka(gateway)
    gateway.sql("drop schema hookyard cascade")
    gateway.start()
    gateway.send("shop", id="since", type="dying")
    gateway.wait_for_rows("select from dead_letters")
    wait_until_committed(gateway, *TOPICS)
    restore(gateway)

    assert gateway.run("check", check=False).returncode == 1
    gateway.run("check", "--repair")

    letters = {letter["job_id"]: letter["replayable"] for letter in gateway.json("dlq", "list")}
    assert (len(letters), letters["dying:evt_since"]) == (5, True)
    assert not operate(gateway, rebuild).needed


def test_a_rebuild_pauses_no_destination_that_takes_alerts(new_gateway, sink):
    takes = {"app": ["shop"], "on-call": ["hookyard"], "both": ["shop", "hookyard"]}
    tables = {name: {"url": sink.url(name), "sources": sources} for name, sources in takes.items()}
    gateway = new_gateway(sources={"shop": source()}, destinations=tables)
    operate(gateway, Operator.ensure_topics)
    assert operate(gateway, to_pause) == ["app"]
