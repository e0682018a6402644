"""The `hookyard` command. Each module in `commands/` is one subcommand, imported only when it is run."""

import importlib
import os
import pkgutil
import sys

import click
from click.shell_completion import CompletionItem

from backbone.model.errors import UserError
from hookyard.cli import commands, completion, summaries, usage


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}").command
        if isinstance(command, click.Group):
            for name, subcommand in command.commands.items():
                subcommand.short_help = summaries.SUBCOMMANDS.get(cmd_name, {}).get(name)
        completion.add_names(command)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """click's own would import every command for its help."""
        listed = sorted(pair for section in summaries.COMMANDS.values() for pair in section.items())
        found = [CompletionItem(name, help=summary) for name, summary in listed if name.startswith(incomplete)]
        return found + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = self.list_commands(ctx)
        width = max(map(len, names))
        for task, section in summaries.COMMANDS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in section.items() if name in names])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # Shell completion parses unfinished lines.
            usage.check(ctx, args)
        return super().parse_args(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="hookyard")
@click.option("--config", hidden=True)
@click.option("--data-dir", hidden=True)
def cli(config: str | None, data_dir: str | None) -> None:
    """A webhook gateway that never loses an event that it has accepted.

    Start with `hookyard demo`, or with `hookyard init` and `hookyard up`.
    `hookyard COMMAND --help` explains a command.
    """


def main() -> None:
    # structlog imports rich wherever that is installed, which takes 4 MiB in each process. No log of ours uses it.
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
    try:
        cli(prog_name="hookyard")
    except UserError as error:
        from hookyard.cli.terminal import safe

        click.echo(f"Error: {safe(str(error), lines=True)}", err=True)
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
