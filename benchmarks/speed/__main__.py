import argparse
import contextlib
import os
import platform
import sys
import tempfile
import traceback
from pathlib import Path

import uvloop

from benchmarks.speed import footprint, growth, ordering, payloads, rates, replaying
from benchmarks.speed.bench import Bench
from benchmarks.speed.load import Load
from tests.support.ports import free_port
from tests.support.servers import OwnServers

ON_SHARED_SERVERS = [
    rates.end_to_end,
    rates.arrival,
    rates.ingress_alone,
    rates.bad_neighbours,
    rates.ten_destinations,
    rates.slow_destination,
    rates.two_of_each,
    rates.with_retries,
    ordering.many_keys,
    ordering.lone_event,
    ordering.busy_key,
    ordering.held_key,
    replaying.dead_letters,
    replaying.missing,
    growth.history_size,
    growth.checking,
    growth.plans,  # Before the next adds a burst of events, which the monitor would read in long pages.
    growth.with_history,
]
UNDER_UP = [footprint.idle, footprint.many_destinations, footprint.backlog]
_ABOUT = """
Measures Hookyard against its targets, which takes about forty minutes. It exits with 0 if every row meets its
target, with 1 if one misses it, and with 2 if a measurement failed.
"""


def figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"


def line(row):
    unit = row.unit if row.unit[0] in "/%" else f" {row.unit}"
    target = f"{'at most' if row.at_most else 'at least'} {row.target:g}" + ("" if row.met else ", MISSED")
    beside = f"{figure(row.beside)} ({row.beside_is})"
    rounds = f"{len(row.ratios)}: {min(row.ratios):.2f} to {max(row.ratios):.2f}" if len(row.ratios) > 1 else "1"
    return f"| {row.what} | {figure(row.ours)}{unit} | {beside} | {row.ratio:.2f} | {rounds} | {target} |"


def plot(rows, path):
    from matplotlib.figure import Figure

    groups = {"More is better": [r for r in rows if not r.at_most], "Less is better": [r for r in rows if r.at_most]}
    groups = {title: group for title, group in groups.items() if group}
    picture = Figure(figsize=(10, 1.2 + 0.34 * len(rows)), layout="constrained")
    panels = picture.subplots(len(groups), squeeze=False, height_ratios=[len(group) for group in groups.values()])
    for [panel], (title, group) in zip(panels, groups.items(), strict=True):
        names = [f"{row.what}, against {row.beside_is.removeprefix('beside ')}" for row in group]
        bars = panel.barh(names, [row.ratio for row in group], color=["#5b8fc7" if r.met else "#d0584b" for r in group])
        panel.bar_label(bars, fmt="%.2f", label_type="center")
        panel.scatter([row.target for row in group], names, marker="|", s=260, color="black", label="target", zorder=3)
        panel.set_title(f"{title} (ratio; the black mark is the target)", loc="left", fontsize=10)
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    picture.savefig(path, dpi=100)


@contextlib.contextmanager
def servers_for(bench):
    with OwnServers(Path(bench.folder, "servers")) as bench.servers, contextlib.ExitStack() as bench.kept:
        yield


async def measure(arguments, folder):
    """Return the rows, and the names of the scenarios that failed. The others still run."""
    rows, failed = [], []
    async with Load(free_port()) as load:
        real, small = arguments.payloads or payloads.real(), payloads.small(folder)
        bench = Bench(folder, load, real, small, arguments.rounds, arguments.events, arguments.history)
        print("| What | Hookyard | Beside | Ratio | Rounds | Target |\n|---|--:|--:|--:|---|---|", flush=True)
        for group in (ON_SHARED_SERVERS, UNDER_UP):
            chosen = [scenario for scenario in group if not arguments.only or scenario.__name__ in arguments.only]
            with servers_for(bench) if chosen and group is ON_SHARED_SERVERS else contextlib.nullcontext():
                for scenario in chosen:
                    try:
                        async for found in scenario(bench):
                            for row in found if isinstance(found, list) else [found]:
                                rows.append(row)
                                print(line(row), flush=True)
                    except Exception:
                        traceback.print_exc()
                        failed.append(scenario.__name__)
    machine = f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, Python {platform.python_version()}."
    print("", *bench.notes, machine, sep="\n")
    return rows, failed


def at_least(least):
    def whole_number(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"give at least {least}")
        return int(text)

    return whole_number


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=_ABOUT)
    parser.add_argument("--only", nargs="+", choices=[scenario.__name__ for scenario in ON_SHARED_SERVERS + UNDER_UP])
    parser.add_argument("--rounds", type=at_least(1), default=3, help="up to three times as many for a row in doubt")
    parser.add_argument("--events", type=at_least(120), default=12_000, help="in one round")
    parser.add_argument(
        "--history", type=at_least(20_000), default=10_000_000, help="stored events; a backlog is a hundredth of it"
    )
    parser.add_argument("--payloads", type=Path, help="one JSON object a line, in place of GitHub's examples")
    parser.add_argument("--plot", type=Path, default=Path("speed.png"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="hookyard-speed-") as folder:
        rows, failed = uvloop.run(measure(arguments, folder))
    if rows:
        plot(rows, arguments.plot)
        print(f"The plot is in {arguments.plot}.")
    if failed:
        print(f"These could not be measured: {', '.join(failed)}.")
    sys.exit(2 if failed else 0 if all(row.met for row in rows) else 1)


main()
