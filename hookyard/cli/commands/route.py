import time
from collections import Counter, defaultdict
from typing import Any

import click
from msgspec import structs

from audit.queries.history import HistoryFilter
from backbone.config.settings import DAY
from hookyard.cli import context, filters, options, progress, terminal
from hookyard.operations.events import route_preview
from hookyard.operations.events.history import as_text
from hookyard.operations.events.route_preview import RoutePreview, UnusedPaths
from hookyard.operations.operator import Operator
from providers.message import Message
from providers.model import Request

_COUNTS = ("had", "would_have", "gains", "loses", "would_fail", "unknown")
_GZIP = [("Content-Encoding", "gzip")]


@click.command("route")
@click.argument("event_id", required=False)
@filters.source
@filters.type_pattern
@options.period
@options.limit
@options.as_json
@context.with_exact_operator
async def command(operator: Operator, event_id: str | None, limit: int, as_json: bool, **wanted: Any) -> None:
    """Try a configuration on stored events, and show which would be routed differently. Nothing is sent.

    Name the new file with --config. Without --since, it tries the last 7 days, or the 7 days before --until. With
    EVENT_ID, it shows the body that each destination would get for that one event. It also names each redact path
    that matches no field.
    """
    unused = UnusedPaths(operator.config)
    if event_id:
        _print_bodies(await route_preview.of_one(operator, event_id, unused), as_json)
        return _note_unused(unused, "this event")
    if wanted["since"] is None:
        wanted["since"] = (wanted["until"] or time.time()) - 7 * DAY
    counts = defaultdict[str, Counter[str]](Counter, {name: Counter() for name in operator.config.destinations})
    tried, different, listed, report = 0, 0, [], progress.reporter()
    async for event in route_preview.of_history(operator, HistoryFilter(**wanted), unused):
        tried += 1
        report(f"Tried {tried:,} events")
        found = (event.went_to, event.would_go_to, event.gains, event.loses, event.would_fail, event.unknown)
        for count, names in zip(_COUNTS, found, strict=True):
            for name in names:
                counts[name][count] += 1
        if event.differs and (different := different + 1) <= limit:
            listed.append(
                structs.asdict(event) | {"gains": event.gains, "loses": event.loses} if as_json else _row(event)
            )

    if as_json:
        for row in listed:
            terminal.print_json(row)
    elif tried:
        if listed:
            terminal.print_table(listed, ("id", "received_at", "source", "type", "change"))
            click.echo()
        rows = [{"destination": name, **{key: count[key] for key in _COUNTS}} for name, count in counts.items()]
        terminal.print_table(rows, ("destination", *_COUNTS))
    more = f" The first {limit:,} are listed; use a higher --limit for more." if different > limit else ""
    summary = (
        f"Of {terminal.plural(tried, 'event')}, {different:,} would be routed differently.{more} Nothing was sent."
    )
    if any(count["unknown"] for count in counts.values()):
        summary += " Some bodies are no longer kept, so no filter could be tried on those events."
    (terminal.note if as_json else click.echo)(summary)
    _note_unused(unused, "these events")


def _note_unused(unused: UnusedPaths, where: str) -> None:
    for name, paths in unused.by_destination.items():
        for path in paths:
            terminal.note(f'The redact path "{path}" of {name} matches no field in {where}.')


def _row(event: RoutePreview) -> dict[str, Any]:
    changes = [f"+{name}" for name in event.gains] + [f"-{name}" for name in event.loses]
    changes += [f"!{name} ({why})" for name, why in event.would_fail.items()]
    return structs.asdict(event) | {"change": " ".join(changes)}


def _print_bodies(bodies: dict[str, Any], as_json: bool) -> None:
    for name, body in bodies.items():
        error = None if isinstance(body, bytes) else str(body)
        if as_json:
            terminal.print_json({"destination": name, "error": error, **as_text("body", None if error else body)})
        elif error:
            terminal.print_text(f"{name} would get a dead letter", error)
        else:
            if body.startswith(b"\x1f\x8b"):
                name, body = f"{name} (after gunzip)", Message(Request("POST", "", _GZIP, body)).inflated_body
            terminal.print_text(f"{name} would get", body.decode(errors="replace"))
    if not bodies:
        terminal.note("No destination would take this event.")
