import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import click

from audit.backup.archive import Archive
from backbone.model.errors import UserError
from hookyard.cli import context, options, progress, terminal
from hookyard.cli.commands.check import print_problems
from hookyard.cli.commands.rebuild import print_rebuilt
from hookyard.operations.operator import Operator
from hookyard.operations.storage import backups
from hookyard.operations.storage.backups import Restored


@click.command("restore")
@click.argument("file", type=click.File("rb"))
@click.option("--only-database", is_flag=True, help="Leave out the sources and destinations of the console.")
@options.dry_run_and_yes
@options.as_json
@context.with_operator
async def command(
    operator: Operator, file: IO[bytes], only_database: bool, dry_run: bool, yes: bool, as_json: bool
) -> int:
    """Replace the database with a backup, and read everything newer back from Kafka.

    FILE is one that `hookyard backup` wrote, or - for standard input. Kafka and PostgreSQL must be running, and the
    stages may be. Deliveries are paused meanwhile, and resumed at the end. Exits with 1 if something is still missing.
    """
    progress.reporter()("Reading the backup")
    with _seekable(file, operator.config.data_dir) as backup:
        archive = Archive(backup)
        done = await backups.plan_restore(operator, archive, only_database)
        if not dry_run:
            if not as_json:
                _print_plan(done)
            options.confirm("Replace everything in the database with this backup?", yes)
            try:
                done = await backups.restore(operator, archive, progress.reporter(), only_database)
            except BaseException:
                terminal.note(
                    "The restore did not finish. Run it again, and then `hookyard destinations resume --all`."
                )
                raise
    if as_json:
        terminal.print_json(done)
    else:
        (_print_plan if dry_run else _print_result)(done)
    return 1 if done.report and not done.report.ok else 0


@contextlib.contextmanager
def _seekable(file: IO[bytes], folder: Path) -> Iterator[IO[bytes]]:
    """A pipe is copied to the data folder, because a container's /tmp is in memory."""
    if file.seekable():
        yield file
        return
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            shutil.copyfileobj(file, copy := stack.enter_context(tempfile.TemporaryFile(dir=folder)))
        except OSError as error:
            raise UserError(f"Cannot copy the backup to {folder}: {error.strerror}. Give it as a file.") from None
        copy.seek(0)
        yield copy


def _print_plan(plan: Restored) -> None:
    click.echo(
        f"The backup was taken at {terminal.shown(plan.taken_at)}, and has {terminal.plural(plan.requests, 'request')}."
    )
    if plan.configured:
        click.echo(f"It brings back what was added in the console: {', '.join(plan.configured)}.")
    if not plan.same_kafka:
        click.echo(
            "Kafka's topics are not those that the backup was taken with. Events that came between the backup and the "
            "new topics cannot be restored: have their providers send them again."
        )
    print_rebuilt(plan.rebuilt)


def _print_result(done: Restored) -> None:
    click.echo("\nThe backup is restored.")
    print_rebuilt(done.rebuilt)
    if roles := ", ".join(done.missing_roles):
        click.echo(terminal.safe(f"This server has no role {roles}. Create it and grant its rights again."))
    if done.report:
        print_problems(done.report)
    if done.still_paused:
        names = ", ".join(done.still_paused)
        click.echo(f"Paused before the restore, and still paused: {names}. Run: hookyard destinations resume --all")
    else:
        click.echo("No destination is paused.")
