from typing import Any

import click

from audit.queries.history import HistoryFilter
from hookyard.cli import context, filters, options, progress, replaying
from hookyard.operations.deliveries import replays
from hookyard.operations.operator import Operator


@click.command("replay")
@click.argument("event_id", required=False)
@click.option("--to", metavar="DESTINATION", help="Send only to this destination.")
@options.combine(filters.source, filters.type_pattern, filters.destination, filters.status, filters.provider_event_id)
@options.period
@click.option("--missing", is_flag=True, help="Send only to destinations that never had the event (a backfill).")
@replaying.new_key
@options.dry_run_and_yes
@options.as_json
@context.with_operator
async def command(
    operator: Operator,
    event_id: str | None,
    to: str | None,
    missing: bool,
    new_key: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Send stored events again: one, or all that match the filters.

    Events go to the destination in --to, or else wherever the current configuration routes them. With --destination or
    --status, the matching deliveries are repeated instead.
    """
    wanted = HistoryFilter(**chosen)
    filtered = wanted != HistoryFilter() or missing
    if event_id and filtered:
        raise click.UsageError("Give an event id or filters, not both. To choose the destination, use --to.")
    if not (event_id or filtered or to):
        raise click.UsageError("Choose the events: give an event id, --to, or a filter such as --since.")

    async def start(only_count: bool) -> replays.Replays:
        if event_id:
            return await replays.of_event(operator, event_id, to, new_key=new_key, dry_run=only_count)
        return await replays.of_matches(
            operator, wanted, to, missing=missing, new_key=new_key, dry_run=only_count, progress=progress.reporter()
        )

    await replaying.replay(operator, start, dry_run=dry_run, yes=yes or bool(event_id), as_json=as_json)
