"""How much longer the console takes to answer with a million stored events than with ten thousand.

    python -m benchmarks.console [--small N] [--large N]

Two real consoles, each on a database of its own, are asked in turn over HTTP. It fails if a ratio is over three.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time

from tests.audit.plans.tour import LISTINGS, examples
from tests.support.filling import SOURCES, destinations, fill
from tests.support.gateway import TOKEN, Gateway, request
from tests.support.servers import shared_servers

MOST_RATIO = 3
ROUNDS = 11


def prepare(stack, servers, count):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    gateway = Gateway(servers, folder, sources=SOURCES, destinations=destinations("http://localhost/{}".format))
    stack.callback(gateway.delete_topics)
    stack.enter_context(gateway)
    gateway.run("migrate")
    print(f"Storing {count:,} events", file=sys.stderr)
    fill(gateway, count)
    gateway.start("console")
    return gateway, examples(gateway)


def milliseconds(gateway, target):
    started = time.perf_counter()
    answer = request(gateway.console_port, "GET", target, headers={"Authorization": f"Bearer {TOKEN}"})
    took = time.perf_counter() - started
    if answer.status != 200 or b"has not answered" in answer.body:
        raise SystemExit(f"{target} answered {answer.status}: {answer.body[-2000:]!r}")
    return took * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", type=int, default=10_000)
    parser.add_argument("--large", type=int, default=1_000_000)
    sizes, results = parser.parse_args(), []
    with shared_servers() as servers, contextlib.ExitStack() as stack:
        stack.callback(servers.drop_databases)
        consoles = [prepare(stack, servers, count) for count in (sizes.small, sizes.large)]
        print(f"{'Median ms':56}{sizes.small:>10,}{sizes.large:>11,}  ratio")
        for target in LISTINGS:
            rounds = [[milliseconds(one, target.format(**ids)) for one, ids in consoles] for _ in range(1 + ROUNDS)]
            small, large = map(statistics.median, zip(*rounds[1:], strict=True))
            results.append((large / small, large))
            print(f"{target:56}{small:10.1f}{large:11.1f}{large / small:7.1f}", flush=True)
    worst, slowest = map(max, zip(*results, strict=True))
    print(f"Of {len(results)} requests, the worst ratio is {worst:.1f}, and the slowest takes {slowest:.0f} ms.")
    return worst > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main())
