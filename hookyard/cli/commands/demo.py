import shlex
import shutil
import sys
from pathlib import Path

import click

from backbone.config import Config, load
from backbone.config.loading import DEMO_VARIABLE
from backbone.config.units import Address
from backbone.model.errors import UserError
from backbone.private_files import write_private
from hookyard.cli import context, progress
from hookyard.console import auth
from hookyard.console.playground import scenario
from hookyard.launch import launch, reserve_port
from hookyard.local.folder import HOST, claim, free_port

_FOLDER = ".hookyard-demo"
_MARK = "demo"


@click.command("demo")
@context.with_paths
def command(config_path: Path | None, data_dir: Path | None) -> None:
    """Run everything with made-up providers and destinations, and print a link to the playground.

    The demo writes its own configuration. That and its data are kept in .hookyard-demo/, or where --config and
    --data-dir say. A configuration or a data folder of yours is never used or changed.
    """
    path, data_dir = _places(config_path, data_dir)
    with claim(data_dir):  # A demo that is already running must keep its configuration.
        (data_dir / _MARK).touch()
        empty = Config(path=path, data_dir=data_dir)
        token, ingress, console = auth.generated_token(empty), _reserved_port(8080, empty), _reserved_port(8081, empty)
        text = scenario.configuration(str(token), ingress=ingress, console=console, receivers=free_port())
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_private(path, text)
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    config = load(path, data_dir)

    def announce() -> None:
        progress.stop()
        send = [*_program(), "send", "payments", "--config", str(path)]
        send += [] if data_dir == path.parent / ".hookyard" else ["--data-dir", str(data_dir)]
        click.echo(
            f"The demo is ready. Ctrl-C stops it.\n\nSend a signed event from another shell:\n  {shlex.join(send)}\n\n"
            f"Open the playground:\n  {auth.address(config)}/sign-in?token={token}&next=/playground"
        )

    with progress.while_starting():
        sys.exit(launch(config, announce, {DEMO_VARIABLE: "1"}))


def _reserved_port(port: int, config: Config) -> int:
    """This one, or else any that is free."""
    try:
        reserve_port(Address(f"{HOST}:{port}"), "the port", config)
    except UserError:
        return _reserved_port(free_port(), config)
    return port


def _places(config_path: Path | None, data_dir: Path | None) -> tuple[Path, Path]:
    own = (config_path.parent if config_path else Path()) / _FOLDER
    default = (data_dir or own) / "hookyard.toml"
    path, data_dir = config_path or default, data_dir or own / ".hookyard"
    try:
        if data_dir.exists() and not (data_dir / _MARK).exists() and {*data_dir.iterdir()} - {data_dir / "up.lock"}:
            raise UserError(f"{data_dir} holds data that is not the demo's. Give --data-dir a new or empty folder.")
        if not _may_write(path) and _may_write(default):
            click.echo(f"{path} is not the demo's, so it is left alone. The demo writes {default}.", err=True)
            path = default
        if not _may_write(path):
            raise UserError(f"{path} is not the demo's own. Name a new file with --config.")
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return path.absolute(), data_dir.absolute()


def _may_write(path: Path) -> bool:
    return not path.exists() or path.read_bytes().startswith(scenario.HEADING.encode())


def _program() -> list[str]:
    """How another shell runs this same Hookyard."""
    script = Path(sys.executable).with_name("hookyard")
    if not script.exists():
        return [sys.executable, "-P", "-m", "hookyard"]
    on_path = shutil.which("hookyard")
    # A virtual environment is on this shell's PATH alone.
    return ["hookyard" if on_path and script.samefile(on_path) and sys.prefix == sys.base_prefix else str(script)]
