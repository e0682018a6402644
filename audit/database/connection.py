"""The only code that uses psycopg. It translates psycopg's errors into Hookyard's."""

import contextlib
import re
import secrets
import select
from collections.abc import AsyncIterator, Callable, Mapping
from functools import cache
from typing import Any, Self

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from backbone.model.errors import Unavailable, UserError

Row = dict[str, Any]
Parameters = Mapping[str, Any]
Connection = psycopg.AsyncConnection[Row]

_CONNECT: dict[str, Any] = {
    "application_name": "hookyard",
    "connect_timeout": 3,
    # Notice within about twenty seconds that the server's machine is gone.
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
_SESSION = """
select set_config('search_path', 'hookyard', false),
    set_config('timezone', 'UTC', false),
    set_config('jit', 'off', false),
    set_config('work_mem', '16MB', false),
    -- A Kafka offset is committed once our transaction ends, so the transaction must be on disk by then.
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false),
    set_config('default_transaction_isolation', 'read committed', false),
    -- A frozen process must not keep its locks.
    set_config('idle_in_transaction_session_timeout', '20s', false)
"""
# By SQLSTATE class, because psycopg calls an oversized row an OperationalError, as it does an outage.
_NOT_MIGRATED = ("42P01", "42703", "42883")  # An unknown table, column or function.
_READ_ONLY = "25006"
_BAD_DATA = ("22", "23", "54")
_TRANSIENT = ("08", "25", "28", "3D", "40", "53", "55", "57", "58", "XX")
_PARAMETER = re.compile(r"%\((\w+)\)[sb]")


class BadData(UserError):
    """PostgreSQL will never take these values, however often they are sent."""


class Busy(Unavailable):
    """A lock was not free within `lock_timeout`."""


class Session:
    """Statements on one connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def rows(self, sql: str, parameters: Parameters | None = None, *, prepare: bool = False) -> list[Row]:
        """Prepare only what has one good plan: a plan made while a table is empty is kept when it is full."""
        if prepare and parameters:
            numbered, names = _numbered(sql)
            cursor: psycopg.AsyncCursor[Row] = psycopg.AsyncRawCursor(self._connection)
            await cursor.execute(numbered, [parameters[name] for name in names], prepare=True, binary=True)
        else:
            cursor = await self._connection.execute(sql, parameters, prepare=prepare, binary=True)
        return await cursor.fetchall() if cursor.description else []

    async def one(self, sql: str, parameters: Parameters | None = None) -> Row | None:
        return next(iter(await self.rows(sql, parameters)), None)

    async def value(self, sql: str, parameters: Parameters | None = None) -> Any:
        """The first column of the first row."""
        row = await self.one(sql, parameters)
        return next(iter(row.values())) if row else None

    async def execute(self, sql: str, parameters: Parameters | None = None) -> int:
        """How many rows it changed. With no parameters, it may be several statements."""
        return (await self._connection.execute(sql, parameters, prepare=False)).rowcount

    async def copy_out(self, sql: str, write: Callable[[bytes], object]) -> int:
        """Run COPY … TO STDOUT, and return the number of rows. Call it on a session or a transaction."""
        cursor = self._connection.cursor()
        async with cursor.copy(sql) as copy:
            async for data in copy:
                write(bytes(data))
        return cursor.rowcount

    async def copy_in(self, sql: str, read: Callable[[int], bytes]) -> int:
        """Run COPY … FROM STDIN, and return the number of rows. Call it on a session or a transaction."""
        cursor = self._connection.cursor()
        async with cursor.copy(sql) as copy:
            while data := read(2**20):
                await copy.write(data)
        return cursor.rowcount

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator["Session"]:
        async with self._connection.transaction():
            yield self


class Database(Session):
    """A small pool. Used as a Session, it makes each statement a transaction of its own."""

    def __init__(self, url: str, connections: int = 4) -> None:
        try:
            settings = _CONNECT | conninfo_to_dict(url)
        except psycopg.Error:
            raise UserError("postgres.url is not a URL such as postgresql://USER:PASSWORD@HOST/DATABASE") from None
        if "," in str(settings.get("host")):  # After a failover the first of several hosts may be a standby.
            settings.setdefault("target_session_attrs", "read-write")
        self._settings: dict[str, Any] = settings | {"autocommit": True, "row_factory": dict_row}
        self._settings["client_encoding"] = "utf8"
        self._reached = False
        self._pool = AsyncConnectionPool[Connection](
            kwargs=self._settings,
            configure=_configure,
            min_size=0,
            max_size=connections,
            timeout=5,
            reconnect_timeout=0.5,
            open=False,
        )

    async def __aenter__(self) -> Self:
        await self._pool.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close(timeout=1)

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        async with self._connected() as connection:
            yield Session(connection)

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Session]:
        async with self._connected() as connection, connection.transaction():
            yield Session(connection)

    async def rows(self, sql: str, parameters: Parameters | None = None, *, prepare: bool = False) -> list[Row]:
        async with self._connected() as connection:
            return await Session(connection).rows(sql, parameters, prepare=prepare)

    async def execute(self, sql: str, parameters: Parameters | None = None) -> int:
        async with self._connected() as connection:
            return await Session(connection).execute(sql, parameters)

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[Connection]:
        try:
            connection = await self._live_connection()
            try:
                yield connection
            finally:
                await self._pool.putconn(connection)
        except UnicodeEncodeError:
            raise BadData("PostgreSQL cannot store this text: it is not valid Unicode") from None
        except psycopg.Error as error:
            translated = _translated(error)
            if translated is None:
                raise
            # A failover can leave connections open to a server that is now a standby. New ones find the primary.
            if isinstance(translated, Unavailable) and (error.sqlstate or "08").startswith(("08", "57", _READ_ONLY)):
                await self._drop_connections()
            raise translated from None

    async def _live_connection(self) -> Connection:
        """A pooled connection may be dead after a restart. An empty query finds out, so no statement is ever repeated.

        It is sent only if the server has closed the connection or written to it, which it never does to a live one that
        is idle. The pool's own `check` would sleep for seconds between one dead connection and the next.
        """
        if self._reached:
            connection = await self._pool.getconn()
            try:
                if _is_readable(connection):
                    await self._pool.check_connection(connection)
                return connection
            except BaseException as error:
                await self._pool.putconn(connection)
                if not isinstance(error, psycopg.Error):
                    raise
            await self._drop_connections()
        # If the server is down, the pool would wait in silence. A direct connection fails at once, and says why.
        async with await Connection.connect(**self._settings) as direct:
            await _require_own_session(direct, self._settings)
        self._reached = True
        return await self._pool.getconn()

    async def _drop_connections(self) -> None:
        if self._reached:
            self._reached = False
            await self._pool.drain()


@cache
def _numbered(sql: str) -> tuple[str, list[str]]:
    """With $1 for the first parameter, and so on. psycopg would work that out for a long statement at every call."""
    names = list(dict.fromkeys(_PARAMETER.findall(sql)))
    return _PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", sql).replace("%%", "%"), names


def _is_readable(connection: Connection) -> bool:
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return bool(poll.poll(0))


async def _configure(connection: Connection) -> None:
    await connection.execute(_SESSION)


async def _require_own_session(first: Connection, settings: dict[str, Any]) -> None:
    """Our settings, locks and temporary tables live in the session, so a pooler must not share it between clients.

    Two clients each mark their session. They read the marks twice in a row, so that no order of lending hides a mix-up.
    """
    if await Session(first).value("select pg_backend_pid()") == first.info.backend_pid:
        return  # A pooler makes up the process id that it gives at login.
    async with await Connection.connect(**settings) as second:
        clients = {secrets.token_hex(8): Session(connection) for connection in (first, second)}
        for mark, client in clients.items():
            await client.execute(f"set hookyard.client = '{mark}'")
        for mark in [mark for mark in clients for _ in range(2)] * 3:
            if await clients[mark].value("select current_setting('hookyard.client', true)") != mark:
                raise Unavailable(
                    "postgres.url leads to a connection pooler in transaction mode. Hookyard needs a session of its "
                    "own: connect directly, or through a pooler in session mode."
                )


def _translated(error: psycopg.Error) -> UserError | None:
    state = error.sqlstate or ""
    message = error.diag.message_primary or str(error).partition("\n")[0]
    if state.startswith(_BAD_DATA) or isinstance(error, psycopg.DataError):
        return BadData(f"PostgreSQL refused a value: {message}")
    if state in _NOT_MIGRATED:
        return Unavailable(
            "Hookyard's tables are missing, out of date or being migrated. Run `hookyard migrate` or `hookyard up`."
        )
    if state == _READ_ONLY:
        return Unavailable(f"PostgreSQL is read-only, as a standby is: {message}")
    if state == "55P03":
        return Busy(f"PostgreSQL is not available: {message}")
    if state == "2BP01":
        return UserError(f"A table is being replaced. Drop what depends on it: {error.diag.message_detail}")
    if state == "42501":
        return UserError(f"The PostgreSQL user in postgres.url lacks a privilege: {message}")
    if state.startswith(_TRANSIENT) or isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
        return Unavailable(f"PostgreSQL is not available: {message}")
    return None


def as_json(rows: Any) -> str:
    """Many small rows as one parameter, for `json_to_recordset`. It is several times cheaper than an array a column."""
    return msgspec.json.encode(rows).decode()
