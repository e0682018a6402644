import sys
import time

import click

from backbone.config import Config
from hookyard.cli import context, progress
from hookyard.console import auth
from hookyard.console.auth import links, origin
from hookyard.launch import launch
from hookyard.operations.source_urls import shown_url


@click.command("up")
@context.with_config
def command(config: Config) -> None:
    """Run every stage, and Kafka and PostgreSQL too unless the configuration names yours."""

    def announce() -> None:
        progress.stop()
        lines = ["Hookyard is ready."]
        lines += [f"  Source {name}: {shown_url(config, name)}" for name in config.sources]
        lines.append(f"  Console: {console_link(config)}")
        if not config.alert_destinations:
            lines.append('Alerts are only logged. To be told, add a destination with sources = ["hookyard"].')
        click.echo("\n".join(lines))

    with progress.while_starting():
        sys.exit(launch(config, announce))


def console_link(config: Config) -> str:
    """A configured token is never printed. Nor is a link that a reader of the logs could use from elsewhere."""
    if token := auth.generated_token(config):
        return f"{auth.address(config)}/sign-in?token={token}"
    if config.console.token and origin.listens_on_loopback(config.console) and not config.console.public_url:
        return links.link(config, time.time())
    return auth.address(config)
