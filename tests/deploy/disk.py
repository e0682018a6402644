"""The disk that an event with one destination takes, for docs/deploy.md. scripts/measure-disk runs it."""

import itertools
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from tests.support.gateway import Gateway
from tests.support.servers import shared_servers
from tests.support.sink import Sink
from tests.support.waiting import until

EVENTS = 3000
_FIRST = 1000
"""Not counted in PostgreSQL: they pay for the first pages of each table and index, however many events follow."""
VACUUM = "vacuum deliveries, tallies"
"""As autovacuum does. Each row of these is updated, and the room that it leaves is used again."""
_SIZES = """
select case when pg_partition_root(oid) = 'bodies'::regclass then 'bodies' else 'history' end as part,
    sum(pg_total_relation_size(oid))::bigint as bytes
from pg_class where relnamespace = 'hookyard'::regnamespace and relkind = 'r' group by 1 order by 1
"""


def table_sizes(gateway):
    """The bytes of the `bodies`, and of the `history`, which is every other table. Indexes count."""
    return {row["part"]: row["bytes"] for row in gateway.sql(_SIZES)}


def made_up():
    """1 KB each, two thirds of it random ids."""
    chance = random.Random(0)
    while True:
        yield json.dumps({f"field_{n}": chance.randbytes(16).hex() for n in range(20)}).encode()


def measure(servers, folder, bodies):
    with Sink() as sink:
        tables = {
            "sources": {"github": {"provider": "github", "secrets": ["s"]}},
            "destinations": {"app": {"url": sink.url("app")}},
        }
        with Gateway(servers, folder, **tables) as gateway:
            process = gateway.start()
            for count, body in enumerate(bodies, 1):  # One at a time, as in quiet hours, when Kafka compresses least.
                assert gateway.send("github", body, type="push").status == 202
                until(lambda count=count: len(sink.calls) >= count, "the delivery", every=0.002)
                if count % 100 == 0:
                    gateway.sql(VACUUM)
                if count == _FIRST:
                    before = table_sizes(gateway)
            gateway.wait_for_rows("select from attempts", len(bodies))
            process.stop()
            process.log_path.write_text("")
            full = table_sizes(gateway)
            sizes = {f"PostgreSQL, {part}": (full[part] - before[part]) / (EVENTS - _FIRST) for part in full}
            for topic in ("events", "attempts", "destination.app"):
                files = (servers.data_dir / "kafka/data").glob(f"{gateway.prefix}.{topic}-*/*.log")
                sizes[f"Kafka, {topic}"] = sum(file.stat().st_size for file in files) / EVENTS
            gateway.delete_topics()
    return sizes


if __name__ == "__main__":
    given = itertools.cycle(Path(sys.argv[1]).read_bytes().splitlines()) if sys.argv[1:] else made_up()
    bodies = list(itertools.islice(given, EVENTS))
    with shared_servers() as servers, tempfile.TemporaryDirectory() as folder:
        print(f"A body: {statistics.mean(map(len, bodies)):,.0f} bytes")
        for part, size in measure(servers, folder, bodies).items():
            print(f"{part}: {size:,.0f} bytes")
