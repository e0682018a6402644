"""What a source's provider has pushed so far."""

from audit.database import Row, Session
from audit.database.fragments import by_name, in_name_order, is_fetched

_LATEST = f"""
select envelope, body from (
    select id from events e
    where {by_name("source", "%(source)s", "id")} and source = %(source)s
        and outcome in ('routed', 'unrouted', 'duplicate') and size < 1000000 and not {is_fetched("e.id")}
    order by {in_name_order("source", "id", "desc")} limit 20
) as latest join bodies on event_id = id
order by id desc
"""


async def latest(session: Session, source: str) -> list[Row]:
    """The envelopes and bodies of the last few verified webhooks, newest first."""
    return await session.rows(_LATEST, {"source": source})


async def types(session: Session, source: str) -> list[str]:
    sql = "select distinct type from types where source = %(source)s and type <> ''"
    return [row["type"] for row in await session.rows(sql, {"source": source})]
