"""Brings the schema up to date with the numbered files in `migrations/`.

A migration that has much data to move leaves that work in the table `migration_steps`, which the next one drops.
Each step commits by itself, so a run that was killed goes on where it stopped.
"""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from importlib.resources import files

from audit.database import requirements
from audit.database.connection import Database, Session
from backbone.model.errors import UserError

Progress = Callable[[str], None]

_LOCK = "select pg_advisory_xact_lock(hashtext('hookyard migrations'))"
_STEPS_LOCK = "hashtext('hookyard migration steps')"
_PREPARE = "create table if not exists migrations (name text primary key, at timestamptz not null default now())"
_STEPS = "select *, starts_with(statement, 'vacuum') as is_vacuum from migration_steps order by number"


def known() -> dict[str, str]:
    found = sorted((file for file in (files("audit.database") / "migrations").iterdir()), key=lambda file: file.name)
    return {file.name.removesuffix(".sql"): file.read_text() for file in found if file.name.endswith(".sql")}


async def migrate(database: Database, progress: Progress = lambda _: None) -> list[str]:
    """Return the names of those that were applied. Safe when many processes do it at once."""
    done: list[str] = []
    while True:
        async with database.transaction() as session:
            done += await apply(session, known(), progress, stop_at_long_steps=True)
            if not await has_steps(session):
                return done
        await _run_steps_apart(database, progress)


async def applied(session: Session) -> list[str]:
    return [row["name"] for row in await session.rows("select name from migrations order by 1")]


async def has_steps(session: Session) -> bool:
    """Whether a migration is half done."""
    sql = "select exists (select from pg_tables where (schemaname, tablename) = ('hookyard', 'migration_steps'))"
    return bool(await session.value(sql))


async def apply(
    session: Session, migrations: Mapping[str, str], progress: Progress, *, stop_at_long_steps: bool = False
) -> list[str]:
    """Those of these that the database lacks. No other process migrates until the transaction ends."""
    await session.execute(_LOCK)
    await requirements.check(session)
    # Asked first, so that a role which was given the schema needs no right to create one.
    if not await session.value("select to_regnamespace('hookyard') is not null"):
        await session.execute("create schema hookyard")
    await session.execute(_PREPARE)
    done = set(await applied(session))
    if later := done - migrations.keys():
        raise UserError(f"A later release of Hookyard has changed this database ({max(later)}). Run that release.")
    now_applied = []
    for name in (name for name in migrations if name not in done):
        if await has_steps(session):
            if stop_at_long_steps and await _steps_are_long(session):
                break
            await _run_steps(session, progress, may_vacuum=False)
        progress(f"Applying {name}")
        await session.execute(migrations[name])
        await session.execute("insert into migrations (name) values (%(name)s)", {"name": name})
        now_applied.append(name)
    return now_applied


async def _steps_are_long(session: Session) -> bool:
    """Only large tables are vacuumed on the way. Once steps have been committed apart, the rest are too."""
    return bool(await session.value(f"select bool_or(is_vacuum) or min(number) > 1 from ({_STEPS}) as steps"))


async def _run_steps_apart(database: Database, progress: Progress) -> None:
    """Or wait a moment for the process that does. Waiting on its lock would keep its vacuums from freeing space."""
    async with database.session() as session:
        if not await session.value(f"select pg_try_advisory_lock({_STEPS_LOCK})"):
            progress("Waiting for another process, which is migrating the tables")
            await asyncio.sleep(1)
            return
        try:
            await session.execute("set idle_session_timeout = '20s'")  # A frozen process must not keep the lock.
            if await has_steps(session):
                await _run_steps(session, progress, may_vacuum=True)
        finally:
            with contextlib.suppress(Exception):  # If the connection is broken, these went with it.
                await session.execute(f"reset idle_session_timeout; select pg_advisory_unlock({_STEPS_LOCK})")


async def _run_steps(session: Session, progress: Progress, *, may_vacuum: bool) -> None:
    steps = await session.rows(_STEPS)
    for step in steps:
        progress(f"{step['doing']}: step {step['number']:,} of {steps[-1]['number']:,}")
        if step["is_vacuum"] and may_vacuum:
            await session.execute(step["statement"])
        # Statements that are sent together are one transaction.
        work = "" if step["is_vacuum"] else step["statement"]
        await session.execute(f"{_LOCK}; {work}; delete from migration_steps where number = {step['number']}")
