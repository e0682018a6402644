import asyncio
import shlex
from dataclasses import asdict

import click

from backbone.config import Config
from backbone.kafka.admin import Admin
from backbone.model.errors import UserError
from backbone.topics.names import Topics, TopicSpec
from backbone.topics.provisioning import FIXED_BY_HOSTS, Acl, acls, replicas_for, settings_for
from hookyard.cli import context, options, progress, terminal

_DEFAULT_REPLICAS = 3


@click.command("topics")
@click.option("--principal", metavar="User:NAME", help="The Kafka user that gets the ACLs.  [default: the SASL user]")
@click.option(
    "--replicas", type=click.IntRange(1, 9), help="Copies of each partition.  [default: as the cluster allows]"
)
@click.option("--hosted", is_flag=True, help="Leave out the settings that hosted services choose themselves.")
@options.as_json
@context.with_exact_config
def command(config: Config, principal: str | None, replicas: int | None, hosted: bool, as_json: bool) -> None:
    """Print the topics and ACLs that the configuration needs, as a script for Kafka's own tools. Nothing is changed."""
    with progress.shown():
        replicas = replicas or config.kafka.replicas or asyncio.run(_replicas_from_cluster(config))
    principal = principal or config.kafka.settings.get("sasl.username", "hookyard")
    principal = principal if ":" in principal else f"User:{principal}"
    specs = Topics(config.kafka.topic_prefix).needed(config)
    settings = {spec.name: settings_for(spec, replicas, FIXED_BY_HOSTS if hosted else ()) for spec in specs}
    if as_json:
        for spec in specs:
            layout = {"partitions": spec.partitions, "replicas": replicas}
            terminal.print_json({"kind": "topic", "name": spec.name, **layout, "settings": settings[spec.name]})
        for acl in acls(config):
            terminal.print_json({"kind": "acl", "principal": principal, **asdict(acl)})
        return
    click.echo("# Run this with your connection's options, such as:")
    click.echo("#   sh topics.sh --bootstrap-server kafka-1:9092 --command-config admin.properties")
    click.echo("set -e\n")
    for spec in specs:
        click.echo(_create_topic_command(spec, replicas, settings[spec.name]))
    click.echo("\n# Leave these out if the cluster has no authorizer.")
    for acl in acls(config):
        click.echo(_add_acl_command(acl, principal))


async def _replicas_from_cluster(config: Config) -> int:
    try:
        return replicas_for(config, await Admin(config.kafka_client()).cluster(timeout=3))
    except UserError as error:
        terminal.note(f"{error}\nAssuming {_DEFAULT_REPLICAS} replicas. Use --replicas to choose another number.")
        return _DEFAULT_REPLICAS


def _create_topic_command(spec: TopicSpec, replicas: int, settings: dict[str, str]) -> str:
    layout = f"--partitions {spec.partitions} --replication-factor {replicas}"
    configs = " ".join(f"--config {key}={value}" for key, value in settings.items())
    return f'kafka-topics.sh "$@" --create --if-not-exists --topic {spec.name} {layout} \\\n  {configs}'


def _add_acl_command(acl: Acl, principal: str) -> str:
    resource = f"--{acl.resource} {acl.name} --resource-pattern-type {acl.pattern}"
    operations = " ".join(f"--operation {operation}" for operation in acl.operations)
    return f'kafka-acls.sh "$@" --add --allow-principal {shlex.quote(principal)} {resource} \\\n  {operations}'
