"""The two sides, as real processes on the same Kafka and PostgreSQL, and what they cost."""

import asyncio
import contextlib
import json
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.speed import load
from hookyard.launch import PROCESSES
from tests.support.gateway import Gateway
from tests.support.ports import free_port
from tests.support.waiting import until

SOURCE = {"provider": "github", "secrets": [load.SECRET]}
AS_UP = [("ingress",), *PROCESSES]


def destination(url, **settings):
    """With the defaults, and signed."""
    return {"url": url, "secrets": ["whsec_c2lnbmVkLWZvci10aGUtYmVuY2htYXJr"], **settings}


@contextlib.contextmanager
def installed(servers, folder, **tables):
    """A gateway of which nothing runs yet."""
    gateway = Gateway(servers, Path(folder) / secrets.token_hex(4), **tables)
    try:
        yield gateway
    finally:
        gateway.delete_topics()
        servers.drop_database(gateway.postgres_url)


@contextlib.contextmanager
def running(gateway, processes=AS_UP):
    started = [gateway.start(*stages, wait=False) for stages in processes]
    try:
        for process in started:
            process.wait_until_ready()
        gateway.pids = {f"{'+'.join(p.stages)}#{n}": p.popen.pid for n, p in enumerate(started)}
        yield gateway
    finally:
        for process in started:
            process.kill()


@contextlib.contextmanager
def hookyard(servers, folder, destinations, processes=AS_UP, sources=("bench",), **tables):
    tables |= {"sources": dict.fromkeys(sources, SOURCE), "destinations": destinations}
    with installed(servers, folder, **tables) as gateway, running(gateway, processes):
        yield gateway


class Reference:
    def __init__(self, servers, url, stages=("ingress", "fanout", "delivery", "audit")):
        self.port, self._stages, self._servers = free_port(), stages, servers
        self._settings = {
            "kafka": servers.kafka,
            "postgres": servers.new_database(),
            "prefix": f"reference{self.port}",
            "port": self.port,
            "destination": url,
            "secret": load.SECRET,
        }

    def __enter__(self):
        command = [sys.executable, "-P", str(Path(__file__).with_name("reference.py")), json.dumps(self._settings)]
        subprocess.run([*command, "prepare"], check=True)
        self._processes = {stage: subprocess.Popen([*command, stage]) for stage in self._stages}
        self.pids = {stage: process.pid for stage, process in self._processes.items()}
        until(self._listens, "the reference")
        return self

    def __exit__(self, *_):
        for process in self._processes.values():
            process.kill()
            process.wait()
        self._servers.drop_database(self._settings["postgres"])

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def family(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def cpu_seconds(pid):
    """With its children, the living and the ended."""
    total = 0.0
    for process in family(pid):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def pss_mib(pid):
    total = 0
    for process in family(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


async def audit_lag(gateway):
    """Seconds from now until the audit log shows every delivery as done."""
    began = time.monotonic()
    while await asyncio.to_thread(gateway.sql, "select 1 from deliveries where status = 'pending' limit 1"):
        await asyncio.sleep(0.1)
    return time.monotonic() - began
