"""docs/cli.md, as the commands describe themselves. scripts/cli-reference writes it."""

import inspect
import re

import click

from hookyard.cli.main import cli
from tests.docs.pages import ROOT

_SHARED = ("--config", "--data-dir")
_START = """\
# The command line

<!-- Written by scripts/cli-reference from the commands' help. Change that, and run the script. -->

Every command takes these, before or after its name:

| Option | Variable | Meaning |
|---|---|---|
| `--config FILE` | `HOOKYARD_CONFIG` | The configuration. Default: `hookyard.toml` |
| `--data-dir DIR` | `HOOKYARD_DATA_DIR` | The data folder. Default: `.hookyard` beside the configuration |
| `-h`, `--help` | | Show the command's help |

A `TIME` is a moment (`2026-03-01T14:30Z`) or an age (`2h`). The exit code is 0 for success, 1 where the answer is no (a
check fails, or an event is refused), and 2 where the command could not be carried out. `hookyard --version` prints the
release.

A command that takes over two seconds prints a line of progress on stderr every two seconds, such as
`[6 s] Tried 120,000 events`. Standard output holds only the result.

## Shell completion

Add the line for your shell to its start-up file. Tab then completes commands, options, and the names of the sources and
destinations in the configuration, which `--config` and `HOOKYARD_CONFIG` choose as usual. It needs no server and
no secret.

| Shell | File | Line |
|---|---|---|
| bash | `~/.bashrc` | `eval "$(_HOOKYARD_COMPLETE=bash_source hookyard)"` |
| zsh | `~/.zshrc`, after `compinit` | `eval "$(_HOOKYARD_COMPLETE=zsh_source hookyard)"` |
| fish | `~/.config/fish/completions/hookyard.fish` | `_HOOKYARD_COMPLETE=fish_source hookyard \\| source` |

## Commands
"""


def commands(command=cli, parent=None, name="hookyard"):
    """The context of each command that can be run."""
    context = click.Context(command, parent, name)
    if not isinstance(command, click.Group):
        yield context
        return
    for child in command.list_commands(context):
        yield from commands(command.get_command(context, child), context, child)


def page():
    index = ["| Command | Does |", "|---|---|"]
    for context in commands():
        name = context.command_path.removeprefix("hookyard ")
        summary = re.split(r"(?<=\.)\s", _paragraphs(context.command.help)[0])[0]
        index.append(f"| [`{name}`](#{name.replace(' ', '-')}) | {_cell(summary)} |")
    return "\n".join([_START, *index, *map(_section, commands())]) + "\n"


def _section(context):
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    parts = [f"\n## {context.command_path.removeprefix('hookyard ')}", f"```text\n{usage}\n```"]
    parts += _paragraphs(command.help)
    options = [option for option in command.params if isinstance(option, click.Option)]
    records = (option.get_help_record(context) for option in options if option.opts[0] not in _SHARED)
    if rows := [f"| `{_cell(names)}` | {_cell(meaning)} |" for names, meaning in filter(None, records)]:
        parts.append("\n".join(["| Option | Meaning |", "|---|---|", *rows]))
    return "\n\n".join(parts)


def _paragraphs(text):
    return inspect.cleandoc(text).replace("\b\n", "").split("\n\n")


def _cell(text):
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    (ROOT / "docs/cli.md").write_text(page(), "utf-8")
