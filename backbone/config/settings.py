"""Every setting, with its type and default. docs/configuration.md describes each."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

import providers
from backbone.config.files import Stamps
from backbone.config.units import Address, Duration, DurationOrNever, Rate, Secret, Size, SizeOrOff
from backbone.model.errors import NotFound, UserError
from backbone.model.names import no_such

ALERT_SOURCE = "hookyard"
DAY = 86400
DEFAULT_SPOOL = 2**30

Partitions = Annotated[int, Meta(ge=1, le=256)]
File = Annotated[str, Meta(extra={"names_file": True})]
"""A path, from the configuration's folder. Only the configuration file may set one."""


class Ingress(Struct, frozen=True, kw_only=True):
    listen: Address = Address("127.0.0.1:8080")
    processes: Annotated[int, Meta(ge=1, le=64)] = 1
    trusted_proxies: tuple[str, ...] = ()
    body_timeout: Duration = Duration(30)
    max_body: Size = Size(providers.MAX_BODY)
    spool: SizeOrOff | None = None
    public_url: str | None = None


class Token(Struct, frozen=True, kw_only=True):
    token: Secret
    read_only: bool = False
    bodies: bool = True
    configure: bool = False


class Console(Struct, frozen=True, kw_only=True):
    listen: Address = Address("127.0.0.1:8081")
    token: Secret | None = None
    public_url: str | None = None
    tokens: dict[str, Token] = {}


class Kafka(Struct, frozen=True, kw_only=True):
    bootstrap_servers: str | None = None
    topic_prefix: str = "hookyard"
    partitions: Partitions = 1
    replicas: Annotated[int, Meta(ge=1, le=9)] | None = None
    create_topics: bool = True
    assume_right: tuple[str, ...] = ()
    settings: dict[str, Secret] = {}


class Postgres(Struct, frozen=True, kw_only=True):
    url: Secret | None = None


class Retention(Struct, frozen=True, kw_only=True):
    bodies: DurationOrNever = DurationOrNever(45 * DAY)
    history: DurationOrNever = DurationOrNever(400 * DAY)
    rejected: Duration = Duration(7 * DAY)
    events_topic: Duration = Duration(7 * DAY)
    trim_when_low: bool | None = None


class Alerts(Struct, frozen=True, kw_only=True):
    heartbeat_url: Secret | None = None
    failing_after: Duration = Duration(300)
    rejecting_after: Duration = Duration(120)
    backlog_after: Duration = Duration(300)
    unavailable_after: Duration = Duration(30)
    disk_reserve: Size | None = None


class Telemetry(Struct, frozen=True, kw_only=True):
    otlp_endpoint: str | None = None
    headers: dict[str, Secret] = {}


class Demo(Struct, frozen=True, kw_only=True):
    """Set by `hookyard demo`; no file can turn it on."""

    speed: float = 60.0


class CatchUp(Struct, frozen=True, kw_only=True):
    api_key: Secret | None = None
    api_url: str | None = None
    types: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    every: Duration = Duration(900)
    after: Duration = Duration(300)
    any_version: bool = False
    repository: str | None = None
    organization: str | None = None
    app_id: int | str | None = None
    private_key: Secret | None = None
    project: int | str | None = None
    hook_id: int | str | None = None


class Source(providers.Options, frozen=True, kw_only=True):
    provider: str
    secrets: tuple[Secret, ...] = ()
    public_url: str | None = None
    tolerance: Duration | None = None
    verify_token: Secret | None = None
    client_secret: Secret | None = None
    expect_every: Duration | None = None
    keep_bodies: Duration | None = None
    rejected_budget: Size = Size(2 * 2**30)
    catch_up: CatchUp | None = None


class OAuth2(Struct, frozen=True, kw_only=True):
    token_url: str
    client_id: str
    client_secret: Secret
    scope: str | None = None
    audience: str | None = None


class Destination(Struct, frozen=True, kw_only=True):
    url: Secret | None = None
    topic: str | None = None
    sources: tuple[str, ...] | None = None
    types: tuple[str, ...] | None = None
    filter: str | None = None
    transform: str | None = None
    redact: Annotated[tuple[str, ...], Meta(max_length=100)] = ()
    order_by: str | None = None
    order_time: str | None = None
    order_wait: Duration = Duration(0)
    on_dead: Literal["hold", "continue"] = "hold"
    format: Literal["raw", "slack"] = "raw"
    secrets: tuple[Secret, ...] = ()
    sign_as: Literal["standard", "provider"] = "standard"
    headers: dict[str, Secret] = {}
    forward_path: bool = False
    forward_query: bool = False
    oauth2: OAuth2 | None = None
    proxy: Secret | None = None
    retry: Annotated[tuple[Duration, ...], Meta(max_length=100)] = tuple(map(Duration, (60, 300, 1800, 7200)))
    give_up_on: tuple[Annotated[int, Meta(ge=300, le=599)], ...] = ()
    timeout: Duration = Duration(15)
    concurrency: Annotated[int, Meta(ge=1, le=2048)] = 32
    rate_limit: Rate | None = None
    pause_after: DurationOrNever = DurationOrNever(3600)
    probe_every: Duration = Duration(30)
    partitions: Partitions = 1
    ca_file: File | None = None
    client_cert: File | None = None
    client_key: File | None = None
    retention: DurationOrNever | None = None

    @property
    def dead_letters_hold_keys(self) -> bool:
        return self.order_by is not None and self.on_dead == "hold"

    @property
    def shown(self) -> str:
        """Where it leads, safe to print: a URL's password, path and query may all be secrets."""
        if self.url is None:
            return f"topic {self.topic}"
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Config:
    path: Path
    data_dir: Path
    ingress: Ingress = field(default_factory=Ingress)
    console: Console = field(default_factory=Console)
    kafka: Kafka = field(default_factory=Kafka)
    postgres: Postgres = field(default_factory=Postgres)
    retention: Retention = field(default_factory=Retention)
    alerts: Alerts = field(default_factory=Alerts)
    telemetry: Telemetry = field(default_factory=Telemetry)
    sources: dict[str, Source] = field(default_factory=dict)
    destinations: dict[str, Destination] = field(default_factory=dict)
    managed: frozenset[str] = frozenset()
    """The sources and destinations that come from the console and not from the file, such as "sources.shop"."""
    overridden: frozenset[str] = frozenset()
    """Those that the console has too, and where the file wins."""
    managed_number: int = 0
    """How many changes had been made in the console."""
    demo: Demo | None = None
    providers: dict[str, "providers.Provider"] = field(default_factory=dict)
    """Each source's provider, holding its secrets."""
    files: Stamps = field(default_factory=dict)
    """Everything that was read, as it was then, so that a change to any of it can be noticed."""
    persistent_data_dir: bool = field(default_factory=lambda: os.environ.get("HOOKYARD_PERSISTENT_DATA_DIR") == "1")
    """The Compose and systemd files set this: their data folder outlasts the process."""
    problem: str | None = None
    """Set on the last good configuration: what is wrong with the files that it stands in for."""

    @property
    def speed(self) -> float:
        """How much faster than real time retries come due."""
        return self.demo.speed if self.demo else 1.0

    @property
    def spool_limit(self) -> int:
        """In bytes, and 0 if the spool is off. It is on by default only where the data folder is known to last."""
        if self.ingress.spool is not None:
            return self.ingress.spool
        return DEFAULT_SPOOL if not self.kafka.bootstrap_servers or self.persistent_data_dir else 0

    @property
    def trims_when_low(self) -> bool:
        """By default only with Hookyard's own Kafka: trimming one on another disk would free nothing here."""
        wanted = self.retention.trim_when_low
        return not self.kafka.bootstrap_servers if wanted is None else wanted

    @property
    def alert_destinations(self) -> list[str]:
        return [name for name, destination in self.destinations.items() if ALERT_SOURCE in (destination.sources or ())]

    @property
    def catching_up(self) -> list[str]:
        return [name for name, source in self.sources.items() if source.catch_up]

    @property
    def keep_bodies(self) -> dict[str, float]:
        """The sources that keep their bodies for a shorter time than the rest, and for how long."""
        return {name: it.keep_bodies for name, it in self.sources.items() if it.keep_bodies is not None}

    def catch_up(self, name: str) -> CatchUp:
        self.require_source(name)
        if (settings := self.sources[name].catch_up) is None:
            raise UserError(f"Hookyard cannot ask the provider of {name}: add a [sources.{name}.catch_up] table.")
        return settings

    def sources_of(self, destination: Destination) -> tuple[str, ...]:
        """Unverified events and alerts go only where they are asked for by name."""
        if destination.sources is not None:
            return destination.sources
        return tuple(name for name, provider in self.providers.items() if provider.verifies)

    def require_source(self, name: str) -> None:
        if name not in self.sources:
            raise NotFound(no_such("source", name, self.sources))

    def require_destination(self, name: str) -> None:
        if name not in self.destinations:
            raise NotFound(no_such("destination", name, self.destinations))

    def source_url(self, name: str) -> str:
        """The URL that a request which is sent straight to ingress must be signed for."""
        return self.sources[name].public_url or f"{self.ingress.listen.url}/in/{name}"

    def kafka_client(self) -> dict[str, str]:
        """How to reach Kafka, as librdkafka settings."""
        if self.kafka.bootstrap_servers:
            return {"bootstrap.servers": self.kafka.bootstrap_servers, **self.kafka.settings}
        lines = self._written_by_up("kafka.properties", "kafka").splitlines()
        own = dict(line.split("=", 1) for line in lines if "=" in line and not line.startswith("#"))
        return own | self.kafka.settings

    @property
    def stop_grace(self) -> float:
        """The longest that a clean stop can take: a started attempt, or a slow body, and then the last commit."""
        return max([self.ingress.body_timeout, *(it.timeout for it in self.destinations.values())]) + 10

    def postgres_url(self) -> str:
        return self.postgres.url or self._written_by_up("postgres.url", "postgres").strip()

    def _written_by_up(self, name: str, table: str) -> str:
        try:
            return (self.data_dir / name).read_text()
        except OSError as error:
            raise UserError(
                f"Cannot read {self.data_dir / name} ({error.strerror}). Start `hookyard up` first, give the "
                f"--data-dir that it runs with, or name your own server in a [{table}] table."
            ) from None


TABLES: dict[str, type[Struct]] = {
    it.name: it.type for it in fields(Config) if isinstance(it.type, type) and issubclass(it.type, Struct)
}
"""The tables that a configuration has one of, such as `[ingress]`."""
