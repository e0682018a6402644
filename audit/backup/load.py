"""Replacing the database's contents with a backup's, all or nothing, while the stages may be running."""

from collections.abc import Callable

from audit.backup import catalog
from audit.backup.archive import Archive
from audit.backup.catalog import quoted
from audit.database import Database, Session, migrate, partitions
from audit.erasure import scrub, store
from audit.store import identity
from audit.store.identity import KafkaIdentity
from backbone.model.errors import UserError

# Not the schema itself: its owner may have no right to create it again.
_DROP_EVERYTHING = """
do $$ declare statement text; begin
    for statement in
        select format('drop %s if exists hookyard.%I cascade', kind, relname)
        from pg_class join (values ('v', 'view'), ('r', 'table'), ('p', 'table'), ('S', 'sequence')) as k(letter, kind)
            on letter = relkind::text
        where relnamespace = to_regnamespace('hookyard')
        union all
        select format('drop routine if exists %s cascade', oid::regprocedure)
        from pg_proc where pronamespace = to_regnamespace('hookyard')
        order by 1 desc  -- Tables before sequences, which some of them own.
    loop execute statement; end loop;
end $$
"""
_SET_SEQUENCE = "select setval(to_regclass(quote_ident(%(name)s)), %(value)s)"

_ERASURE_TABLES = ("erasures", "erasure_items", "erased")


async def load(
    database: Database, archive: Archive, prefix: str, kafka: KafkaIdentity, progress: Callable[[str], None]
) -> list[str]:
    """The database is then tied to these topics. Return the roles that had rights and do not exist on this server.

    What has been erased since the backup is erased again before anyone can read it.
    """
    manifest, known = archive.manifest, migrate.known()
    async with database.transaction() as session:
        await migrate.apply(session, known, progress)
        await session.execute(f"set local lock_timeout = '5s'; lock {quoted(await catalog.tables(session))}")
        # On the database that the backup was taken from, a right that has been revoked since must not come back.
        is_same = (await identity.read(session)).id == manifest.database_id
        grants = await catalog.grants(session) + ([] if is_same else manifest.grants)
        used = await catalog.sequences(session)
        for name in _ERASURE_TABLES:
            await session.execute(f"create temporary table newer_{name} on commit drop as table {name}")
        if set(manifest.migrations) != set(known):
            await session.execute(_DROP_EVERYTHING)
            await migrate.apply(session, {name: known[name] for name in manifest.migrations}, progress)
        await _copy_tables(session, archive, progress)
        await migrate.apply(session, known, progress)
        for name in used | manifest.sequences:
            value = max(used.get(name, 1), manifest.sequences.get(name, 1))
            await session.execute(_SET_SEQUENCE, {"name": name, "value": value})
        await identity.tie(session, await identity.read(session), prefix, kafka)
        await session.execute(f"analyze {quoted(await catalog.tables(session))}")
        await _erase_again(session, progress)
        return await catalog.grant(session, grants)


async def _erase_again(session: Session, progress: Callable[[str], None]) -> None:
    closed = {it.id for it in await store.confirmed(session) if it.state == "closed"}  # Before the backup was taken.
    await session.execute("delete from erasures where id in (select id from newer_erasures)")
    for name in _ERASURE_TABLES:
        await session.execute(f"insert into {name} table newer_{name} on conflict do nothing; analyze {name}")
    for erasure in await store.confirmed_ids(session) - closed:
        progress(f"Erasing again: {erasure}")
        await scrub.again(session, erasure)


async def _copy_tables(session: Session, archive: Archive, progress: Callable[[str], None]) -> None:
    ours = await catalog.tables(session)
    # Tables that someone has added to the schema are not ours to create, or to empty.
    tables = {name: table for name, table in archive.manifest.tables.items() if name in ours}
    await session.execute(f"truncate {quoted(tables)}")
    for group, starts in archive.manifest.partitions.items():
        for start in starts:
            await partitions.split(session, partitions.GROUPS[group], start)
    for name, table in tables.items():
        progress(f"Loading {name}: {table.rows:,} rows")
        with archive.open(name) as rows:
            count = await session.copy_in(f"copy {quoted([name])} ({quoted(table.columns)}) from stdin", rows.read)
        if count != table.rows:
            raise UserError(f"The backup is damaged: {name} has {count:,} rows, and should have {table.rows:,}.")
