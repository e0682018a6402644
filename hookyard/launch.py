"""`up` and `demo`: every stage under the supervisor, with Hookyard's own servers where none are configured."""

import asyncio
import sys
from collections.abc import Callable, Mapping

from backbone.config import Config
from backbone.config.units import Address
from backbone.runtime import logs, port_claims
from backbone.runtime.ports import listen
from hookyard.local.folder import claim
from hookyard.local.supervisor import Worker, supervise

# The busy stages get a process each; the quiet ones share, to save memory.
PROCESSES = [("fanout",), ("delivery",), ("retry", "audit", "monitor"), ("console",)]


def launch(config: Config, on_ready: Callable[[], None], environment: Mapping[str, str] | None = None) -> int:
    logs.configure()
    with claim(config.data_dir):  # A second `up` is told about the folder, and not about the ports.
        for key, address in (("ingress.listen", config.ingress.listen), ("console.listen", config.console.listen)):
            reserve_port(address, key, config)

    def worker(name: str, stages: tuple[str, ...], early: bool = False) -> Worker:
        paths = ["--config", str(config.path), "--data-dir", str(config.data_dir)]
        # -P keeps the working directory, which may hold folders named like our packages, off the import path.
        argv = [sys.executable, "-P", "-m", "hookyard", "run", *stages, *paths]
        return Worker(name, argv, dict(environment or {}), early)

    workers = [
        worker(f"ingress-{n + 1}", ("ingress",), bool(config.spool_limit)) for n in range(config.ingress.processes)
    ]
    workers += [worker("+".join(stages), stages) for stages in PROCESSES]
    return asyncio.run(
        supervise(
            config.data_dir,
            kafka=not config.kafka.bootstrap_servers,
            postgres=not config.postgres.url,
            workers=workers,
            stop_grace=config.stop_grace,
            on_ready=on_ready,
        )
    )


def reserve_port(address: Address, key: str, config: Config) -> None:
    """The stages open their ports some seconds later, and a gateway that starts meanwhile must not get them."""
    port_claims.claim(address, key, config)
    listen(address, key, shared=False).close()
