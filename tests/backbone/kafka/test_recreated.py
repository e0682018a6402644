import asyncio
import secrets

from confluent_kafka.admin import AdminClient

from backbone.kafka import recreated
from backbone.kafka.admin import Admin, Layout
from backbone.kafka.settings import for_admin


async def test_a_recreated_topic_is_found_beside_one_that_is_missing(servers):
    admin, other_admin, first_ids = Admin(servers.kafka), AdminClient(for_admin(servers.kafka)), {}
    topic, missing = (f"t{secrets.token_hex(4)}.{name}" for name in ("remade", "missing"))
    async with asyncio.timeout(120):
        await admin.create({topic: (Layout(1, 1), {})})
        while not first_ids:
            assert not await recreated.find(admin, [missing, topic], first_ids)
        await asyncio.wrap_future(other_admin.delete_topics([topic])[topic])
        assert not await recreated.find(admin, [missing, topic], first_ids)
        await admin.create({topic: (Layout(1, 1), {})})
        while not (found := await recreated.find(admin, [missing, topic], first_ids)):
            await asyncio.sleep(0.05)
    assert found == list(first_ids) == [topic]
