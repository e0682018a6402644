"""docs/routing.md on a real gateway: filters, transforms, fixing them, `route` and `listen`."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest
import stripe
from aiohttp import web
from standardwebhooks import Webhook

from tests.docs import pages
from tests.support.gateway import PIPELINE, toml
from tests.support.ports import free_port
from tests.support.waiting import until

PAGE = "docs/routing.md"
READER = "a-read-only-token-0123456789"
SECRET = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3"


def invoice(id, amount, name="Zoë", type="invoice.paid"):
    return {
        "id": id,
        "type": type,
        "data": {"object": {"amount_paid": amount, "currency": "usd", "customer_name": name}},
    }


@pytest.fixture(scope="module")
def gateway(module_gateway, module_sink):
    shown = pages.tables(PAGE, "large-payments")["destinations"] | pages.tables(PAGE, "transform")["destinations"]
    gateway = module_gateway(
        console={"tokens": {"developer": {"token": READER, "read_only": True}}},
        sources={
            "stripe": {"provider": "stripe", "secrets": ["whsec_stripe"]},
            "github": {"provider": "github", "secrets": ["github"]},
            "shop": {"provider": "stripe", "secrets": ["whsec_shop"]},
            "live": {"provider": "github", "secrets": ["live"]},
        },
        destinations={
            **{name: settings | {"url": module_sink.url(name)} for name, settings in shown.items()},
            "everything": {"url": module_sink.url("everything")},
            "orders": {"url": module_sink.url("orders"), "sources": ["shop"], "filter": "body.total > `100`"},
            "shaped": {
                "url": module_sink.url("shaped"),
                "sources": ["live"],
                "transform": '{event: headers."X-GitHub-Event"}',
                "secrets": [SECRET],
            },
        },
    )
    gateway.start(*PIPELINE, "console")
    return gateway


def routes_of(gateway, provider_event_id):
    [event] = gateway.wait_for_rows(f"select id from events where provider_event_id = '{provider_event_id}'")
    return {row["destination"] for row in gateway.sql("select * from deliveries where event_id = %s", event["id"])}


@pytest.fixture(scope="module")
def five_events(gateway, module_sink):
    """Sent and routed. The value is the body of the large payment."""
    large = json.dumps(invoice("evt_large", 2**70), indent=3).encode()
    gateway.send("stripe", large)
    gateway.send("stripe", invoice("evt_small", 99_999, type="invoice.created"))
    gateway.send("github", {"ref": "refs/tags/v1"}, id="tag", type="push")
    gateway.send("github", {"ref": "refs/heads/main"}, id="branch", type="push")
    gateway.send("github", {"zen": "no ref"}, id="bare", type="push")
    gateway.wait_for_rows("select from events", 5)
    module_sink.wait("sales-channel")
    return large


def test_the_filters_choose_and_the_transform_shapes_one_destinations_body(gateway, module_sink, five_events):
    large = five_events
    assert routes_of(gateway, "evt_large") == {"large-payments", "sales-channel", "everything"}
    assert routes_of(gateway, "tag") == {"deploys", "everything"}
    assert [routes_of(gateway, id) for id in ("evt_small", "branch", "bare")] == [{"everything"}] * 3
    [message] = module_sink.wait("sales-channel")
    assert message.json == {
        "blocks": [{"type": "section", "text": {"type": "plain_text", "text": f"Zoë paid {2**70}"}}]
    }
    assert message.headers["Content-Type"] == "application/json"
    assert module_sink.wait("large-payments")[0].body == large
    assert gateway.json("events", "show", "evt_large")[0]["body"].encode() == large


def run_with(gateway, arguments, **destinations):
    """With a copy of the configuration, as new.toml."""
    changed = {
        name: value and gateway.tables["destinations"].get(name, {}) | value for name, value in destinations.items()
    }
    (gateway.folder / "new.toml").write_text(
        toml(gateway.tables | {"destinations": gateway.tables["destinations"] | changed})
    )
    argv = [sys.executable, "-P", "-m", "hookyard", *arguments]
    return subprocess.run(argv, cwd=gateway.folder, capture_output=True, text=True, check=True)


@pytest.mark.usefixtures("five_events")
def test_route_shows_what_would_change_and_changes_nothing(gateway):
    [week] = pages.commands(pages.block(PAGE, "sh", "--since 7d"), "hookyard")
    [one] = pages.commands(pages.block(PAGE, "sh", "evt_large"), "hookyard")
    before = gateway.sql("select id from deliveries order by id")
    assert "Of 5 events, 0 would be routed differently." in run_with(gateway, week).stdout

    changes = {
        "large-payments": {"filter": "body.data.object.amount_paid < `100000`"},
        "deploys": None,
        "refs": {"url": "http://127.0.0.1:9/", "sources": ["github"], "transform": "body.ref"},
    }
    listed = map(json.loads, run_with(gateway, [*week, "--json"], **changes).stdout.splitlines())
    assert [(e["provider_event_id"], e["gains"], e["loses"], e["would_fail"]) for e in listed] == [
        ("evt_large", [], ["large-payments"], {}),
        ("evt_small", ["large-payments"], [], {}),
        ("tag", ["refs"], ["deploys"], {}),
        ("branch", ["refs"], [], {}),
        ("bare", [], [], {"refs": "the transform failed: its result is null for this event"}),
    ]
    assert "Zoë paid" in run_with(gateway, one).stdout

    gateway.sql("delete from bodies using events where id = event_id and provider_event_id = 'evt_small'")
    lines = run_with(gateway, [*week, "--limit", "1"], **changes).stdout.splitlines()
    assert lines[1].endswith("-large-payments")
    assert [line.split()[1:] for line in lines if line.startswith("large-payments")] == [["1", "0", "0", "1", "0", "1"]]
    assert "Of 5 events, 4 would be routed differently. The first 1 are listed" in lines[-1]
    assert gateway.sql("select id from deliveries order by id") == before
    with pytest.raises(KeyError):
        gateway.records("destination.refs")


@pytest.mark.usefixtures("five_events")
def test_a_failing_expression_makes_a_dead_letter_and_its_replay_uses_the_fixed_one(gateway, module_sink):
    gateway.send("stripe", invoice("evt_nameless", 5, name=None))
    for id, total in (("as_text", "250"), ("small_text", "7"), ("later", 300)):
        gateway.send("shop", {"id": id, "total": total})
    gateway.send("shop", b"<order/>")

    assert [call.json["id"] for call in module_sink.wait("orders")] == ["later"]
    letters = gateway.wait_for_rows("select last_error from dead_letters order by event_id", 4)
    assert [letter["last_error"] for letter in letters] == [
        "the transform failed: join() takes array-string and got null",
        *["the filter failed: it compares values of different types, such as text and a number"] * 2,
        "the filter failed: the body is not a JSON object, a JSON array or a form",
    ]

    now = gateway.tables["destinations"]
    fixed = now["sales-channel"]["transform"].replace("customer_name", "customer_name || 'Someone'")
    orders = now["orders"] | {"filter": "to_number(body.total) > `100`"}
    gateway.reconfigure(destinations={"sales-channel": now["sales-channel"] | {"transform": fixed}, "orders": orders})
    listing, replaying = pages.commands(pages.block(PAGE, "sh", "dlq replay"), "hookyard")
    assert "join() takes" in gateway.run(*listing).stdout
    gateway.run(*replaying)
    gateway.run("dlq", "replay", "--destination", "orders", "--yes")

    assert b"Someone paid 5" in module_sink.wait("sales-channel", 2)[1].body
    ended = gateway.wait_for_rows(
        "select status from deliveries where destination = 'orders' and replay = 1 and status <> 'pending' order by id",
        3,
    )
    assert [row["status"] for row in ended] == ["delivered", "filtered", "dead"]
    assert [call.json["id"] for call in module_sink.of("orders")] == ["later", "as_text"]


def test_a_body_over_the_limit_is_a_dead_letter_only_where_an_expression_reads_it(gateway, module_sink):
    body = b'{"id":"evt_huge","type":"invoice.paid","data":[' + b'{"n":1},' * 3_200_000 + b"1]}"
    gateway.send("stripe", body)
    gateway.send("stripe", invoice("evt_next", 5, name="Next"))

    letters = gateway.wait_for_rows(
        "select * from dead_letters where last_error like '%limit%' order by destination", 2
    )
    why = "the body has more than 250,000 objects and arrays, the limit for an expression"
    assert {letter["destination"]: letter["last_error"] for letter in letters} == {
        "large-payments": f"the filter failed: {why}",
        "sales-channel": f"the transform failed: {why}",
    }
    until(lambda: body in [call.body for call in module_sink.of("everything")], "the whole body")
    until(lambda: b"Next paid" in module_sink.of("sales-channel")[-1].body, "the next event")


@contextlib.contextmanager
def listening(folder, arguments, token=""):
    """In a folder of its own, as on a developer's machine."""
    argv, environment = [sys.executable, "-P", "-m", "hookyard", *arguments], {**os.environ, "HOOKYARD_TOKEN": token}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=folder, env=environment, **pipes) as process:
        try:
            process.first_words = next(line for line in process.stderr if not line.startswith("["))  # Not progress.
            yield process
        finally:
            process.kill()


def test_listen_needs_only_the_consoles_url_and_a_read_only_token(gateway, module_sink, tmp_path):
    shown = pages.block(PAGE, "sh", "listen").replace("http://localhost:3000/hooks", module_sink.url("laptop"))
    [arguments] = pages.commands(
        shown.replace("https://console.example.com", f"localhost:{gateway.console_port}"), "hookyard"
    )
    module_sink.answers["laptop"] = lambda call: (
        web.Response(status=500, text="oops\x1b[2J") if b"bad" in call.body else 200
    )
    body = json.dumps(invoice("evt_good", 1, type="invoice.sent"), indent=1).encode()

    with listening(tmp_path, [*arguments, "--sign-as", "stripe", "--secret", "whsec_mine"], READER) as process:
        assert process.first_words.startswith("Listening")
        gateway.send("stripe", body)
        gateway.send("stripe", body)
        gateway.send("stripe", invoice("evt_other", 1, type="charge.failed"))
        gateway.send("shop", invoice("evt_elsewhere", 1))
        gateway.post("/in/stripe", json.dumps(invoice("evt_forged", 1)).encode())
        gateway.send("stripe", invoice("evt_bad", 1, type="invoice.sent"))
        first, second = process.stdout.readline(), process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stdout.read(), process.stderr.read()) == (0, "", "")

    assert "stripe  invoice.sent  evt_good  -> 200 in" in first
    assert second.endswith("evt_bad  -> HTTP 500 Internal Server Error: oops\\x1b[2J\n")
    good, _ = module_sink.of("laptop")
    assert (good.body, good.key) == (body, "listen:stripe:evt_good")
    assert stripe.WebhookSignature.verify_header(
        good.body.decode(), good.headers["Stripe-Signature"], "whsec_mine", 300
    )
    assert routes_of(gateway, "evt_bad") == {"everything"}
    module_sink.wait("everything", where=lambda call: b"evt_bad" in call.body)


def test_listen_beside_a_configuration_sends_what_a_destination_would_get(gateway, module_sink):
    gateway.send("live", b"\xff\x00 not text", id="binary", type="push")
    [real] = module_sink.wait("shaped")
    common = ["--since", "1h", "--limit", "1"]

    [result] = gateway.json("listen", "--to", module_sink.url("as-shaped"), "--destination", "shaped", *common)
    gateway.run("listen", "--to", module_sink.url("as-sent"), "--source", "live", *common)

    assert (result["provider_event_id"], result["status"], result["error"]) == ("binary", 200, None)
    [shaped], [raw] = module_sink.of("as-shaped"), module_sink.of("as-sent")
    assert Webhook(SECRET).verify(shaped.body, dict(shaped.headers)) == real.json == {"event": "push"}
    assert (raw.body, raw.headers["X-GitHub-Event"]) == (b"\xff\x00 not text", "push")


def test_listen_waits_for_a_console_that_restarts(gateway, module_sink, tmp_path):
    port = free_port()
    (tmp_path / "console.toml").write_text(
        toml(gateway.tables | {"console": {"listen": f"127.0.0.1:{port}", "token": READER}})
    )

    @contextlib.contextmanager
    def second_console():
        argv = [sys.executable, "-P", "-m", "hookyard", "run", "console", "--config", tmp_path / "console.toml"]
        with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as console:
            try:
                until(lambda: '"ready"' in console.stderr.readline(), "the console")
                yield
            finally:
                console.kill()

    with contextlib.ExitStack() as stack:
        with second_console():
            arguments = ["listen", "--console", f"127.0.0.1:{port}", "--to", module_sink.url("patient"), "--limit", "1"]
            process = stack.enter_context(listening(tmp_path, arguments, READER))
        gateway.send("github", id="meanwhile")
        with second_console():
            assert "meanwhile  -> 200" in process.stdout.readline()


@pytest.mark.parametrize(
    ("port", "token", "more", "words"),
    [
        ("console_port", "wrong", [], "does not know this token"),
        ("console_port", READER, ["--source", "strip"], "no such source; did you mean stripe?"),
        ("port", READER, [], "Is it ingress?"),
    ],
)
def test_listen_names_what_is_wrong(gateway, module_sink, tmp_path, port, token, more, words):
    arguments = ["listen", "--console", f"http://127.0.0.1:{getattr(gateway, port)}", "--to", module_sink.url("none")]
    with listening(tmp_path, [*arguments, *more], token) as process:
        assert words in process.first_words
        assert process.wait(30) == 2
