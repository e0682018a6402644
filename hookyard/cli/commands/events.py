import base64
import sys
from typing import Any

import click

from audit.database import Row
from audit.queries.history import HistoryFilter
from backbone.model.errors import UserError
from hookyard.cli import context, filters, options, progress, terminal
from hookyard.cli.commands.deliveries import print_delivery
from hookyard.operations.events import history, log, tailing
from hookyard.operations.operator import Operator

_COLUMNS = ("id", "received_at", "source", "type", "provider_event_id", "verified", "outcome")


@click.group("events")
def command() -> None:
    """The audit log of requests and events."""


@command.command("list")
@filters.history
@options.limit
@options.as_json
@context.with_operator
async def list_(operator: Operator, limit: int, as_json: bool, **wanted: Any) -> None:
    """List events, newest first."""
    rows = (await log.events(operator, HistoryFilter(**wanted), limit + 1)).items
    if not as_json:
        rows = [_marked(row) | {"results": log.results_as_text(row) or None} for row in rows]
    terminal.print_listing(rows, (*_COLUMNS, "results"), as_json, empty="No event matches.", limit=limit)


@command.command("show")
@click.argument("event_id")
@click.option("--raw", is_flag=True, help="Write only the body, byte for byte.")
@options.as_json
@context.with_operator
async def show(operator: Operator, event_id: str, raw: bool, as_json: bool) -> None:
    """Show one event with its headers, body and deliveries; or why a request was rejected.

    EVENT_ID is Hookyard's id or the provider's. If no event has it, the latest rejected request with it is shown.
    """
    event = await history.event(operator, event_id)
    if raw:
        _write_body(event)
    elif as_json:
        terminal.print_json(event)
    else:
        _print_event(event)


@command.command("tail")
@filters.history
@click.option(
    "--limit", type=click.IntRange(min=0), default=10, show_default=True, help="Start with this many earlier events."
)
@options.as_json
@context.with_operator
async def tail(operator: Operator, limit: int, as_json: bool, **wanted: Any) -> None:
    """Print events as they are recorded, until Ctrl-C."""
    async for row in tailing.tail(operator, HistoryFilter(**wanted), limit, progress.stop):
        if as_json:
            terminal.print_json(row)
        else:
            row = _marked(row)
            click.echo("  ".join(terminal.cut(terminal.shown(row[key])) for key in _COLUMNS if key != "verified"))


def _marked(event: Row) -> Row:
    """Anyone can write any id into a request that is rejected."""
    if event["fetched"]:
        return event | {"provider_event_id": f"{terminal.cut(event['provider_event_id'] or '', 50)} (fetched)"}
    if event["outcome"] == "rejected" and event["provider_event_id"]:
        return event | {"provider_event_id": f"{terminal.cut(event['provider_event_id'], 47)} (unverified)"}
    return event


def _write_body(event: dict[str, Any]) -> None:
    if event["body"] is None:
        raise UserError(f"This event's body has been {history.how_deleted(event)}.")
    if sys.stdout.isatty():
        raise UserError("--raw does not write to a terminal, because a body can control it. Redirect it to a file.")
    is_text = event["body_encoding"] == "utf-8"
    sys.stdout.buffer.write(event["body"].encode() if is_text else base64.b64decode(event["body"]))


def _print_event(event: dict[str, Any]) -> None:
    secret = event["secret_fingerprint"] and (
        f"number {event['secret']}" if event["secret"] else "one that has since been removed"
    )
    if event["unverified_ids"]:
        event = event | {"provider_event_id": f"{', '.join(event['unverified_ids'])} (unverified)"}
    plain = (*_COLUMNS, "fetched", "erased_at", "reason", "duplicate_of", "peer", "method", "url", "size")
    terminal.print_fields([*((key.replace("_", " "), event[key]) for key in plain), ("matched secret", secret)])
    if event["diagnosis"]:
        terminal.print_text("Why it was rejected", "\n".join(event["diagnosis"]))
    for title, key in (("Events made from it", "events"), ("Duplicates", "duplicates")):
        if event[key]:
            click.echo(f"\n{title}")
            terminal.print_table(event[key], _COLUMNS, indent="  ")
    for delivery in event["deliveries"]:
        click.echo()
        print_delivery(delivery)
    if event["headers"]:
        click.echo("\nHeaders")
        terminal.print_fields(event["headers"], indent="  ")
    if event["body"] is None:
        click.echo(f"\nIts headers and body have been {history.how_deleted(event)}.")
    else:
        title = "Body" + " (truncated)" * event["body_cut"] + " (base64)" * (event["body_encoding"] == "base64")
        terminal.print_text(title, event["body"])
