from typing import Any

import click

from audit.store.dead_letters import LetterFilter
from hookyard.cli import context, filters, options, progress, replaying, terminal
from hookyard.operations.deliveries import letters, replays
from hookyard.operations.operator import Operator

_filters = options.combine(
    click.option("--destination", help="Only for this destination."),
    filters.source,
    filters.type_pattern,
    options.period,
)
_selection = options.combine(
    click.argument("job_ids", metavar="[JOB_ID]...", nargs=-1),
    click.option("--all", "everything", is_flag=True, help="Every dead letter."),
    _filters,
    options.dry_run_and_yes,
    options.as_json,
)


@click.group("dlq")
def command() -> None:
    """List, replay or discard dead letters: deliveries that failed and will not be retried.

    A JOB_ID is <destination>:<provider event id>. You can also give a delivery id.
    """


@command.command("list")
@_filters
@options.limit
@options.as_json
@context.with_operator
async def list_(operator: Operator, limit: int, as_json: bool, **wanted: Any) -> None:
    """List the open dead letters, newest first. Replayed and discarded ones are left out."""
    rows = await letters.listing(operator, LetterFilter(**wanted), limit + 1)
    shown = rows if as_json else [row | {"type": row["event"]["type"]} for row in rows]
    columns = ("job_id", "type", "attempts", "first_failed_at", "replayable", "last_error")
    empty = "No open dead letter matches." if any(wanted.values()) else "There are no open dead letters."
    terminal.print_listing(shown, columns, as_json, empty=empty, limit=limit)


@command.command("show")
@click.argument("job_id")
@options.as_json
@context.with_operator
async def show(operator: Operator, job_id: str, as_json: bool) -> None:
    """Show one dead letter with its payload, every attempt's error and the last response."""
    letter = await letters.letter(operator, job_id)
    if as_json:
        terminal.print_json(letter)
        return
    keys = ("job_id", "delivery_id", "event_id", "reason", "died_at", "last_error", "replayable", "resolution")
    about = [
        ("destination", letter["subscriber"]),
        ("source", letter["event"]["source"]),
        ("type", letter["event"]["type"]),
    ]
    terminal.print_fields([*((key.replace("_", " "), letter[key]) for key in keys), *about])
    if letter["errors"]:
        click.echo()
        terminal.print_table(letter["errors"], ("attempt", "at", "error"))
    if letter["last_response"]:
        terminal.print_text("Last response", letter["last_response"])
    if letter["payload"] is not None:
        terminal.print_text("Payload" + " (base64)" * (letter["payload_encoding"] == "base64"), letter["payload"])


@command.command("replay")
@_selection
@replaying.new_key
@context.with_operator
async def replay(operator: Operator, new_key: bool, dry_run: bool, yes: bool, as_json: bool, **chosen: Any) -> None:
    """Send dead letters again, each as a new delivery. Running this twice does not send them twice."""
    wanted = await _wanted(operator, **chosen)

    async def start(only_count: bool) -> replays.Replays:
        return await replays.of_letters(
            operator, wanted, new_key=new_key, dry_run=only_count, progress=progress.reporter()
        )

    await replaying.replay(operator, start, dry_run=dry_run, yes=yes or bool(wanted.delivery_ids), as_json=as_json)


@command.command("discard")
@_selection
@context.with_operator
async def discard(operator: Operator, dry_run: bool, yes: bool, as_json: bool, **chosen: Any) -> None:
    """Close dead letters without sending them. Their history stays, and `hookyard replay` can still send the events."""
    wanted = await _wanted(operator, **chosen)
    count = await letters.discard(operator, wanted, dry_run=True)
    if count and not dry_run:
        options.confirm(f"Discard {terminal.plural(count, 'dead letter')}?", yes)
        count = await letters.discard(operator, wanted)
    if as_json:
        terminal.print_json({"count": count, "dry_run": dry_run})
    else:
        click.echo(f"{'Would discard' if dry_run else 'Discarded'} {terminal.plural(count, 'dead letter')}.")


async def _wanted(operator: Operator, job_ids: tuple[str, ...], everything: bool, **given: Any) -> LetterFilter:
    wanted = LetterFilter(delivery_ids=await letters.chosen(operator, job_ids) if job_ids else None, **given)
    if wanted == LetterFilter() and not everything:
        raise click.UsageError("Choose the dead letters: give job ids, a filter such as --destination NAME, or --all.")
    return wanted
