"""Progress of a long command, on stderr.

A thread prints it, so it also comes while a command computes, or waits for one statement or for a server.
"""

import contextlib
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator

import click

from hookyard.cli import terminal

_EVERY = 2.0
_STDOUT = 1


class _Ticker:
    def start(self) -> None:
        self._text, self._stopping = "Still working", threading.Event()
        self._thread = threading.Thread(target=self._tick, args=[time.monotonic()], name="progress", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def report(self, text: str) -> None:
        self._text = text

    def _tick(self, started: float) -> None:
        with contextlib.suppress(OSError):
            while not self._stopping.wait(_EVERY):
                # If stdout stays full, the command waits for its reader, such as a pager that a line would garble.
                if select.select([], [_STDOUT], [], _EVERY / 2)[1]:
                    terminal.note(f"[{time.monotonic() - started:.0f} s] {self._text}")


@contextlib.contextmanager
def shown() -> Iterator[None]:
    """Prints a line every two seconds while the block runs, so a quick command prints none."""
    ticker = click.get_current_context().meta[__name__] = _Ticker()
    ticker.start()
    try:
        yield
    finally:
        ticker.stop()


@contextlib.contextmanager
def while_starting() -> Iterator[None]:
    """For a server, until it calls `stop`. Anywhere but on a terminal its stderr is a log, and holds nothing else."""
    with shown():
        reporter()("Starting") if sys.stderr.isatty() else stop()
        yield


def reporter() -> Callable[[str], None]:
    """Sets what the lines say from then on. It is cheap enough to call for every row."""
    return _ticker().report


def stop() -> None:
    """For a command that has started, and now runs until Ctrl-C."""
    _ticker().stop()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For as long as the user types. The lines then start afresh."""
    stop()
    yield
    _ticker().start()


def _ticker() -> _Ticker:
    ticker: _Ticker = click.get_current_context().meta[__name__]
    return ticker
