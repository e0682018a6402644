"""Which statements must be looked at, and what is wrong with a plan. The rules are the same at any size of history."""

import importlib
import inspect
import pkgutil
import re
import types
from collections import Counter

import audit

HISTORY = ("events", "deliveries", "other_attempts", "bodies", "claims")
LARGE = (*HISTORY, "dead_letters", "tallies")
MOST_ROWS = 2500
"""Of one large table, in one statement. The longest page has 1,000 events."""
_PER_LETTER = 4
"""While most letters are open, it is best to read the resolved ones with them."""
_TINY = 200
"""A partition with so few rows is best read whole."""

_WATCHED = ("audit.queries.", "audit.store.", "audit.ordering.")
_WATCHED += tuple(f"audit.upkeep.{chore}." for chore in ("letters", "backfill", "resolved"))
_NOT_WATCHED = {
    "audit.queries.monthly.": "the report reads its whole month",
    "audit.queries.reconciling.": "it looks up every id of a list",
    "audit.store.catching_up.forget": "the tables that it names at run time are small",
    "audit.store.delivered_letters.after_rebuild": "it runs once, after a rebuild",
    "audit.store.order_keys.settle": "it runs once, after a rebuild",
}
_MAY_READ = {
    "audit.queries.overview.unfinished": (["dead_letters"], "it counts the open letters"),
    "audit.queries.browsing.letter_groups": (["dead_letters"], "it counts the open letters"),
    "audit.store.dead_letters.count": (["dead_letters"], "it counts the open letters"),
    "audit.store.dead_letters.count_by_destination": (["dead_letters", "bodies"], "it previews a replay of them all"),
    "audit.queries.symptoms.affected": (["dead_letters"], "it counts them once for an alert"),
    "audit.queries.symptoms.new_letters": (["dead_letters"], "it reads each letter once"),
}
"""The functions that may read a row of these tables for each open dead letter."""

_NAMES_A_TABLE = re.compile(
    rf"\b(from|join|into|update) ({'|'.join(LARGE)}|\w+_dead_letters|delivery_states|attempts|$)"
)


def is_watched(function):
    return function.startswith(_WATCHED) and not function.startswith(tuple(_NOT_WATCHED))


def required():
    """Every watched function whose SQL names a large table, itself or through a helper. They are found in the code."""
    found = set()
    for package in pkgutil.walk_packages(audit.__path__, "audit."):
        if is_watched(f"{package.name}."):
            for name, function in inspect.getmembers(importlib.import_module(package.name), _runs_statements):
                is_own = function.__module__ == package.name
                if is_own and any(map(_NAMES_A_TABLE.search, _texts(function.__code__, function, set()))):
                    found.add(f"{package.name}.{name}")
    return set(filter(is_watched, found))


def _runs_statements(value):
    return inspect.iscoroutinefunction(value) or inspect.isasyncgenfunction(value)


def _texts(code, function, seen):
    """The strings in a function, in the constants that it names, and in its module's helpers."""
    seen.add(code)
    for value in [*code.co_consts, *map(function.__globals__.get, code.co_names)]:
        if isinstance(value, str) and value != function.__doc__:
            yield value
        elif isinstance(value, types.CodeType):
            yield from _texts(value, function, seen)
        elif getattr(value, "__module__", None) == function.__module__:
            for helper in filter(inspect.isfunction, [value, *vars(value).values()]):
                if helper.__code__ not in seen:
                    yield from _texts(helper.__code__, helper, seen)


class Judge:
    def __init__(self, gateway):
        indexes = gateway.sql("""
            select indexrelid::regclass::text as name, pg_get_indexdef(indexrelid, 1, true) as first
            from pg_index where indpred is null
        """)
        self._first_columns = {it["name"]: re.sub(r".*\(|,.*", "", it["first"]) for it in indexes}
        [sizes] = gateway.sql("""
            select (select count(*) from dead_letters where resolution is null) as letters,
                (select count(*) from tallies where minute > now() - interval '8 days') as tallies
        """)
        self._letters, self._tallies = sizes["letters"], sizes["tallies"]

    def faults(self, statement):
        """What is wrong with it, in words."""
        function, read, faults = named(statement), Counter(), set()
        for scan in statement.scans:
            if scan.table not in LARGE:
                continue
            if scan.kind != "Bitmap Heap Scan":  # Its index scans are counted.
                read[scan.table] += max(1, scan.rows) * scan.loops
            if scan.kind == "Seq Scan" and statement.prepared:
                faults.add(f"keeps a plan that scans {scan.table}")
            elif scan.kind == "Seq Scan" and scan.table in HISTORY and scan.rows > _TINY:
                faults.add(f"scans {scan.table}")
            elif scan.condition and scan.loops and self._first_columns.get(scan.index, "") not in scan.condition:
                faults.add(f"scans a whole index of {scan.table}")
            if skips_destination(scan):
                faults.add("searches every unfinished delivery for an id")
        faults |= {
            f"reads {rows:,} rows of {table}" for table, rows in read.items() if rows > self._most(statement, table)
        }
        return [f"{function} {fault}" for fault in sorted(faults)]

    def _most(self, statement, table):
        if table == "tallies":  # The longest chart has seven days.
            return MOST_ROWS + self._tallies
        tables, _ = _MAY_READ.get(named(statement), ([], ""))
        if "'replayed'" in str(statement.parameters):  # This filter has to pass over the letters that are still open.
            tables = ["dead_letters", "deliveries"]
        return MOST_ROWS + (_PER_LETTER * self._letters if table in tables else 0)


def skips_destination(scan):
    """The index by status, destination and id is then read for the whole status, though few rows come of it."""
    condition = scan.condition or ""
    return "status_destination_id" in (scan.index or "") and "(id " in condition and "destination" not in condition


def reads_large_tables(statement):
    return any(scan.table in LARGE for scan in statement.scans)


def named(statement):
    """The innermost public function that ran it."""
    return next((name for name in statement.callers if not name.rpartition(".")[2].startswith("_")), "")
