"""Whatever a command waits for, it shows progress on stderr, and only while the user waits for the command."""

import json
import os
import pty
import re
import select
import subprocess
import sys

import psycopg
import pytest

from tests.support.waiting import until

COMMAND = """
import sys, time
import click
from hookyard.cli import options, progress

progress._EVERY = float(sys.argv[1])

@click.command()
def command():
    with progress.shown():
        exec(sys.argv[2])

command([])
"""


@pytest.fixture
def running(tmp_path):
    """Call it with what the command does. Its lines come every 20 ms, to `said()`."""
    processes, path = [], tmp_path / "stderr"

    def start(work, every=0.02, stdin=subprocess.PIPE):
        with path.open("w") as stderr:
            argv = [sys.executable, "-c", COMMAND, str(every), work]
            processes.append(process := subprocess.Popen(argv, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr))
        process.said = path.read_text
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


def test_a_command_that_ends_in_time_prints_nothing_and_does_not_wait(running):
    process = running("progress.reporter()('Reading')", every=600)
    assert (process.wait(60), process.said()) == (0, "")


def test_the_last_report_is_repeated_while_the_command_computes(running):
    process = running("progress.reporter()('Writing events')\nwhile True: pass")
    until(lambda: len(re.findall(r"(?m)^\[\d+ s] Writing events$", process.said())) >= 3, "three lines")


def test_nothing_is_printed_over_a_question_and_progress_goes_on_after_it(running):
    keyboard, stdin = pty.openpty()
    process = running("options.confirm('Replay?', False)\ntime.sleep(600)", stdin=stdin)
    until(lambda: "Replay?" in process.said(), "the question")
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.2)
    assert process.said().rstrip().endswith("Replay? [y/N]:")
    os.write(keyboard, b"y\n")
    until(lambda: process.said().endswith("Still working\n"), "progress")
    os.close(keyboard)
    os.close(stdin)


def test_nothing_is_printed_over_a_pager(running):
    fill = "import fcntl; click.echo('x' * fcntl.fcntl(1, fcntl.F_GETPIPE_SZ), nl=False)"
    process = running(f"{fill}\nprogress.reporter()('Paged')\nclick.echo('full', err=True)\ntime.sleep(600)")
    until(lambda: "full" in process.said(), "the pipe to fill")
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.2)
    assert "Paged" not in process.said()
    process.stdout.read1(2**20)
    until(lambda: "Paged" in process.said(), "progress")


def test_one_long_statement_shows_progress_and_the_json_stays_clean(new_gateway):
    gateway = new_gateway(sources={"in": {"provider": "github", "secrets": ["secret"]}})
    gateway.run("migrate")
    argv = gateway.argv("dlq", "discard", "--all", "--yes", "--json")
    with psycopg.connect(gateway.postgres_url) as blocker:
        blocker.execute("lock hookyard.dead_letters")
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            select.select([process.stderr], [], [], 60)
            blocker.rollback()
            assert json.loads(process.stdout.read()) == {"count": 0, "dry_run": False}
            assert re.match(r"\[\d+ s] Still working\n", process.stderr.read())
