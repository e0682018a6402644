"""The options that commands share."""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import click

from backbone.config import moments
from backbone.model.errors import UserError
from hookyard.cli import progress

Command = Callable[..., Any]

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON. A list has one object per line.")
limit = click.option(
    "--limit", type=click.IntRange(min=1), default=50, show_default=True, help="The most rows to list."
)


class Moment(click.ParamType[float]):
    name = "time"

    def __init__(self, *, end: bool = False) -> None:
        self._end = end

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return moments.parse(value, time.time(), end=self._end)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def combine(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda wrapped, decorate: decorate(wrapped), reversed(decorators), command)


def _check_period(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    """Called for --since and for --until. The second call sees both."""
    given = {name: it for name, it in (ctx.params | {param.name: value}).items() if isinstance(it, moments.Moment)}
    try:
        moments.check_period(given.get("since"), given.get("until"))
    except ValueError as error:
        raise click.UsageError(f"The period is empty: {error}.", ctx) from None
    return value


period = combine(
    click.option(
        "--since",
        type=Moment(),
        callback=_check_period,
        help="From this time: 2h (ago), today, 2026-03-01 or 2026-03-01T14:30Z. UTC by default.",
    ),
    click.option(
        "--until", type=Moment(end=True), callback=_check_period, help="Before this time. A date includes that day."
    ),
)
dry_run_and_yes = combine(
    click.option("--dry-run", is_flag=True, help="Show what would happen, and change nothing."),
    click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation."),
)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UserError(f"{question} Not a terminal: add --yes to confirm.")
    with progress.paused():
        click.confirm(question, abort=True, err=True)
