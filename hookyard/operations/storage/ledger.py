"""Checking the ledger, repairing what it finds, and acknowledging what cannot be repaired."""

from msgspec import Struct

from audit.database import Session
from audit.erasure import kafka_copy
from audit.ledger import guard, inspection, spools
from audit.ledger import repair as statements
from audit.ledger.findings import ACKNOWLEDGE, Report
from audit.ledger.repair import exclusively
from audit.queries.bodies import with_bodies
from audit.store import positions
from audit.store import spools as spool_reports
from backbone.model import records
from backbone.model.errors import Unavailable, UserError
from fanout.routing import Router
from hookyard.operations.operator import Operator
from hookyard.operations.storage.read_back import Progress, missing, read_back


class Repaired(Struct, kw_only=True):
    found: Report
    queued: int = 0
    corrected: int = 0
    """Rows that were put right with nothing to send."""


async def check(operator: Operator, *, full: bool = False, progress: Progress = lambda _: None) -> Report:
    """It cannot run while a server is unreachable. The error then says what is spooled."""
    try:
        await guard.require(operator.connections, operator.database)
        return await inspection.check(operator.connections, operator.database, full=full, progress=progress)
    except Unavailable as error:
        spooled = await spools.survey(operator.config, operator.database)
        raise Unavailable("\n".join([str(error), *(it.describe() for it in spooled)])) from None


async def repair(operator: Operator, progress: Progress = lambda _: None) -> Repaired:
    async with exclusively(operator.database):
        return await repair_with_lock(operator, progress)


async def repair_with_lock(operator: Operator, progress: Progress) -> Repaired:
    """What is queued goes to the outbox, which the retry stage sends at each destination's pace."""
    await operator.ensure_topics()
    await kafka_copy.reconcile(operator.connections, operator.database)
    await _read_remade_topics(operator)
    filtered = [name for name, destination in operator.config.destinations.items() if destination.filter]
    async with inspection.inspect(operator.connections, operator.database, progress=progress) as seen:
        _refuse_if_behind(seen)
        session, done = seen.session, Repaired(found=seen.report)
        if seen.report.ok:
            return done
        async with session.transaction():
            done.queued = await statements.queue_again(session, filtered) + await _fan_out(operator, session)
            done.corrected = await statements.correct_records(session)
            await positions.forget_remade(session)
            await positions.write_off(session, ["attempts", "dead-letter"], seen.gaps)
            await operator.record("repair", seen.report.summary, done.queued, session)
    return done


async def acknowledge(operator: Operator, progress: Progress = lambda _: None) -> int:
    """Accept the losses that no repair can undo, and return how many. The list of actions keeps what they were."""
    await guard.require(operator.connections, operator.database)
    async with (
        exclusively(operator.database),
        inspection.inspect(operator.connections, operator.database, progress=progress) as seen,
    ):
        _refuse_if_behind(seen)
        losses = [problem for problem in seen.report.problems if problem.remedy == ACKNOWLEDGE]
        async with seen.session.transaction():
            await statements.give_up(seen.session)
            await positions.write_off(seen.session, ["events", "requests"], seen.gaps)
            await spool_reports.forget(seen.session, [it.id for it in spools.lost(seen.report.spools)])
            for loss in losses:
                subject = f"{loss.text}: {'; '.join(loss.examples)}"
                await operator.record("acknowledge", subject, loss.count, seen.session)
    return sum(loss.count for loss in losses)


async def _read_remade_topics(operator: Operator) -> None:
    """The database cannot know which records of a new topic it has, so all that were finished are read again."""
    gaps = await missing(operator)
    if remade := {row["topic"] for row in await positions.remade(operator.database) if row["remade_at"]}:
        await read_back(operator, [gap for gap in gaps if gap.kept and gap.partition[0] in remade])


def _refuse_if_behind(seen: inspection.Inspection) -> None:
    if any(problem.kind == "database_behind" for problem in seen.report.problems):
        raise UserError(
            "PostgreSQL is behind Kafka, as after restoring a backup, so it does not know what was delivered. "
            "Run `hookyard rebuild` first."
        )


async def _fan_out(operator: Operator, session: Session) -> int:
    """Route, by today's configuration, the events that have lost their deliveries."""
    router, queued, after = Router(operator.config), 0, ""
    while rows := await statements.not_fanned_out(session, after):
        after, routes = rows[-1]["id"], list[dict[str, object]]()
        async for _, stored in with_bodies(session, rows):
            if stored:
                planned = router.deliveries(records.read_received(stored["envelope"]), stored["body"])
                routes += (
                    {"id": d.id, "event_id": d.event.id, "destination": d.destination, "refilter": d.refilter}
                    for d in planned.values()
                )
        queued += await statements.fan_out(session, [row["id"] for row in rows], routes)
    return queued
