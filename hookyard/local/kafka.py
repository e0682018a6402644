"""Apache Kafka on loopback, in KRaft mode: one node for `hookyard up`, or several."""

import base64
import os
import shutil
import socket
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from backbone.private_files import publish, write_private
from hookyard.local.child import Child
from hookyard.local.folder import HOST, KAFKA_SETTINGS, Access
from hookyard.local.jars import find_java, kafka_jars
from hookyard.local.server import Server

USER = "hookyard"

# Broker properties to add: the same for every node, or a function of the node's index (from 0).
ExtraProperties = Mapping[str, str] | Callable[[int], Mapping[str, str]]

# A small heap and only the C1 compiler use a third of the memory of Kafka's default flags, at about the same speed.
JAVA_FLAGS = [
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    # Garbage fills whatever heap there is, so it begins small, and stays close to what is in use.
    "-Xms48m",
    "-Xmx384m",
    "-XX:NewRatio=4",
    "-XX:MinHeapFreeRatio=20",
    "-XX:MaxHeapFreeRatio=50",
    # Give back what the start and the compiler have freed. In some releases of Java this is unknown or experimental.
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UnlockExperimentalVMOptions",
    "-XX:TrimNativeHeapInterval=10000",
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    # Log4j's simple logger writes to stderr, and loads far fewer classes than the full one.
    "-Dlog4j.provider=org.apache.logging.log4j.simple.internal.SimpleProvider",
    "-Dlog4j2.simplelogLevel=WARN",
    "-Dlog4j2.simplelogShowdatetime=true",
    "-Dlog4j2.simplelogShowShortLogname=false",
]

TUNING = {
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "1",
    # Ten years. If a consumer group's offsets expired, every event would be sent again.
    "offsets.retention.minutes": "5256000",
    "offsets.topic.segment.bytes": "16777216",
    # A killed broker starts to load the groups, loses the lead until it has registered again, and loads them anew. It
    # looks at the lead only between two buffers. If the first load misses the change, its end is taken for the end of
    # the second. Members from before the kill then never expire, and every stage waits five minutes for its group.
    "offsets.load.buffer.size": "65536",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "log.cleaner.dedupe.buffer.size": "2097152",
    "group.coordinator.threads": "1",  # One partition of offsets can use no more.
    "num.network.threads": "2",
    "num.io.threads": "4",
    # A killed broker cannot register again until its old session ends.
    "broker.heartbeat.interval.ms": "1000",
    "broker.session.timeout.ms": "3500",
    # Without these two, many 25 MiB records at once exhaust the heap.
    "queued.max.request.bytes": "104857600",
    "socket.request.max.bytes": "33554432",
    # Disk space is freed soon after the janitor deletes records.
    "log.segment.bytes": "67108864",
    "log.retention.check.interval.ms": "10000",
    "log.initial.task.delay.ms": "10000",
    "log.segment.delete.delay.ms": "5000",
    # Index files are sparse, but backup tools copy them at full size.
    "log.index.size.max.bytes": "262144",
    # An idle controller otherwise writes and syncs an empty record twice a second.
    "metadata.max.idle.interval.ms": "0",
    "metadata.log.segment.bytes": "16777216",
}

_LISTENER_LISTS = ("listeners", "advertised.listeners", "listener.security.protocol.map")


def broker_properties(index: int, access: Access, extra: Mapping[str, str]) -> dict[str, str]:
    """One node's settings. Listeners in `extra` are added to ours, or replace the one of the same name."""
    client, controller = access.ports[2 * index : 2 * index + 2]
    voters = [f"{node}@{HOST}:{port}" for node, port in enumerate(access.ports[1::2], start=1)]
    ours = {
        "process.roles": "broker,controller",
        "node.id": str(index + 1),
        "controller.quorum.voters": ",".join(voters),
        "listeners": f"CLIENT://{HOST}:{client},CONTROLLER://{HOST}:{controller}",
        "advertised.listeners": f"CLIENT://{HOST}:{client},{extra.get('listeners', '')}",
        "listener.security.protocol.map": "CLIENT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "inter.broker.listener.name": "CLIENT",
        "controller.listener.names": "CONTROLLER",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
        "super.users": f"User:{USER}",
        # Relative, so that the data folder can be moved and its path may hold any character.
        "log.dirs": "data",
        "offsets.topic.replication.factor": str(min(len(voters), 3)),
        **TUNING,
    }
    merged = {}
    for key in _LISTENER_LISTS:
        entries = filter(None, map(str.strip, f"{ours[key]},{extra.get(key, '')}".split(",")))
        merged[key] = ",".join({entry.partition(":")[0]: entry for entry in entries}.values())
    for entry in merged["listener.security.protocol.map"].split(","):
        name, _, protocol = entry.partition(":")
        if protocol.startswith("SASL"):
            ours[f"listener.name.{name.lower()}.plain.sasl.jaas.config"] = (
                "org.apache.kafka.common.security.plain.PlainLoginModule required "
                f'username="{USER}" password="{access.password}" user_{USER}="{access.password}";'
            )
    return {**ours, **extra, **merged}


def _lines(properties: Mapping[str, str]) -> str:
    return "".join(f"{key}={value}\n" for key, value in properties.items())


class Broker(Server):
    """One node. `Kafka.prepare` gives it its settings."""

    port: int
    _java: list[str]

    def cluster_id(self) -> str | None:
        meta = self.home / "data" / "meta.properties"
        lines = meta.read_text().splitlines() if meta.exists() else []
        return next((line.partition("=")[2] for line in lines if line.startswith("cluster.id=")), None)

    def prepare(self, java: list[str], port: int, properties: Mapping[str, str], cluster_id: str) -> None:
        self._java, self.port = java, port
        write_private(self.home / "server.properties", _lines(properties))
        if (self.home / "data").exists():
            return
        # Build it under another name, so that an interrupted first start leaves no half-made data folder.
        staging, settings = self.home / "data.new", self.home / "format.properties"
        shutil.rmtree(staging, ignore_errors=True)
        write_private(settings, _lines({**properties, "log.dirs": staging.name}))
        with self.lock() as lock:
            self._run_setup_tool(
                [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "-c", settings.name],
                cwd=self.home,
                env=_environment(),
                pass_fds=[lock.fileno()],
            )
        settings.unlink()
        publish(staging, self.home / "data")

    def _spawn(self, lock: BinaryIO, log: BinaryIO) -> Child:
        return Child(
            [*self._java, "kafka.Kafka", "server.properties"],
            cwd=self.home,
            env=_environment(),
            pass_fds=[lock.fileno()],
            stdout=log,
            stderr=log,
        )

    def is_ready(self) -> bool:
        # ApiVersions is the one request that needs no login, and a broker answers only once it is in the cluster.
        api_versions = struct.pack(">ihhih", 10, 18, 0, 0, -1)
        try:
            with socket.create_connection((HOST, self.port), timeout=1) as connection:
                connection.sendall(api_versions)
                return bool(connection.recv(65536))
        except OSError:
            return False


def _environment() -> dict[str, str]:
    # Under the C locale Java cannot open a path that is not ASCII. Each of malloc's arenas keeps memory of its own.
    return {**os.environ, "LC_ALL": "C.UTF-8", "MALLOC_ARENA_MAX": "2"}


class Kafka:
    """A cluster in a data folder. Call `prepare`, then launch each of `brokers`."""

    def __init__(self, data_dir: Path, nodes: int = 1, properties: ExtraProperties | None = None) -> None:
        self._data_dir = data_dir
        self._extra = properties or {}
        self.brokers = [Broker(f"kafka-{index + 1}" if index else "kafka", data_dir) for index in range(nodes)]
        self.settings: dict[str, str] = {}

    def prepare(self) -> None:
        """Set up the brokers' folders, and write the clients' settings to kafka.properties."""
        java = [find_java(), *JAVA_FLAGS, "-cp", f"{kafka_jars()}/*"]
        for broker in self.brokers:
            broker.lock().close()  # Wait for the previous run to exit, or its ports would look taken.
        access = Access.settle(self.brokers[0].home / "access.json", ports=2 * len(self.brokers))
        fresh_id = base64.urlsafe_b64encode(os.urandom(16)).decode().rstrip("=")
        cluster_id = self.brokers[0].cluster_id() or fresh_id
        for index, broker in enumerate(self.brokers):
            extra = self._extra(index) if callable(self._extra) else self._extra
            broker.prepare(java, access.ports[2 * index], broker_properties(index, access, extra), cluster_id)
        self.settings = {
            "bootstrap.servers": ",".join(f"{HOST}:{broker.port}" for broker in self.brokers),
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": USER,
            "sasl.password": access.password,
        }
        write_private(self._data_dir / KAFKA_SETTINGS, _lines(self.settings))
