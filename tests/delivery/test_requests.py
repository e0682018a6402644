"""What a destination receives: headers, credentials and signatures, checked with the libraries that handlers use."""

import base64
import time

import pytest
import stripe
from gidgethub.sansio import Event as GitHubEvent
from hubspot.utils.signature import Signature
from standardwebhooks import Webhook

import providers
from backbone.config import load
from backbone.model.errors import UserError
from backbone.model.records import Delivery, Event
from delivery.shaping import Unprepared
from delivery.target import Target
from tests.providers.senders import NOW, REQUIRED_SETTINGS, SIGNABLE, provider, secret_for, signed_sample
from tests.support.gateway import toml

THEIRS, OURS, OLD = (secret_for("any", variant) for variant in "abc")
SDKS = ("stripe", "hubspot", "github", "standard-webhooks")
IN_BODY = [name for name in SIGNABLE if provider(name).signs_in_body]


@pytest.fixture(scope="module")
def calls(module_gateway, module_sink):
    """Each destination's second attempt."""
    sink = module_sink
    as_provider = {"sign_as": "provider", "secrets": [OURS]}
    destinations = {name: {"url": sink.url(name) + "?a=1", "sources": [name], **as_provider} for name in SDKS} | {
        "ours": {"url": sink.url("ours"), "secrets": [OURS, OLD]},
        "basic": {"url": sink.url("basic").replace("//", "//zo%C3%AB:p%40ss:word@")},
        "bearer": {"url": sink.url("bearer"), "headers": {"authorization": "Bearer t0ken", "User-Agent": "Mine"}},
    }
    for name, settings in destinations.items():
        settings.update({"sources": ["github"], "retry": ["1s"]} | settings)
        sink.answers[name] = lambda call: 200 if call.headers["Hookyard-Attempt"] == "2" else 500
    sources = {name: {"provider": name, "secrets": [THEIRS], "tolerance": "1d"} for name in SDKS}
    gateway = module_gateway(sources=sources, destinations=destinations)
    gateway.start()
    for name in SDKS:
        assert gateway.send(name, id="one.1", at=time.time() - 7200).status < 300
    return {name: sink.wait(name, 2)[1] for name in destinations}


def test_stripes_library_accepts_a_retry_of_an_old_event(calls):
    call = calls["stripe"]
    assert stripe.Webhook.construct_event(call.body, call.headers["Stripe-Signature"], OURS, tolerance=300).id
    with pytest.raises(stripe.SignatureVerificationError):
        stripe.Webhook.construct_event(call.body, call.headers["Stripe-Signature"], THEIRS)


def test_hubspots_library_accepts_it_over_the_destinations_url(calls):
    call = calls["hubspot"]
    assert Signature.is_valid(
        call.headers["X-HubSpot-Signature-v3"],
        client_secret=OURS,
        request_body=call.body.decode(),
        http_uri=f"http://{call.headers['Host']}{call.target}",
        signature_version="v3",
        timestamp=call.headers["X-HubSpot-Request-Timestamp"],
    )


def test_gidgethub_accepts_it_with_githubs_own_delivery_id(calls):
    call = calls["github"]
    assert GitHubEvent.from_http(call.headers, call.body, secret=OURS).delivery_id == "one.1"


@pytest.mark.parametrize(("name", "secret"), [("standard-webhooks", OURS), ("ours", OURS), ("ours", OLD)])
def test_the_standard_webhooks_library_accepts_it(calls, name, secret):
    assert Webhook(secret).verify(calls[name].body, dict(calls[name].headers))


def test_each_attempt_is_signed_afresh_under_the_same_id(calls, module_sink):
    first, second = (call.headers for call in module_sink.of("ours"))
    assert int(first["webhook-timestamp"]) < int(second["webhook-timestamp"])
    assert first["webhook-id"] == second["webhook-id"] == "ours:github:one%2E1"
    assert first["Idempotency-Key"] == second["Idempotency-Key"] == "ours:github:one.1"


def test_the_providers_descriptive_headers_go_on_and_its_signature_does_not(calls):
    headers = calls["ours"].headers
    assert (headers["Hookyard-Source"], headers["Hookyard-Replay"]) == ("github", "false")
    assert headers["Hookyard-Event-Type"].startswith(headers["X-GitHub-Event"])
    assert not [name for name in headers if name.lower().startswith("x-hub-signature")]


def test_no_header_comes_twice(calls):
    for call in calls.values():
        assert len(call.headers) == len({name.lower() for name in call.headers}), call.headers


def test_own_headers_and_basic_auth(calls):
    assert calls["basic"].headers["Authorization"] == "Basic " + base64.b64encode("zoë:p@ss:word".encode()).decode()
    assert (calls["bearer"].headers["Authorization"], calls["bearer"].headers["User-Agent"]) == ("Bearer t0ken", "Mine")


def target(tmp_path, name, url="https://crm.test/hooks", **settings):
    destination = {"url": url, "sign_as": "provider", "secrets": [secret_for(name, "b")], **settings}
    source = {"provider": name, "secrets": [secret_for(name)], **REQUIRED_SETTINGS.get(name, {})}
    tables = {"sources": {"in": source}, "destinations": {"d": destination}}
    (tmp_path / "hookyard.toml").write_text(toml(tables))
    return Target(load(tmp_path / "hookyard.toml"), "d")


def delivery(source="in", **more):
    fields = {"provider_event_id": "1", "type": "t", "received_at": NOW, "verified": True, "headers": []}
    return Delivery(id="e.d", destination="d", event=Event(id="e", source=source, key="1", **fields), **more)


@pytest.mark.parametrize("name", [name for name in SIGNABLE if name not in (*IN_BODY, "none")])
def test_every_scheme_that_can_be_signed_verifies_two_hours_later(tmp_path, name):
    sent, later = signed_sample(provider(name)), NOW + 7200
    headers = [pair for pair in sent.headers if pair[0] == "Content-Type"] + provider(name).forwarded(sent.headers)
    request = target(tmp_path, name).request(delivery(), headers, sent.body, later)
    assert request.body == sent.body
    assert isinstance(provider(name, [secret_for(name, "b")]).receive(request, later), providers.Accepted)
    assert isinstance(provider(name).receive(request, later), providers.Rejected)


@pytest.mark.parametrize(
    ("name", "why"), [("discord", "key"), ("sendgrid", "key"), *((name, "inside the body") for name in IN_BODY)]
)
def test_a_scheme_that_cannot_be_signed_is_refused_with_the_reason(tmp_path, name, why):
    with pytest.raises(UserError, match=f'sign_as.*cannot sign as the source "in".*{why}'):
        target(tmp_path, name)


def test_an_event_whose_source_is_gone_is_not_sent_unsigned(tmp_path):
    with pytest.raises(Unprepared, match='"gone", which is no longer configured'):
        target(tmp_path, "stripe").request(delivery("gone"), [], b"{}", NOW)


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("https://crm.test", "https://crm.test/"),
        ("https://crm.test?a=%2f#part", "https://crm.test/?a=%2f"),
        ("http://me:pw@[::1]:81/zoë/%7e", "http://[::1]:81/zo%C3%AB/%7e"),
    ],
)
def test_the_url_that_is_signed_is_the_one_that_is_sent(tmp_path, written, sent):
    assert target(tmp_path, "hubspot", written).request(delivery(), [], b"[]", NOW).url == sent


@pytest.mark.parametrize("name", ["Hookyard-Source", "hookyard-source"])
def test_a_configured_header_replaces_ours_of_that_name(tmp_path, name):
    sent = target(tmp_path, "github", headers={name: "mine"}).request(delivery(), [], b"{}", NOW)
    assert [pair for pair in sent.headers if pair[0].lower() == "hookyard-source"] == [(name, "mine")]
