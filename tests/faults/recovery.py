"""Finding out, by asking and by probing, when the system has recovered."""

import time

from audit.database.fragments import has_provider_id
from tests.faults.cluster import try_kafka
from tests.faults.workers import GROUPS
from tests.support.gateway import request
from tests.support.waiting import until

_TIMEOUT = 90
_WARM_UP = 10
_FAST_ANSWER = 0.5
_PROBES = 12
"""Enough events to reach every partition."""

_DELIVERED = f"""
select count(*) from unnest(%s::text[]) as probe,
    lateral (select id from events e where {has_provider_id("e", "probe")} offset 0) as e
where (select status from deliveries d where d.id = e.id || '.steady') = 'delivered'
"""


def wait_for_groups(rig, stages=GROUPS, absent=0):
    """Until each group has settled with exactly its living workers."""
    for stage in stages:
        until(
            lambda stage=stage: try_kafka(lambda: rig.cluster.members(stage)) == len(rig.workers.of(stage)) - absent,
            f"the group of {stage} to settle",
            _TIMEOUT,
            0.2,
        )


def wait_until_recovered(rig):
    """Every worker is ready, no partition is stuck, and new events are accepted, delivered and in the audit log.

    Return the moment at which each of these was seen to hold. The last is `recovered`.
    """
    cluster, seen = rig.cluster, {}

    def wait(condition, what):
        return until(lambda: try_kafka(condition), what, _TIMEOUT, 0.2)

    wait(lambda: all(worker.ready for worker in rig.workers.running), "every worker to be ready")
    seen["ready"] = time.time()
    wait_for_groups(rig)
    seen["groups"] = time.time()
    # That destination may be down just now. The end of the run waits for it too.
    ends = {at: end for at, end in wait(cluster.ends, "Kafka to answer").items() if not at[0].endswith(".unstable")}
    ids = [event.id for event in rig.call(rig.load.send_until_accepted("order", _PROBES, _TIMEOUT))]
    seen["accepted"] = time.time()
    wait(lambda: rig.gateway.sql(_DELIVERED, ids)[0]["count"] >= _PROBES, "the probes to be delivered")
    seen["delivered"] = time.time()
    wait(lambda: not cluster.behind(ends), lambda: f"work on {try_kafka(lambda: cluster.behind(ends))}")
    wait(lambda: request(rig.gateway.port, "GET", "/readyz").status == 200, "/readyz")
    return seen | {"recovered": time.time()}


def wait_until_warm(rig):
    """Give a broker that has just started the time to warm up, or the next fault would be blamed for it."""
    requests, deadline = rig.load.sent.requests, time.time() + _WARM_UP
    while (now := time.time()) < deadline:
        if all((sent.ended or now) - sent.at < _FAST_ANSWER for sent in requests[-2000:] if sent.at > now - 1.5):
            return
        time.sleep(0.2)


def wait_until_drained(rig):
    """Until no stage has anything left to do."""

    def drained():
        ends = rig.cluster.ends()
        return not rig.cluster.behind(ends) and not rig.gateway.sql("select from outbox") and ends

    def stays_drained():
        before = try_kafka(drained)
        time.sleep(0.6)  # Longer than the replayer takes to look for work.
        return before and before == try_kafka(drained)

    until(stays_drained, lambda: f"the end of work on {rig.cluster.behind(rig.cluster.ends())}", _TIMEOUT)
