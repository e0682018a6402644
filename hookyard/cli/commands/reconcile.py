import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import click

from hookyard.cli import context, options, progress, terminal
from hookyard.operations.operator import Operator
from hookyard.operations.reconcile.comparing import reconcile
from hookyard.operations.reconcile.summary import Result, Summary


@click.command("reconcile")
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--source", required=True, help="The source that receives this provider's events.")
@click.option("--destination", help="Ask only whether each event reached this destination.")
@click.option("--column", help="The heading or the number of the column with the event ids.  [default: detected]")
@options.period
@options.as_json
@context.with_operator
async def command(operator: Operator, file: IO[bytes] | None, as_json: bool, **asked: Any) -> int:
    """Check that every event in a provider's export was delivered.

    FILE is CSV, Excel, JSON, or a list with one id per line; - reads standard input. With no FILE, the provider's
    API is asked for the period from --since, which needs a catch_up table in the source.

    It prints each id's state: delivered, erased, waiting, dead, discarded, unrouted, rejected, missing, or unknown if
    that cannot be told. Then come the totals, and the command that fixes each kind. With --json these go to stderr.
    Exits with 1 unless all were delivered or erased. It changes nothing.
    """
    async with reconcile(operator, file and _seekable(file), progress=progress.reporter(), **asked) as reconciliation:
        width = 0
        async for page in reconciliation.pages():
            if as_json:
                terminal.print_json(*page)
                continue
            if not width:
                width = min(60, max(17, *(len(result["provider_event_id"]) for result in page)))
                click.echo(f"{'PROVIDER EVENT ID':{width}}  STATE      DESTINATION")
            click.echo("\n".join(_line(result, width) for result in page))
        summary = await reconciliation.summary()
    click.echo("\n".join(map(terminal.safe, _summary_lines(summary))), err=as_json)
    return 0 if summary.ok else 1


def _seekable(file: IO[bytes]) -> IO[bytes]:
    if file.seekable():
        return file
    copy = click.get_current_context().with_resource(tempfile.TemporaryFile())  # noqa: SIM115
    with progress.paused() if file.isatty() else contextlib.nullcontext():
        shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


def _line(result: Result, width: int) -> str:
    provider_id, state = terminal.safe(result["provider_event_id"]), result["state"]
    return f"{provider_id:{width}}  {state:9}  {result['destination'] or ''}".rstrip()


def _summary_lines(summary: Summary) -> Iterator[str]:
    totals = ", ".join(f"{count:,} {state}" for state, count in summary.totals.items() if count)
    yield ""
    yield from summary.notes
    yield f"{terminal.plural(summary.total, 'id')}: {totals or 'the provider lists no event'}."
    if summary.ok and summary.total:
        yield "All were delivered."
    for fix in summary.fixes:
        yield ""
        yield f"{fix.count:,} {fix.state}: {fix.advice}"
        if fix.command:
            yield f"  $ {fix.command}"
