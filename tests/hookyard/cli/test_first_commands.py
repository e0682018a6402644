"""`init`, `verify`, `send` and `migrate`, and the audit log's listings."""

import hmac
import json
import re
import stat
import subprocess
import sys

import pytest
from click.testing import CliRunner

from backbone.config import load
from backbone.model.errors import UserError
from hookyard.cli.main import cli
from tests.support.waiting import until


def without_progress(stderr):
    """On a loaded machine any command can be slow."""
    return re.sub(r"(?m)^\[\d+ s] .*\n", "", stderr)


def invoke(*arguments, input=None):
    return CliRunner().invoke(cli, list(map(str, arguments)), input=input, catch_exceptions=False)


def test_init_writes_a_configuration_that_loads_with_private_fresh_secrets(tmp_path):
    paths = [tmp_path / name / "hookyard.toml" for name in "ab"]
    for path in paths:
        assert invoke("init", "--config", path).exit_code == 0
    one, other = map(load, paths)
    assert one.console.token != other.console.token
    assert one.sources["stripe"].secrets != other.sources["stripe"].secrets
    assert one.console.token not in paths[0].read_text()
    assert stat.S_IMODE(paths[0].with_name(".env").stat().st_mode) == 0o600
    with pytest.raises(UserError, match="already exists"):
        invoke("init", "--config", paths[0])


def test_init_keeps_what_a_dotenv_already_holds(tmp_path):
    (tmp_path / ".env").write_text("STRIPE_SECRET=mine")
    invoke("init", "--config", tmp_path / "hookyard.toml")
    assert load(tmp_path / "hookyard.toml").sources["stripe"].secrets == ("mine",)


def test_a_mistake_ends_a_command_with_its_key_and_no_traceback(tmp_path):
    (tmp_path / "hookyard.toml").write_text('[sources.a]\nprovider = "stripe"\nsecret = "hunter2"\n')
    done = subprocess.run([sys.executable, "-m", "hookyard", "up"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines()[1:] == ["  sources.a.secret: unknown key; did you mean secrets?"]


@pytest.fixture
def verify(tmp_path):
    (path := tmp_path / "hookyard.toml").write_text(
        '[sources.code]\nprovider = "github"\nsecrets = ["old", "new", "spaced "]\n'
        '[sources.open]\nprovider = "none"\n'
        '[sources.till]\nprovider = "hmac"\nsecrets = ["new"]\nsigned_text = "{url}{body}"\n'
        'public_url = "https://example.com/in/till"\n'
    )
    return lambda *arguments: invoke("verify", *arguments, "--config", path, input=b"{}\r\n")


def digest(secret, text=b"{}\r\n"):
    return hmac.new(secret.encode(), text, "sha256").hexdigest()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["code", "-H", f"X-Hub-Signature-256: sha256={digest('new')}"], 0, "Verified with secret number 2."),
        (["code", "-H", f"X-Hub-Signature-256: sha256={digest('spaced')}"], 1, "Secret 3 has stray space"),
        (["code", "-H", f"X-Hub-Signature-256: sha256={digest('new', b'{}')}"], 1, "--data-binary"),
        (["code"], 1, "X-Hub-Signature-256 header is missing"),
        (["code", "-H", "Stripe-Signature: t=1,v1=00"], 1, 'try "stripe"'),
        (["code", "-H", "no colon"], 2, "Name: value"),
        (["open", "--json"], 0, '"accepted":true,"verified":false'),
        (
            [
                "till",
                "--url",
                "https://a.example/b",
                "-H",
                "X-Signature: " + digest("new", b"https://a.example/b{}\r\n"),
            ],
            1,
            "The signed URL is https://a.example/b, but public_url gives https://example.com/in/till.",
        ),
    ],
)
def test_verify(verify, arguments, code, words):
    result = verify(*arguments)
    assert (result.exit_code, words in result.output) == (code, True), result.output


@pytest.fixture(scope="module")
def gateway(module_gateway, module_sink):
    gateway = module_gateway(
        sources={
            "code": {"provider": "github", "secrets": ["one"]},
            "sms": {"provider": "twilio", "secrets": ["one"], "public_url": "https://example.com/x?a=%2F#rc=3"},
            "crm": {"provider": "hubspot", "secrets": ["one"]},
            "form": {"provider": "token", "secrets": ["pä ss+"], "query": "key"},
        },
        destinations={
            "app": {"url": module_sink.url("app"), "sources": ["code", "sms"]},
            "down": {"url": module_sink.url("down"), "types": ["push"], "retry": []},
        },
    )
    module_sink.answers["down"] = 500
    assert "hookyard migrate" in gateway.run("events", "list", check=False).stderr
    assert "0001" in gateway.run("migrate").stdout
    with pytest.raises(UserError, match="Is `hookyard up` running"):
        invoke("send", "code", "--config", gateway.path)
    gateway.start()
    return gateway


@pytest.fixture(scope="module")
def sent(gateway):
    """Ids by name, oldest first."""

    def send(*arguments, input=None):
        result = invoke("send", *arguments, "--config", gateway.path, input=input)
        assert result.exit_code == 0, result.output

    send("code", "--id", "a")
    send("code", "--id", "a")
    send("code", "-", "--id", "b", "--type", "push", input=b'{"ref": "main"}\r\n')
    send("sms", "-", input=b'{"a": 1}')
    send("crm")
    send("form", "--type", "form_filled")
    gateway.post("/in/code", b"forged")
    gateway.wait_for_rows("select from deliveries where status in ('delivered', 'dead')", 4)
    rows = gateway.wait_for_rows("select id from events order by id", 7)
    return dict(zip(["issue", "again", "push", "sms", "crm", "form", "forged"], (r["id"] for r in rows), strict=True))


def test_send_posts_a_file_as_it_is(sent, module_sink):
    [call] = module_sink.of("down")
    assert (call.body, call.headers["X-GitHub-Event"], call.key) == (b'{"ref": "main"}\r\n', "push", "down:code:b")


def listed(gateway, *arguments):
    result = invoke(*arguments, "--json", "--config", gateway.path)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("", "forged form crm sms push again issue"),
        ("--limit 2", "forged form"),
        ("--source code --verified", "push again issue"),
        ("--verified no", "forged"),
        ("--type issues", "again issue"),
        ("--type *.creat*", "crm"),
        ("--type form%", ""),
        ("--outcome unrouted", "form crm"),
        ("--provider-event-id a --outcome duplicate", "again"),
        ("--destination app", "sms push issue"),
        ("--status dead", "push"),
        ("--destination app --status dead", ""),
        ("--until 1h", ""),
        ("--since 1h --source sms", "sms"),
        ("--since yesterday --until today --source sms", "sms"),
    ],
)
def test_events_list(gateway, sent, options, names):
    assert [row["id"] for row in listed(gateway, "events", "list", *options.split())] == [
        sent[n] for n in names.split()
    ]


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_listing_says_when_it_left_rows_out_and_only_then(gateway, form):
    cut, whole = (invoke("sources", "list", "--limit", n, *form, "--config", gateway.path) for n in (3, 4))
    assert ("--limit" in cut.stderr, without_progress(whole.stderr)) == (True, "")
    assert len(cut.stdout.splitlines()) == len(whole.stdout.splitlines()) - 1


def test_only_sources_url_prints_a_token_and_its_url_works(gateway):
    [shown] = [row["url"] for row in listed(gateway, "sources", "list") if row["source"] == "form"]
    [full] = [row["url"] for row in listed(gateway, "sources", "url", "form")]
    assert shown.endswith("/in/form?key=SECRET")
    assert invoke("verify", "form", "--url", full, "--config", gateway.path, input=b"{}").exit_code == 0


def test_a_printed_time_works_as_a_filter(gateway, sent):
    [push] = listed(gateway, "events", "show", "b")
    rows = listed(gateway, "events", "list", "--source", "code", "--since", push["received_at"])
    assert [row["id"] for row in rows] == [sent["forged"], sent["push"]]


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ("--destination app", {("issue", "app"), ("push", "app"), ("sms", "app")}),
        ("--status dead", {("push", "down")}),
        ("--source code --type push --status delivered", {("push", "app")}),
        ("--provider-event-id a --since 1h", {("issue", "app")}),
        ("--until 1h", set()),
    ],
)
def test_deliveries_list(gateway, sent, options, found):
    rows = listed(gateway, "deliveries", "list", *options.split())
    assert {(row["event_id"], row["destination"]) for row in rows} == {(sent[name], to) for name, to in found}
    assert all((row["attempts"], row["replay"]) == (1, False) for row in rows)


def test_show_gives_an_events_duplicates_and_a_deliverys_attempts(gateway, sent):
    [event] = listed(gateway, "events", "show", "a")
    assert (event["id"], [row["id"] for row in event["duplicates"]]) == (sent["issue"], [sent["again"]])
    assert ["X-Hub-Signature-256", "***masked***"] in event["headers"]
    [delivery] = listed(gateway, "deliveries", "show", f"{sent['push']}.down")
    assert [attempt["status"] for attempt in delivery["history"]] == [500]
    with pytest.raises(UserError, match="There is no event"):
        listed(gateway, "events", "show", "nothing")


def test_tail_begins_with_the_last_and_follows(gateway, sent, tmp_path):
    def printed():
        return [json.loads(line)["id"] for line in (tmp_path / "tail").read_text().splitlines()]

    argv = gateway.argv("events", "tail", "--source", "code", "--limit", 2, "--json")
    with (tmp_path / "tail").open("wb") as output, subprocess.Popen(argv, stdout=output) as tail:
        try:
            until(lambda: len(printed()) == 2, "the last two")
            gateway.send("crm")
            new = gateway.send("code").json["id"]
            until(lambda: new in printed(), "the new one")
        finally:
            tail.terminate()
    assert printed() == [sent["push"], sent["forged"], new]
