"""Writing a backup, as of one moment, under live traffic. The schema may be an earlier release's."""

import zipfile
from collections.abc import Callable
from typing import IO

import msgspec

from audit.backup import catalog
from audit.backup.archive import CONSOLE_CONFIG, MANIFEST, Manifest, Position, Table, member
from audit.backup.catalog import quoted
from audit.database import Database, migrate, partitions
from audit.store import identity
from backbone.model import ids
from backbone.model.errors import UserError

_POSITIONS = "select topic, log_partition as partition, topic_id, coalesce(upper(written), 0) as end from positions"


async def dump(
    database: Database, file: IO[bytes], progress: Callable[[str], None], console_config: bytes | None = None
) -> Manifest:
    if not (names := await catalog.tables(database)):
        raise UserError("This database has no tables of Hookyard's, so there is nothing to back up.")
    if await migrate.has_steps(database):
        raise UserError("The tables are half migrated. Run `hookyard migrate`, and then back up.")
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        async with database.transaction() as session:
            # Locked before the snapshot is taken, or a restore that ends in between would show as empty tables.
            await session.execute(
                f"set transaction isolation level repeatable read, read only; lock {quoted(names)} in access share mode"
            )
            stored, tables = await identity.read(session), {}
            for name, columns in (await catalog.tables(session)).items():
                progress(f"Writing {name}")
                with archive.open(member(name), "w", force_zip64=True) as rows:
                    sql = f"copy (select {quoted(columns)} from {quoted([name])}) to stdout"
                    tables[name] = Table(columns, await session.copy_out(sql, rows.write))
            manifest = Manifest(
                at=await session.value("select now()"),
                database_id=stored.id,
                prefixes=stored.prefixes,
                migrations=await migrate.applied(session),
                tables=tables,
                sequences=await catalog.sequences(session),
                grants=await catalog.grants(session),
                positions=msgspec.convert(await session.rows(_POSITIONS), list[Position]),
                partitions={
                    name: [ids.time_of(it.start) for it in (await partitions.of(session, group))[1:]]
                    for name, group in partitions.GROUPS.items()
                    if partitions.HISTORY.keys() <= tables.keys()  # The first release had none.
                },
            )
        if console_config:
            archive.writestr(CONSOLE_CONFIG, console_config)
        archive.writestr(MANIFEST, msgspec.json.encode(manifest))
    return manifest
