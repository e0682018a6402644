"""Records the plan of every statement that Hookyard's code runs, as PostgreSQL's `auto_explain` reports it.

`python -m tests.audit.plans.recording FILE ARGUMENTS…` is the `hookyard` command, with the statements appended to FILE.
"""

import contextlib
import pickle
import re
import sys
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psycopg

_EXPLAIN = """
load 'auto_explain';
set auto_explain.log_min_duration = 0;
set auto_explain.log_level = notice;
set auto_explain.log_format = json;
set auto_explain.log_analyze = on;
set auto_explain.log_timing = off;
set auto_explain.log_nested_statements = on;
set auto_explain.log_settings = on
"""
_PARTITION = re.compile(r"_[0-9a-f]{13}$")


@dataclass
class Scan:
    table: str
    kind: str
    rows: int
    """Each time that it ran, with those that it filtered out."""
    loops: int
    index: str
    condition: str


@dataclass
class Statement:
    callers: list
    """The functions of `audit` on the stack, innermost first."""
    sql: str
    parameters: dict | list | None
    prepared: bool
    seconds: float
    scans: list = field(default_factory=list)
    settings: dict = field(default_factory=dict)
    """The planner's, where they differ from the defaults."""


@contextlib.contextmanager
def recording(keep):
    """Calls `keep` with each Statement of this process. A prepared one is run with its generic plan."""
    execute = psycopg.AsyncCursor.execute

    async def recorded(cursor, sql, parameters=None, *, prepare=None, **options):
        connection = cursor.connection
        if not hasattr(connection, "plans"):
            connection.plans = plans = []
            connection.add_notice_handler(lambda notice: plans.append(notice.message_primary))
            await execute(connection.cursor(), _EXPLAIN, prepare=False)
        if prepare:
            await execute(connection.cursor(), "set plan_cache_mode = force_generic_plan", prepare=False)
        connection.plans.clear()
        began = time.perf_counter()
        await execute(cursor, sql, parameters, prepare=prepare, **options)
        statement = Statement(_callers(), sql, parameters, bool(prepare), time.perf_counter() - began)
        # In a transaction, the plan is only reported when the next statement begins.
        await execute(connection.cursor(), "set plan_cache_mode = auto", prepare=False)
        for notice in connection.plans:
            if found := notice.partition(" plan:\n")[2]:
                explained = msgspec.json.decode(found)
                statement.scans += _scans(explained["Plan"])
                statement.settings |= explained.get("Settings", {})
        keep(statement)
        return cursor

    psycopg.AsyncCursor.execute = recorded
    try:
        yield
    finally:
        psycopg.AsyncCursor.execute = execute


def read(file):
    """The whole statements that have been appended to an open file since the last call."""
    statements = []
    while True:
        start = file.tell()
        try:
            statements.append(pickle.load(file))
        except (EOFError, pickle.UnpicklingError):
            file.seek(start)
            return statements


def _callers():
    names = (f"{frame.f_globals['__name__']}.{frame.f_code.co_name}" for frame, _ in traceback.walk_stack(None))
    return [name for name in names if name.startswith("audit.") and not name.startswith("audit.database.")]


def _scans(node, table=""):
    kind = node["Node Type"]
    if kind != "Bitmap Index Scan" and not kind.startswith(("BitmapAnd", "BitmapOr")):
        table = _PARTITION.sub("", node.get("Relation Name", ""))
    if table and kind.endswith("Scan"):
        rows = sum(node.get(name, 0) for name in ("Actual Rows", "Rows Removed by Filter"))
        yield Scan(table, kind, rows, node["Actual Loops"], node.get("Index Name", ""), node.get("Index Cond", ""))
    for child in node.get("Plans", ()):
        yield from _scans(child, table)


def main():
    from hookyard.cli.main import main as hookyard

    with Path(sys.argv.pop(1)).open("ab", buffering=0) as file, recording(lambda it: file.write(pickle.dumps(it))):
        hookyard()


if __name__ == "__main__":
    from tests.audit.plans import recording as module  # So that pickle names the classes by their module.

    module.main()
