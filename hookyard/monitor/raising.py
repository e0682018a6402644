"""Runs a check, stores its alerts and sends them: once, whatever crashes and however many monitors run.

A check's memory is replaced in the transaction that stores its alerts, unless another monitor has replaced it first.
A stored alert is sent until Kafka has it, and every copy is the same event.
"""

import asyncio

import msgspec
import structlog

from audit.database import Database
from audit.store import alerts, gaps
from audit.store.alerts import RESOLVED, Raised
from backbone.kafka.reader import Reader
from backbone.model import records
from backbone.runtime.process import Runtime
from backbone.runtime.waiting import next_tick
from hookyard.monitor import direct
from hookyard.monitor.check import Check, KafkaOutage, Turn
from hookyard.monitor.events import as_event

log = structlog.get_logger()

_LOOK_FOR_UNSENT_EVERY = 5.0


def log_alert(raised: Raised) -> None:
    alert = raised.alert
    write = log.info if alert.type.endswith(RESOLVED) else log.error if raised.lasting else log.warning
    write("alert", type=alert.type, subject=alert.subject, message=alert.message, command=alert.command)


class Raiser:
    def __init__(self, runtime: Runtime, database: Database, heartbeats: Reader) -> None:
        self._runtime, self._database, self._heartbeats = runtime, database, heartbeats
        self.has_unsent = asyncio.Event()
        self.kafka_outage: KafkaOutage | None = None

    async def run(self, check: Check) -> None:
        database, kind = self._database, check.gap_alert
        now, version, stored = await alerts.load_memory(database, check.name)
        memory = msgspec.json.decode(stored, type=check.memory) if stored else check.memory()
        open_gaps, open_subjects = await gaps.still_open(database, kind) if kind else ([], set())
        turn = Turn(
            runtime=self._runtime,
            database=database,
            heartbeats=self._heartbeats,
            kafka_outage=self.kafka_outage,
            now=now,
            gaps=open_gaps,
            open_subjects=open_subjects,
        )
        before, gaps_before = records.encode(memory), set(map(records.encode, turn.gaps))
        notices = await check.run(memory, turn)
        if changed := [gap for gap in turn.gaps if records.encode(gap) not in gaps_before]:
            turn.writes.append(lambda session: gaps.save(session, changed))
        if not notices and not turn.writes and records.encode(memory) == before:
            return
        # A microsecond apart, so that their ids keep their order.
        raised = [notice.raised(now + number / 1e6) for number, notice in enumerate(notices)]
        async with database.transaction() as session:
            if not await alerts.save_memory(session, check.name, version, records.encode(memory)):
                return
            for write in turn.writes:
                await write(session)
            for one in raised:
                await alerts.store(session, one)
        for one in raised:
            log_alert(one)
        if urgent := [one for notice, one in zip(notices, raised, strict=True) if notice.direct]:
            await self._post(urgent)
        if raised:
            self.has_unsent.set()

    async def _post(self, raised: list[Raised]) -> None:
        """Locks the alerts until it is recorded who got them. Otherwise those destinations would get them twice."""
        async with self._database.transaction() as session:
            await alerts.lock(session, [one.key for one in raised])
            for one in raised:
                await direct.post(self._runtime, one)
            for one in raised:
                await alerts.store(session, one)

    async def send(self) -> None:
        """Put the unsent alerts on the events topic, after waiting a while for one to be raised."""
        await next_tick(_LOOK_FOR_UNSENT_EVERY, self.has_unsent)
        self.has_unsent.clear()
        if not self._runtime.kafka_answers or not (unsent := await alerts.unsent(self._database)):
            return
        errors = await asyncio.gather(*(self._runtime.publisher.to_events(*as_event(raised)) for raised in unsent))
        sent = [raised.key for raised, error in zip(unsent, errors, strict=True) if not error]
        await alerts.mark_sent(self._database, sent)
