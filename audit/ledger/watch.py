"""Cheap signs that the ledger may not add up, so that the check need not wait for its hour."""

import asyncio
import time

from audit.database import Database
from audit.ledger import snapshot, spools
from audit.store import positions
from backbone.runtime.connections import Connections
from backbone.topics import backlog

_AT_REST = 10.0
"""Only deliveries that have not moved for this long are counted, so that live traffic hides no small loss."""

_RECORDED = """
select count(*) from deliveries d
where status <> 'delivered' and status in ('pending', 'retrying')
    and greatest(created_at, attempted_at, case when next_at <= now() then next_at end) < to_timestamp(%(before)s)
    and not exists (select from outbox o where o.delivery_id = d.id)
"""


class Watch:
    def __init__(self, connections: Connections, database: Database) -> None:
        self._connections, self._database = connections, database
        self._topic_ids: dict[str, str] = {}
        self._troubled_spools: set[str] = set()
        self._shortfall = self._reported = 0

    async def topics_changed(self) -> bool:
        """Whether a topic has been deleted or remade since the last call."""
        admin, topics = self._connections.admin, self._connections.topics
        needed = {spec.name for spec in topics.needed(self._connections.config) if spec.durable and not spec.stream}
        existing = (await admin.cluster()).topics.keys()
        topic_ids = await admin.topic_ids((needed | self._topic_ids.keys()) & existing)
        remade = topic_ids != self._topic_ids and await positions.observe(self._connections, self._database)
        before, self._topic_ids = self._topic_ids, topic_ids
        return remade or not before.items() <= topic_ids.items()

    async def counts_differ(self) -> bool:
        """Whether PostgreSQL has missed records, or has more unfinished deliveries than Kafka has records.

        A spool that has become stuck or lost, or no longer is, counts too.

        A shortfall must be seen twice in a row. One that lasts is reported once, and again if it grows.
        """
        remade = await positions.observe(self._connections, self._database)
        now, seen = time.time(), await snapshot.take(self._connections, with_releases=False)
        missed = sum(len(gap.offsets) for gap in await seen.gaps(self._database))
        in_kafka = await self._unfinished_before(seen, now - _AT_REST / 2)
        await asyncio.sleep(_AT_REST / 5)  # For the results of what had just finished to be written.
        shortfall = missed + max(0, await self._database.value(_RECORDED, {"before": now - _AT_REST}) - in_kafka)
        lasting, self._shortfall = min(self._shortfall, shortfall), shortfall
        grew, self._reported = lasting > self._reported, max(lasting, min(self._reported, shortfall))
        return await self._spools_changed() or remade or grew

    async def _unfinished_before(self, seen: snapshot.Snapshot, moment: float) -> int:
        busy = {at: end for at, (_, end) in seen.bounds.items() if seen.passed(at) < end}
        first_young = await self._connections.admin.offsets_at(busy, moment)
        ends = {at: end if first_young[at] < 0 else max(first_young[at], seen.passed(at)) for at, end in busy.items()}
        return sum(backlog.unfinished(seen.passed(at), end, seen.committed[at])[1] for at, end in ends.items())

    async def _spools_changed(self) -> bool:
        states = await spools.find(self._connections.config, self._database)
        troubled = {it.id for it in spools.lost(states) + spools.stuck(states)}
        changed, self._troubled_spools = troubled != self._troubled_spools, troubled
        return changed
