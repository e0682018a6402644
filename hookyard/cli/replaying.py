"""Runs a replay from the command line: counts, asks for confirmation, then shows progress."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import click
import msgspec

from hookyard.cli import options, progress, terminal
from hookyard.operations.deliveries import replays
from hookyard.operations.deliveries.replays import Replays
from hookyard.operations.operator import Operator

_STALLED_AFTER = 5.0

new_key = click.option(
    "--new-key", is_flag=True, help="Use a new idempotency key, so the handler does not skip it as a duplicate."
)


async def replay(
    operator: Operator, start: Callable[[bool], Awaitable[Replays]], *, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """`start(True)` only counts the deliveries, and `start(False)` queues them."""
    result, waiting = await start(True), 0
    if result.count and not dry_run:
        terminal.note(f"{_describe_count(result)} to replay.")
        if result.resumed:
            terminal.note(f"An interrupted replay already queued {result.earlier:,} of them. They are not sent twice.")
        if result.count > result.earlier:
            options.confirm("Replay?", yes)
        result = await start(False)
        waiting = await _show_progress(operator, result)
        await replays.finish_job(operator, result.job)
    if as_json:
        terminal.print_json(msgspec.to_builtins(result) | {"dry_run": dry_run, "waiting": waiting})
        return
    click.echo(
        f"{'Would replay' if dry_run else 'Replayed'} {_describe_count(result)}."
        if result.count
        else "Nothing to replay."
    )
    if waiting:
        click.echo(f"{waiting:,} of them are still queued. They will be sent as fast as their destination allows.")
    for why, count in result.skipped.items():
        click.echo(f"Skipped {count:,}: {why}.")


def _describe_count(result: Replays) -> str:
    shares = ", ".join(f"{count:,} to {name}" for name, count in sorted(result.destinations.items()))
    return f"{terminal.plural(result.count, 'delivery', 'deliveries')} ({shares})"


async def _show_progress(operator: Operator, result: Replays) -> int:
    """Show progress until all are on their topics or progress stops. Return how many are still queued."""
    before, moved_at, report = result.count, time.monotonic(), progress.reporter()
    while left := sum((await replays.left(operator, result.job)).values()):
        if left != before:
            before, moved_at = left, time.monotonic()
        elif time.monotonic() - moved_at >= _STALLED_AFTER:
            break
        report(f"{max(0, result.count - left):,} of {result.count:,} sent")
        await asyncio.sleep(0.2 + min(2, left / 100_000))  # Counting them takes from the time for sending them.
    return left
