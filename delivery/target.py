"""Builds the HTTP request of each attempt from a destination's settings, and hides its secrets in answers. Pure."""

import contextlib
import re
import string
from functools import cache
from urllib.parse import parse_qsl, quote, urljoin, urlsplit

from yarl import URL

import providers
from backbone.config import ALERT_SOURCE, Config
from backbone.config.outgoing import signer
from backbone.model import ids
from backbone.model.records import Delivery, Pairs
from delivery import forwarding
from delivery.masking import Mask
from delivery.oauth2 import client_authorization
from delivery.proxy import Proxy, basic_authorization
from delivery.shaping import Unprepared

_MAX_TYPE_HEADER = 512
_SHORTEST_SECRET_SEGMENT = 12
_MAX_LOCATION = 300
_LOOKS_LIKE_TOKEN = re.compile(r"(?=[^/]*\d)[^/]{20,}")


def idempotency_key(delivery: Delivery) -> str:
    key = f"{delivery.destination}:{delivery.event.source}:{delivery.event.key}"
    # No event key holds "%%r", so a fresh key is no other event's.
    number = delivery.replay if delivery.new_key else delivery.key_of_replay
    return f"{key}%%replay-{number}" if number else key


class Target:
    def __init__(self, config: Config, name: str) -> None:
        self.config, self.name = config, name
        self.settings = settings = config.destinations[name]
        self._signer = cache(lambda source: signer(config, settings, source))
        parts = urlsplit(settings.url or "")
        # The path and the query stay as written: they may be signed.
        rest = (settings.url or "").partition("#")[0].split("//", 1)[-1].removeprefix(parts.netloc)
        rest = rest if rest.startswith("/") else f"/{rest}"  # As it is sent, for a scheme that signs the URL.
        host = parts.netloc.rpartition("@")[2]
        if not host.isascii():
            with contextlib.suppress(ValueError):  # A name that cannot be encoded fails in the DNS lookup.
                host = URL(f"//{host}").raw_authority
        self.url = f"{parts.scheme}://{host}{quote(rest, safe=string.punctuation)}"
        self.proxy = Proxy(settings.proxy) if settings.proxy else None

        own = {"User-Agent": "Hookyard"}
        if authorization := basic_authorization(settings.url or ""):
            own["Authorization"] = authorization
        self._overridden = {name.lower() for name in settings.headers}
        self._own = [pair for pair in own.items() if pair[0].lower() not in self._overridden]
        self._own += [(name, str(value)) for name, value in settings.headers.items()]

        values = [value for name, value in self._own if name != "User-Agent"]
        values += [word for value in values for word in value.split()[1:]]
        values += [*settings.secrets, parts.password or parts.username or "", parts.path, parts.query]
        values += [value for _, value in parse_qsl(parts.query)] + [p.partition("=")[2] for p in parts.query.split("&")]
        values += [segment for segment in parts.path.split("/") if len(segment) >= _SHORTEST_SECRET_SEGMENT]
        values += self.proxy.secrets if self.proxy else []
        values += [settings.oauth2.client_secret, client_authorization(settings.oauth2)] if settings.oauth2 else []
        self.scrubbed = Mask(values)

    def request(self, delivery: Delivery, headers: Pairs, body: bytes, now: float) -> providers.Request:
        event, key = delivery.event, idempotency_key(delivery)
        # Standard Webhooks signs "id.timestamp.body", so an id may hold no dot.
        message_id = key.replace(".", "%2E")
        headers = [
            *((name, _header_value(value)) for name, value in headers),
            ("Idempotency-Key", key),
            ("Hookyard-Source", event.source),
            ("Hookyard-Event-Type", ids.header_safe((event.type or "")[:_MAX_TYPE_HEADER])[:_MAX_TYPE_HEADER]),
            ("Hookyard-Attempt", str(len(delivery.failures) + 1)),
            ("Hookyard-Replay", "true" if delivery.replay else "false"),
            *([("Hookyard-Late", "true")] if delivery.order and delivery.order.late else []),
        ]
        headers = [pair for pair in headers if pair[0].lower() not in self._overridden] + self._own
        as_provider = self.settings.sign_as == "provider"
        if as_provider and event.source not in self.config.sources and event.source != ALERT_SOURCE:
            raise Unprepared(f'cannot sign as the source "{event.source}", which is no longer configured')
        provider = self._signer(event.source)
        if provider is None or as_provider:
            headers = [pair for pair in headers if pair[0].lower() not in ("webhook-id", "webhook-timestamp")]
            headers += [("webhook-id", message_id), ("webhook-timestamp", str(int(now)))]
        forwards = self.settings.forward_path or self.settings.forward_query
        url = forwarding.url_for(self.url, self.settings, event) if forwards else self.url
        request = providers.Request("POST", url, headers, body)
        return provider.sign(request, now, message_id) if provider else request

    def shown_redirect(self, location: str) -> str | None:
        """Where a `Location` header leads, without credentials, query, or our own path, which may be a secret."""
        try:
            parts = urlsplit(urljoin(self.url, quote(location, safe=string.punctuation, encoding="latin-1")))
        except ValueError:
            return None
        path, own_path = parts.path, urlsplit(self.url).path.rstrip("/")
        if own_path:
            path = re.sub(f"{re.escape(own_path)}(?![^/])", "/<the same path>", path)
        path = _LOOKS_LIKE_TOKEN.sub(providers.MASK, self.scrubbed(path.encode()).decode())
        query = f"?{providers.MASK}" if parts.query else ""
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}{query}"[:_MAX_LOCATION]


def _header_value(value: str) -> str:
    """Headers are written as UTF-8, with no control characters. Other bytes go percent-encoded."""
    if value.isascii() and value.isprintable():
        return value
    raw = value.encode("latin-1", errors="replace")
    text = raw.decode(errors="surrogateescape")
    return text if text.isprintable() else quote(raw, safe=string.punctuation + " ")
