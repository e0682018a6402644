"""What a command works on: the paths, the configuration, or the running gateway."""

import asyncio
import contextlib
import functools
import getpass
import os
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import click

from backbone.config import Config, load
from backbone.config.last_good import load_or_fall_back
from backbone.model.errors import Unavailable
from backbone.runtime import logs
from hookyard.cli import progress, terminal
from hookyard.cli.options import Command, combine

AsyncCommand = Callable[..., Coroutine[Any, Any, int | None]]

_paths = combine(
    click.option(
        "--config",
        "config_path",
        type=click.Path(path_type=Path),
        envvar="HOOKYARD_CONFIG",
        metavar="FILE",
        help="The configuration.  [default: hookyard.toml]",
    ),
    click.option(
        "--data-dir",
        type=click.Path(path_type=Path),
        envvar="HOOKYARD_DATA_DIR",
        metavar="DIR",
        help="Where Hookyard's own servers keep their data.  [default: .hookyard beside the configuration]",
    ),
)


def with_paths(command: Command) -> Command:
    """Adds --config and --data-dir, which may also stand before the command's name. Either is None if not given."""

    @functools.wraps(command)
    def wrapper(config_path: Path | None, data_dir: Path | None, **given: Any) -> Any:
        early = {name: Path(value) for name, value in click.get_current_context().find_root().params.items() if value}
        return command(early.get("config", config_path), early.get("data_dir", data_dir), **given)

    return _paths(wrapper)


def with_config(command: Command, *, fall_back: bool = True) -> Command:
    """Passes the configuration as the first argument: the last good one, if the files have a mistake."""

    @functools.wraps(command)
    def wrapper(config_path: Path | None, data_dir: Path | None, **given: Any) -> Any:
        config = (load_or_fall_back if fall_back else load)(config_path or Path("hookyard.toml"), data_dir)
        if config.problem:
            terminal.note(f"Warning: {config.problem}\nUsing the last good configuration until that is fixed.")
        return command(config, **given)

    return with_paths(wrapper)


def with_operator(command: AsyncCommand, *, fall_back: bool = True, check_prefix: bool = True) -> Command:
    """For an async command on the running gateway: passes an Operator, shows progress, and exits with its result."""

    async def operate(config: Config, given: dict[str, Any]) -> int:
        from audit.database import Database
        from audit.ledger import guard
        from backbone.runtime.connections import Connections
        from hookyard.operations.operator import Operator

        async with Connections(config) as connections, Database(config.postgres_url()) as database:
            if check_prefix:
                with contextlib.suppress(Unavailable):  # Some commands work without PostgreSQL.
                    await guard.require_prefix(connections, database)
            return await command(Operator(connections, database, f"cli:{_user()}"), **given) or 0

    @functools.wraps(command)
    def wrapper(config: Config, **given: Any) -> None:
        logs.configure()
        with progress.shown():
            code = asyncio.run(operate(config, given))
        if code:
            sys.exit(code)

    return with_config(wrapper, fall_back=fall_back)


# For commands whose job is to act on the files as they are now.
with_exact_config = functools.partial(with_config, fall_back=False)
with_exact_operator = functools.partial(with_operator, fall_back=False)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
