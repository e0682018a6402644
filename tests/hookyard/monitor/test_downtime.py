"""The alerts about Hookyard's own absence, and that of its servers."""

import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from time import time

import pytest

from tests.hookyard.monitor.helpers import STRIPE, alert, follow_advice, on_call, told
from tests.support.gateway import PIPELINE, Gateway, request
from tests.support.servers import OwnServers
from tests.support.sink import after
from tests.support.waiting import until


def test_after_downtime_the_period_and_the_sources_that_never_retry_are_named(new_gateway, sink):
    gateway = new_gateway(
        sources={"stripe": STRIPE, "code": {"provider": "github", "secrets": ["a-secret"]}},
        destinations={"on-call": on_call(sink)},
    )
    first = gateway.start(*PIPELINE, "monitor")
    before = time()
    first.stop()
    down = time()
    gateway.start(*PIPELINE, "monitor")
    body = alert(sink, "ingress.gap", "ingress")
    assert body["details"]["never_retry"] == ["code"]
    since, until_ = (datetime.fromisoformat(body["details"][key]).timestamp() for key in ("since", "until"))
    assert before - 1 <= since <= down <= until_ <= time() + 1
    (gap,) = gateway.json("gaps", "list")
    assert f"{gap['id']}: {gap['problem']}" in follow_advice(gateway, body).stdout.splitlines()
    assert (gap["source"], gap["cause"], gap["count"]) == ("code", "outage", None)
    assert gateway.json("gaps", "acknowledge", "--all", "--dry-run") == [{"count": 1, "dry_run": True}]
    assert gateway.run("gaps", "acknowledge", "--all", check=False).returncode == 2
    assert "no gap" in gateway.run("gaps", "acknowledge", "nonsense", check=False).stderr
    assert body in gateway.json("status")[0]["alerts"]

    gateway.run("gaps", "acknowledge", gap["id"])
    assert not gateway.sql("select from alerts where type = 'ingress.gap' and closed_at is null")
    assert "acknowledged" in alert(sink, "ingress.gap.resolved", "ingress")["message"]
    assert [row["closed_as"] for row in gateway.json("gaps", "list", "--all")] == ["acknowledged"]


def test_an_alert_about_a_stage_that_carries_alerts_is_posted_directly_and_only_once(new_gateway, sink):
    gateway = new_gateway(
        alerts={"backlog_after": "1s", "heartbeat_url": sink.url("pulse")},
        sources={"stripe": STRIPE},
        destinations={"on-call": on_call(sink)},
    )
    sink.answers["on-call"] = after(6)  # Meanwhile the monitor looks for alerts to put on the topic.
    gateway.start("ingress", "delivery", "retry", "audit", "monitor", "console")
    gateway.send("stripe")
    topic = f"{gateway.prefix}.events"
    assert alert(sink, "backlog.growing", topic)["command"] == "hookyard run fanout"
    assert not sink.of("pulse")
    assert request(gateway.console_port, "GET", "/readyz").json["missing"] == ["fanout"]

    sink.answers["on-call"] = 200
    gateway.start("fanout")
    alert(sink, "backlog.growing.resolved", topic)
    assert len(told(sink, "backlog.growing", topic)) == 1
    sink.wait("pulse")
    assert request(gateway.console_port, "GET", "/readyz").status == 200


def test_a_monitor_whose_check_keeps_failing_counts_as_missing(new_gateway):
    gateway = new_gateway(sources={"stripe": STRIPE})
    gateway.start(*PIPELINE, "monitor", "console")

    def missing():
        return request(gateway.console_port, "GET", "/readyz").json.get("missing")

    until(lambda: not missing(), "every stage to be ready")
    gateway.sql("insert into alert_memories values ('letters', 9, '[') on conflict (name) do update set memory = '['")
    until(lambda: missing() == ["monitor"], "the monitor to be missed")
    gateway.sql("delete from alert_memories where name = 'letters'")
    until(lambda: not missing(), "the monitor to be ready again")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with OwnServers(tmp_path_factory.mktemp("servers")) as servers:
        yield servers


@pytest.fixture(scope="module")
def gateway(own, module_sink, tmp_path_factory):
    tables = {
        "alerts": {"unavailable_after": "5s"},
        "sources": {"stripe": STRIPE, "code": {"provider": "github", "secrets": ["a-secret"]}},
        "destinations": {"on-call": on_call(module_sink), "crm": {"url": module_sink.url("crm")}},
    }
    with Gateway(own, tmp_path_factory.mktemp("gateway"), **tables) as gateway:
        gateway.start()
        yield gateway


def recorded(gateway, server):
    """The delivered events of the server's alert and of its end."""
    query = f"""
        select e.type, e.provider_event_id as key from events e join deliveries d on d.event_id = e.id
        where e.provider_event_id like 'storage.%:{server}:%' and d.status = 'delivered' order by e.id
    """
    return gateway.wait_for_rows(query, 2, timeout=90)


def test_postgres_unreachable_is_posted_once_across_a_crash_and_recorded_later(own, gateway, module_sink):
    monitor = gateway.start("monitor")
    own.postgres.freeze()
    body = alert(module_sink, "storage.unavailable", "postgres")
    until(lambda: "on-call" in (gateway.config.data_dir / "outages.json").read_text(), "the post to be noted")
    monitor.kill()
    monitor = gateway.start("monitor", wait=False)
    (status,) = gateway.json("status", check=False)
    assert (status["kafka"], status["postgres"], status["ok"]) == (True, False, False)
    assert [(row["state"], row["backlog"], row["retries"]) for row in status["destinations"]] == [
        ("active", 0, None)
    ] * 2

    own.postgres.thaw()
    alert(module_sink, "storage.unavailable.resolved", "postgres")
    rows = recorded(gateway, "postgres")
    assert [row["type"] for row in rows] == ["storage.unavailable", "storage.unavailable.resolved"]
    (call,) = module_sink.of("on-call", lambda call: call.json == body)
    assert call.key == f"on-call:hookyard:{rows[0]['key']}"
    assert len(told(module_sink, "storage.unavailable", "postgres")) == 1
    monitor.wait_until_ready().stop()


def test_monitors_that_start_while_kafka_is_unreachable_give_the_outage_one_key(own, gateway, module_sink, tmp_path):
    own.brokers[0].freeze()
    monitors = [gateway.start("monitor", wait=False, env=env) for env in ({}, {"HOOKYARD_DATA_DIR": str(tmp_path)})]
    alert(module_sink, "storage.unavailable", "kafka", 2)
    assert len({call.key for call in module_sink.of("on-call", lambda call: call.json["subject"] == "kafka")}) == 1
    gateway.wait_for_rows("select from alerts where subject = 'kafka'")
    done = gateway.run("status", check=False)
    assert done.returncode == 1
    assert "Kafka has been unreachable since" in done.stdout and "unknown" in done.stdout

    monitors[1].signal(signal.SIGKILL)
    own.brokers[0].thaw()
    assert len(recorded(gateway, "kafka")) == 2
    assert not gateway.sql("select from alerts where type = 'storage.unavailable' and closed_at is null")


def test_pushes_that_got_503_leave_a_gap_with_the_start_of_the_outage(own, gateway, module_sink):
    gateway.start("monitor")
    until(lambda: gateway.post("/readyz", method="GET").status == 200, "ingress's heartbeats to be stored again")
    until(lambda: gateway.send("code").status == 202, "ingress to accept again")
    gateway.run("gaps", "acknowledge", "--all", "--yes")
    earlier = len(told(module_sink, "storage.unavailable", "kafka"))
    own.brokers[0].freeze()
    with ThreadPoolExecutor(13) as pool:
        assert set(pool.map(lambda _: gateway.send("code").status, range(13))) == {503}
    since = alert(module_sink, "storage.unavailable", "kafka", earlier + 1)["details"]["since"]
    own.brokers[0].thaw()

    gateway.wait_for_rows("select from gaps where source = 'code' and closed_at is null", timeout=90)

    def about_the_outage():
        return [it for it in told(module_sink, "ingress.gap", "ingress") if it["details"]["since"] == since]

    until(lambda: any(it["details"]["never_retry"] == ["code"] for it in about_the_outage()), "the alert", 90)
    assert not any("recover" in it["message"] + it["command"] for it in about_the_outage())
    assert not told(module_sink, "source.rejecting", "code")
