"""Notices a topic that was deleted and created again, as happens when Kafka comes back empty.

A consumer keeps the old topic's leader epoch and offsets. It may then never fetch again, and report no error. A
producer keeps its id, which a new Kafka gives to another producer too.
"""

from collections.abc import Iterable

from backbone.kafka.admin import Admin
from backbone.model.errors import UserError

EVERY = 5.0


async def find(admin: Admin, topics: Iterable[str], first_ids: dict[str, str]) -> list[str]:
    """The topics that have another id than when they were first seen. It adds new ones to `first_ids`."""
    try:
        ids = await admin.topic_ids(topics, missing_ok=True)
    except UserError:
        return []
    return sorted(topic for topic, now in ids.items() if first_ids.setdefault(topic, now) != now)
