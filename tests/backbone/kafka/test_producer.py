"""What a producer does after a fatal error of librdkafka."""

import asyncio

import pytest

from backbone.kafka.producer import _MAX_REPLACEMENTS, Producer
from backbone.model.errors import Unavailable
from tests.support.ports import free_port


def new_producer(**options):
    return Producer({"bootstrap.servers": f"127.0.0.1:{free_port()}"}, linger=0, **options)


@pytest.mark.parametrize("options", [{"timeout": None, "replaceable": True}, {"timeout": 10}])
async def test_a_producer_whose_sends_may_fail_is_replaced_but_not_for_ever(options):
    producer = new_producer(**options)
    for _ in range(_MAX_REPLACEMENTS):
        client = producer._client
        producer._fail(RuntimeError("out of order sequence number"))
        assert producer._client is not client and not producer.broken.done()
    producer._fail(RuntimeError("not authorized"))
    assert producer.broken.result() == "not authorized"


async def test_any_other_producer_breaks_at_once():
    producer = new_producer(timeout=None)
    producer._fail(RuntimeError("out of order sequence number"))
    assert producer.broken.result() == "out of order sequence number"


async def test_any_producer_is_replaced_while_it_warms_up_but_not_afterwards():
    producer = new_producer(timeout=None)
    client, warming_up = producer._client, asyncio.create_task(producer.warm_up("heartbeats"))
    await asyncio.sleep(0)
    producer._fail(RuntimeError("out of order sequence number"))
    with pytest.raises(Unavailable, match="out of order"):
        await warming_up
    assert producer._client is not client and not producer.broken.done()
    producer._fail(RuntimeError("out of order sequence number"))
    assert producer.broken.done()
