"""Moving a partition into PostgreSQL a batch at a time: outages are waited out, and bad records set aside."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from audit.database import BadData, Database
from audit.store import positions
from backbone.kafka.client import Record
from backbone.kafka.feed import Feed
from backbone.kafka.producer import PendingSend
from backbone.model.errors import Unavailable
from backbone.model.records import Unreadable
from backbone.runtime.waiting import retrying
from backbone.topics.publisher import Publisher

T = TypeVar("T")

_COUNT = 1000
_BYTES = 6 * 2**20


async def write_batch(
    records: Sequence[Record],
    read: Callable[[bytes | None], T],
    write: Callable[[Sequence[tuple[Record, T]]], Awaitable[None]],
) -> dict[Record, str]:
    """Write all that can be written. Return the others, each with what is wrong with it."""
    readable, bad = [], {}

    async def write_or_split(batch: Sequence[tuple[Record, T]]) -> None:
        try:
            await write(batch)
        except BadData as error:
            if len(batch) == 1:
                bad[batch[0][0]] = str(error)
            else:
                await write_or_split(batch[: len(batch) // 2])
                await write_or_split(batch[len(batch) // 2 :])

    for record in records:
        try:
            readable.append((record, record.read(read)))
        except Unreadable as error:
            bad[record] = str(error)
    if readable:
        await write_or_split(readable)
    return bad


async def work_in_batches(
    feed: Feed,
    database: Database,
    publisher: Publisher,
    read: Callable[[bytes | None], T],
    write: Callable[[Sequence[tuple[Record, T]]], Awaitable[PendingSend | None]],
    *,
    write_notes_positions: bool = False,
) -> None:
    """`write` must do no harm when repeated, and raise Unavailable only once the feed is closed.

    If it returns a pending send, its records are finished when that ends, and the next batch is written meanwhile.
    """

    async def process_batch(records: list[Record]) -> bool:
        if not records:
            return False
        sends: list[PendingSend] = []

        async def write_and_collect(batch: Sequence[tuple[Record, T]]) -> None:
            sends.extend(filter(None, [await write(batch)]))

        bad = await write_batch(records, read, write_and_collect)
        if bad or not write_notes_positions:
            note = partial(positions.note, database, (feed.topic, feed.partition), positions.runs(records))
            await retrying(note, "write the audit log", lambda: feed.closed)
        for record, problem in bad.items():
            feed.finish_after(record, [publisher.set_aside(record, problem)])
        written = [record for record in records if record not in bad]
        if written and sends:
            feed.finish_all_after(written, sends)
        else:
            for record in written:
                feed.finish(record)
        return True

    try:
        while await process_batch(await feed.take_batch(_COUNT, _BYTES)):
            pass
    except Unavailable:
        if not feed.closed:
            raise
