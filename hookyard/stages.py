"""Runs chosen stages in this process until a signal says stop."""

import asyncio
import contextlib
import gc
import importlib
import os
import resource
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import structlog
import uvloop

from backbone.config import Config, last_good
from backbone.config.live import with_same_servers
from backbone.model.errors import Unavailable, UserError
from backbone.runtime import logs, systemd
from backbone.runtime.process import Runtime
from backbone.runtime.waiting import retrying
from hookyard.local.folder import is_being_set_up
from hookyard.local.supervisor import READY_FD, RESTARTED

log = structlog.get_logger()

STAGES = {
    "ingress": "ingress.stage",
    "fanout": "fanout.stage",
    "delivery": "delivery.stage",
    "retry": "retry_topics.stage",
    "audit": "audit.stage",
    "monitor": "hookyard.monitor.stage",
    "console": "hookyard.console.stage",
}
"""Each module has `async def run(runtime)`, and is imported only by a process that runs it."""


def run(config: Config, names: Sequence[str]) -> NoReturn:
    logs.configure(stage="+".join(names))
    last = last_good.read(config.path, config.data_dir)
    if last and os.environ.get(RESTARTED):  # The other stages are still on the servers and ports that they began with.
        config = with_same_servers(last, config)
    # Name look-ups run in libuv's pool. With its four threads, two destinations with slow DNS would stall the rest.
    os.environ.setdefault("UV_THREADPOOL_SIZE", "32")
    with contextlib.suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (65_536 if most < 0 else min(most, 65_536), most))
    uvloop.run(_run(config, last, names))
    raise AssertionError("the process exits from inside the loop")


async def _run(config: Config, last: Config | None, names: Sequence[str]) -> None:
    modules = {name: importlib.import_module(STAGES[name]) for name in names}
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)  # The stages make many short-lived objects and few cycles.
    loop, runtime = asyncio.get_running_loop(), Runtime(config, names, _announce)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, runtime.stopping.set)
    loop.add_signal_handler(signal.SIGHUP, runtime.live.force)
    runtime.failure.add_done_callback(lambda _: runtime.stopping.set())
    runtime.prefix_changed = last is not None and last.kafka.topic_prefix != config.kafka.topic_prefix
    runtime.spawn(_start(runtime, last))
    tasks = {name: runtime.spawn(module.run(runtime)) for name, module in modules.items()}

    await runtime.stopping.wait()
    for name in tasks.keys() - runtime.busy:
        tasks[name].cancel()
    if busy := [tasks[name] for name in runtime.busy]:
        time_left = runtime.config.stop_grace - 2
        while time_left > 0 and (await asyncio.wait(busy, timeout=0.5))[1]:
            if runtime.has_lost_brokers or not runtime.kafka_answers:
                time_left = min(time_left, 3)  # Nothing can be committed, so there is little to wait for.
            time_left -= 0.5
    await runtime.announce_stop()
    if runtime.tracer:
        await runtime.tracer.close()
    code = _report(runtime.failure.result()) if runtime.failure.done() else 0
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)  # Freeing a Kafka client waits for a broker that may be gone.


async def _start(runtime: Runtime, last: Config | None) -> None:
    """Ingress can start, and spool, before Hookyard's own servers have written down their addresses."""
    config = runtime.config

    async def require_addresses() -> None:
        if is_being_set_up(config.data_dir):
            raise Unavailable("Hookyard's own servers are being set up")
        if config.persistent_data_dir:  # systemd starts the servers and ingress at the same moment.
            try:
                config.kafka_client(), config.postgres_url()
            except UserError as error:
                raise Unavailable(str(error)) from None

    await retrying(require_addresses, "read the servers' addresses")
    runtime.start(_check_identity(runtime, last))


async def _check_identity(runtime: Runtime, last: Config | None) -> None:
    """Return once this process may use its topics. The check against the database goes on while it runs."""
    now, stages = runtime.config.kafka, set(runtime.stages)
    before = last.kafka if last else now
    other_topics = before.bootstrap_servers != now.bootstrap_servers or before.topic_prefix != now.topic_prefix
    if stages == {"delivery"} and not other_topics:
        return  # It has no other use for PostgreSQL, whose client takes memory.
    from audit.database import Database
    from audit.ledger.guard import Guard

    database = await runtime.enter(Database(runtime.config.postgres_url(), connections=1))
    guard = Guard(runtime, database, migrates=not stages.isdisjoint({"fanout", "audit", "monitor"}))
    await guard.before_start(needs_postgres=other_topics)
    runtime.spawn(guard.watch())


def _announce() -> None:
    if descriptor := os.environ.get(READY_FD):
        with contextlib.suppress(OSError):
            os.write(int(descriptor), b"1")
    else:
        systemd.say_ready()
        log.info("ready")


def _report(error: BaseException) -> int:
    if isinstance(error, Unavailable):
        log.error("stopping, to be started again", problem=str(error))
        return 1
    if isinstance(error, UserError):
        print(f"Error: {error}", file=sys.stderr)
        return 2
    log.error("a stage failed", exc_info=error)
    return 1
