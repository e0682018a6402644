"""An attempt that was repeated after a crash can deliver what had already died. Its dead letter is then resolved.

The letter and the attempt are stored side by side. Each writer looks for the other's row after it has committed its
own, so at least one of them finds both.
"""

from collections.abc import Sequence

from audit.database import Session, as_json

_RESOLVE = "update dead_letters l set resolution = 'delivered', resolved_at = now() where"
# "is true" keeps the planner off the indexes of all open letters.
_OPEN_AND_NAMED = """(resolution is null) is true and delivery_id = any(array(
    select found.delivery_id from json_array_elements_text(%(ids)s::json) as id,
        lateral (select delivery_id from dead_letters where delivery_id = id limit 1) as found
))"""
_IS_DELIVERED = "(select status from deliveries d where d.id = l.delivery_id) = 'delivered'"


async def after_successes(session: Session, delivery_ids: Sequence[str]) -> None:
    if delivery_ids:
        await session.execute(f"{_RESOLVE} {_OPEN_AND_NAMED}", {"ids": as_json(delivery_ids)})


async def after_letters(session: Session, delivery_ids: Sequence[str]) -> None:
    await session.execute(f"{_RESOLVE} {_OPEN_AND_NAMED} and {_IS_DELIVERED}", {"ids": as_json(delivery_ids)})


async def after_rebuild(session: Session) -> None:
    await session.execute(f"{_RESOLVE} resolution is null and {_IS_DELIVERED}")
