"""Letting the dead-letter topic go of old letters that are still open. They are replayed from their stored bodies."""

import contextlib
from collections.abc import Mapping

from audit.database import Session
from backbone.kafka.client import Partition
from backbone.model import records
from backbone.model.records import Received, RequestHead, Unreadable
from backbone.runtime.connections import Connections

_WITHOUT_BODY = """
select delivery_id, log_partition, log_offset from unresolved_dead_letters l
where log_offset >= 0 and delivery_id > %(after)s and (select true from bodies b where b.event_id = l.event_id) is null
order by delivery_id limit 500
"""
_STORE_BODY = """
insert into bodies select %(id)s, %(envelope)b, %(body)b where not exists (select from erased where id = %(id)s)
on conflict do nothing
"""
# An offset of -1 says that the stored body is the only copy.
_RELEASE = """
update dead_letters l set log_offset = -1
where delivery_id = any(array(
    select delivery_id from unresolved_dead_letters u
    where log_partition = %(partition)s and log_offset between 0 and %(before)s - 1
        and exists (select from bodies b where b.event_id = u.event_id)
    limit 2000))
"""
_FIRST = """
select log_partition, log_offset from unresolved_dead_letters where log_offset >= 0 and log_partition > {}
order by 1, 2 limit 1
"""
# A skip scan: it reads one letter of each partition.
_OLDEST = f"""
with recursive found as (
    ({_FIRST.format(-1)}) union all select next.* from found f, lateral ({_FIRST.format("f.log_partition")}) as next
)
select * from found
"""


async def store_bodies(connections: Connections, session: Session) -> None:
    """Copy into PostgreSQL the bodies that only a letter in Kafka has, as after a restore that lacked their events."""
    topic, after = connections.topics.dead_letter, ""
    while rows := await session.rows(_WITHOUT_BODY, {"after": after}):
        after = rows[-1]["delivery_id"]
        async with connections.new_reader() as reader:
            for row in sorted(rows, key=lambda row: row["log_offset"]):
                for record in await reader.read(
                    (topic, row["log_partition"]), row["log_offset"], row["log_offset"] + 1
                ):
                    with contextlib.suppress(Unreadable):
                        if (delivery := records.read_dead_letter(record.envelope).delivery).id == row["delivery_id"]:
                            head = RequestHead("POST", "", "", delivery.request_headers or delivery.event.headers)
                            envelope = records.encode(Received(event=delivery.event, request=head))
                            stored = {"id": delivery.event.id, "envelope": envelope, "body": record.body}
                            await session.execute(_STORE_BODY, stored)


async def release(connections: Connections, session: Session, before: Mapping[Partition, int]) -> dict[Partition, int]:
    """Of the open letters before these offsets. Return the offset of the oldest letter that still needs its record."""

    async def oldest() -> dict[Partition, int]:
        topic = connections.topics.dead_letter
        return {(topic, row["log_partition"]): row["log_offset"] for row in await session.rows(_OLDEST)}

    held = await oldest()
    if not (due := [partition for partition, offset in held.items() if offset < before.get(partition, 0)]):
        return held
    await store_bodies(connections, session)
    for partition in due:
        while await session.execute(_RELEASE, {"partition": partition[1], "before": before[partition]}):
            pass
    return await oldest()
