import asyncio
import sys

import click

from backbone.config import Config
from backbone.model.errors import UserError
from backbone.runtime import logs, systemd
from hookyard.cli import context, progress
from hookyard.local.supervisor import supervise


@click.command("servers")
@context.with_config
def command(config: Config) -> None:
    """Run only the local Kafka and PostgreSQL, without the stages.

    Stages started with `hookyard run` on the same data folder use these servers. You can then restart or upgrade the
    stages while the servers keep running.
    """
    kafka, postgres = not config.kafka.bootstrap_servers, not config.postgres.url
    if not kafka and not postgres:
        raise UserError("There is no server to run: the configuration uses an external Kafka and PostgreSQL.")

    def announce() -> None:
        progress.stop()
        systemd.say_ready()
        click.echo(f"The servers are ready in {config.data_dir}.")

    logs.configure()
    serving = supervise(config.data_dir, kafka=kafka, postgres=postgres, workers=[], stop_grace=0, on_ready=announce)
    with progress.while_starting():
        sys.exit(asyncio.run(serving))
