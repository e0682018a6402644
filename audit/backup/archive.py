"""The backup file: a ZIP archive of `manifest.json` and each table in the text format of COPY.

This is a stored format. A field of the manifest may be added with a default; any other change needs a new version.
"""

import zipfile
import zlib
from datetime import datetime
from typing import IO, Literal

import msgspec
from msgspec import Struct

from audit.database import migrate
from backbone.model.errors import UserError

MANIFEST = "manifest.json"
CONSOLE_CONFIG = "console-config.json"
"""The sources and destinations that were added in the console, if there are any."""


class Table(Struct):
    columns: list[str]
    rows: int


class Grant(Struct):
    role: str
    privilege: str
    relation: str | None
    """None stands for the schema."""


class Position(Struct):
    """How far the database had read a partition."""

    topic: str
    partition: int
    topic_id: str | None
    end: int


class Manifest(Struct, kw_only=True):
    version: Literal[1] = 1
    at: datetime
    database_id: str | None
    prefixes: list[str]
    migrations: list[str]
    tables: dict[str, Table]
    sequences: dict[str, int]
    grants: list[Grant]
    positions: list[Position]
    partitions: dict[Literal["history", "bodies"], list[float]] = {}
    """The times at which they began."""


def member(table: str) -> str:
    return f"{table}.tsv"


class Archive:
    """A backup that has been read through once, and so is known to be whole."""

    def __init__(self, file: IO[bytes]) -> None:
        if file.read(5) == b"PGDMP":
            raise UserError(
                "This file was written by pg_dump, not by `hookyard backup`. Load it with pg_restore as docs/backup.md "
                "shows, and then run `hookyard rebuild`."
            )
        try:
            self._zip = zipfile.ZipFile(file)
            self.manifest = msgspec.json.decode(self._zip.read(MANIFEST), type=Manifest)
            whole = self._zip.testzip() is None and {*map(member, self.manifest.tables)} <= {*self._zip.namelist()}
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, msgspec.MsgspecError) as error:
            if str(error).endswith("`$.version`"):
                raise UserError(
                    "A later release of Hookyard wrote this backup. Restore it with that release."
                ) from None
            whole = False
        if not whole:
            raise UserError("This file is damaged or incomplete, or `hookyard backup` did not write it.")
        if later := set(self.manifest.migrations) - migrate.known().keys():
            raise UserError(
                f"A later release of Hookyard wrote this backup ({max(later)}). Restore it with that release."
            )

    def console_config(self) -> bytes | None:
        return self._zip.read(CONSOLE_CONFIG) if CONSOLE_CONFIG in self._zip.namelist() else None

    def open(self, table: str) -> IO[bytes]:
        return self._zip.open(member(table))
