"""When a producer sends a batch, and what it does after a fatal error of librdkafka."""

import asyncio

import pytest

from backbone.kafka.producer import _FLUSH_TIMEOUT, _MAX_REPLACEMENTS, Producer
from backbone.model.errors import Unavailable
from tests.support.ports import free_port


def new_producer(linger=0, **options):
    return Producer({"bootstrap.servers": f"127.0.0.1:{free_port()}"}, linger=linger, **options)


async def test_a_producer_lingers_only_after_a_batch_that_is_large_enough():
    producer = new_producer(linger=3600, linger_after=3, timeout=None)
    for size in (1, 2, 3):
        for _ in range(size):
            producer.send("events", None, b"", [])
        async with asyncio.timeout(30):
            while producer._batch:
                await asyncio.sleep(0.01)
    producer.send("events", None, b"", [])
    await asyncio.sleep(3 * _FLUSH_TIMEOUT)
    assert len(producer._batch) == 1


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
