"""How the upkeep stays out of the stages' way."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from audit.database import Busy, Database, Session

_LOCK_TRIES = 5


async def rest(started: float) -> None:
    """For as long as the work took, so that intake keeps half of the database's time."""
    await asyncio.sleep(min(1.0, time.monotonic() - started))


async def unless_busy(database: Database, change: Callable[[Session], Awaitable[None]]) -> bool:
    """Whether it was done. While it waits for a lock, every stage waits behind it, so it gives up quickly.

    So while a backup or a long query reads a table, the change is left for a later pass.
    """
    for _ in range(_LOCK_TRIES):
        with contextlib.suppress(Busy):
            async with database.transaction() as session:
                await session.execute("set local lock_timeout = '50ms'")
                await change(session)
            return True
        await asyncio.sleep(0.2)
    return False
