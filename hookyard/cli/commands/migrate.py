import click

from audit.database.migrate import migrate
from hookyard.cli import context, options, progress, terminal
from hookyard.operations.operator import Operator


@click.command("migrate")
@options.as_json
@context.with_exact_operator
async def command(operator: Operator, as_json: bool) -> None:
    """Bring the tables up to date and make the topics. The stages also do this as they start."""
    applied = await migrate(operator.database, progress.reporter())
    await operator.ensure_topics()
    topics = [spec.name for spec in operator.connections.topics.needed(operator.config)]
    if as_json:
        terminal.print_json({"applied": applied, "topics": topics})
    else:
        click.echo(f"Applied {', '.join(applied)}." if applied else "The tables are up to date.")
        click.echo(f"The {len(topics)} topics are in place.")
