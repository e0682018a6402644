"""Marks the dead deliveries whose letters are resolved, so that searches for what is still dead can skip them."""

import time

from audit.database import Database
from audit.database.fragments import MAYBE_DEAD
from audit.upkeep import yielding

_PAGE = 500

# It waits for no row, so it cannot deadlock with a stage. The next pass marks what it has skipped.
_MARK = f"""
with page as materialized (
    select destination, id, (select resolution from dead_letters l where l.delivery_id = d.id) is not null as resolved
    from deliveries d where {MAYBE_DEAD} and (destination, id) > (%(destination)s, %(id)s)
    order by destination, id limit {_PAGE}
), marked as (
    update deliveries set letter_resolved = true where id = any(array(
        select found.id from page,
            lateral (select id from deliveries where id = page.id limit 1 for update skip locked) as found
        where resolved))
)
select destination, id, count(*) filter (where not resolved) over () as unresolved
from page order by destination desc, id desc limit 1
"""


async def mark(database: Database) -> int:
    """Return how many are still dead. Each pass reads those again."""
    after, unresolved = {"destination": "", "id": ""}, 0
    while True:
        started = time.monotonic()
        if not (last := await database.one(_MARK, after)):
            return unresolved
        unresolved += last.pop("unresolved")
        after = last
        await yielding.rest(started)
