"""The tables that are partitioned by time, and splitting and merging their partitions.

A partition holds a range of ids, and is named after the first: `events_065a1c0000000`. The first has no lower bound and
the last no upper one, so every row has a place, whatever its time and whether or not the upkeep has run. The primary
key is each partition's own, so an insert's `on conflict` can name no columns.
"""

from typing import Literal, NamedTuple

from audit.database.connection import Session
from backbone.model import ids

Tables = dict[str, str]
"""Tables whose partitions have the same ranges, each with the column that begins with an event's id."""

HISTORY: Tables = {"events": "id", "deliveries": "id", "other_attempts": "delivery_id"}
BODIES: Tables = {"bodies": "event_id"}
GROUPS: dict[Literal["history", "bodies"], Tables] = {"history": HISTORY, "bodies": BODIES}

FIRST, LAST = ids.first_id_at(0), "g"
"""No id is below the one, or as high as the other."""

# Space that retention frees is used again only after a vacuum. The default waits for a fifth of the table.
_OPTIONS = "autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02"
_LIST = """
select right(relname, 13) collate "C" as start, coalesce(sum(pg_table_size(inhrelid)), 0)::bigint as bytes
from pg_inherits join pg_class c on c.oid = inhrelid
where inhparent = any(%(tables)s::text[]::regclass[]) group by 1 order by 1
"""


class Partition(NamedTuple):
    start: str
    end: str
    bytes: int
    """Without its indexes."""

    def of(self, table: str) -> str:
        return f"{table}_{self.start}"


async def of(session: Session, tables: Tables) -> list[Partition]:
    """Oldest first."""
    rows = await session.rows(_LIST, {"tables": list(tables)})
    ends = [*(row["start"] for row in rows[1:]), LAST]
    return [Partition(row["start"], end, row["bytes"]) for row, end in zip(rows, ends, strict=True)]


async def lock(session: Session, tables: Tables) -> None:
    """Until the transaction ends, nothing else reads or writes them."""
    await session.execute(f"lock {', '.join(tables)}")


async def split(session: Session, tables: Tables, moment: float) -> None:
    """Begin a new partition at this time. It reads the one that is split. Call it in a transaction."""
    await lock(session, tables)
    start = ids.first_id_at(moment)
    [whole] = [it for it in await of(session, tables) if it.start <= start < it.end]
    if whole.start == start:
        return
    earlier, later = whole._replace(end=start), whole._replace(start=start)
    for table, column in tables.items():
        await session.execute(f"""
            alter table {table} detach partition {whole.of(table)};
            create table {later.of(table)} (like {whole.of(table)} including all) with ({_OPTIONS});
            with moved as (delete from {whole.of(table)} where {column} >= '{start}' returning *)
            insert into {later.of(table)} select * from moved;
            alter table {table} attach partition {whole.of(table)} {_range(earlier)};
            alter table {table} attach partition {later.of(table)} {_range(later)}
        """)


async def merge(session: Session, tables: Tables, earlier: Partition, later: Partition) -> None:
    """Drop the later of two neighbours, and give the earlier its range and its rows. Call `lock` first."""
    for table in tables:
        await session.execute(f"""
            alter table {table} detach partition {earlier.of(table)};
            insert into {earlier.of(table)} select * from {later.of(table)};
            drop table {later.of(table)};
            alter table {table} attach partition {earlier.of(table)} {_range(earlier._replace(end=later.end))}
        """)


def _range(partition: Partition) -> str:
    start = "minvalue" if partition.start == FIRST else f"'{partition.start}'"
    end = "maxvalue" if partition.end == LAST else f"'{partition.end}'"
    return f"for values from ({start}) to ({end})"
