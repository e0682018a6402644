from functools import partial

import click

from hookyard.cli import context, options, progress, terminal
from hookyard.operations.events import recovery
from hookyard.operations.operator import Operator


@click.command("recover")
@click.argument("source")
@options.period
@options.dry_run_and_yes
@options.limit
@options.as_json
@context.with_operator
async def command(
    operator: Operator,
    source: str,
    since: float | None,
    until: float | None,
    dry_run: bool,
    yes: bool,
    limit: int,
    as_json: bool,
) -> None:
    """Verify a source's rejected requests again, and deliver those that now pass.

    Use it after you have fixed a secret. The age of a request is checked as of the time when it arrived.
    It is safe to run twice: no event is delivered twice.
    """
    recover = partial(recovery.recover, operator, source, since, until, progress=progress.reporter())
    result = await recover(dry_run=dry_run or not yes)
    if result.recovered and not dry_run and not yes:
        options.confirm(f"{result.summary()} Continue?", yes)
        result = await recover()
    result.dry_run = dry_run
    if as_json:
        terminal.print_json(result)
        return
    click.echo(result.summary())
    if result.still_rejected:
        click.echo(f"Still rejected: {result.still_rejected:,}. `hookyard events show ID` says why.")
    if result.only_counted:
        click.echo(f"Not stored (rejected_budget used up, or Kafka unreachable): {result.only_counted:,}.")
    if result.unrecoverable:
        click.echo(f"Cannot be recovered: {len(result.unrecoverable):,}. Ask the provider to send them again.")
        for item in result.unrecoverable[:limit]:
            click.echo(f"  {item.id}  {item.why}")
        terminal.note_if_truncated(len(result.unrecoverable), limit)
