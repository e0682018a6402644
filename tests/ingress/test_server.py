"""Ingress with too many connections, under a hard limit of 1,024 open files, and while it stops."""

import asyncio
import contextlib
import resource
import socket

import pytest
from aiohttp import web

from backbone.config.units import Address
from backbone.runtime.ports import listen
from ingress.server import Server
from tests.support.ports import free_port

HEAD = b"POST /in/pay HTTP/1.1\r\nHost: example.com\r\nContent-Length: 2\r\n\r\n"


@pytest.fixture(scope="module")
def gateway(module_gateway, module_sink):
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    gateway = module_gateway(
        sources={"pay": {"provider": "stripe", "secrets": ["one"]}},
        destinations={"app": {"url": module_sink.url("app")}},
    )
    argv = gateway.argv
    gateway.argv = lambda *arguments: ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *argv(*arguments)]
    gateway.start()
    return gateway


@pytest.mark.parametrize("sent", [b"", HEAD[:30], HEAD + b"{"], ids=["idle", "slow head", "slow body"])
def test_3000_stalled_connections_shut_out_neither_senders_nor_reloads_nor_delivery(gateway, module_sink, sent):
    name = f"added-{len(sent)}"
    with contextlib.ExitStack() as stack:
        for _ in range(3000):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port), timeout=30))
            stalled.sendall(sent)
        assert gateway.send("pay").status == 202
        gateway.reconfigure(destinations={name: {"url": module_sink.url(name)}})
        assert gateway.outcome(gateway.send("pay")) == "routed"
        module_sink.wait(name)
    assert "raise `ulimit -n`" in gateway.logs
    assert "Too many open files" not in gateway.logs
    assert "Traceback" not in gateway.logs


async def test_while_every_connection_waits_for_its_answer_new_ones_wait_their_turn():
    release, stop = asyncio.Event(), asyncio.Event()

    async def handle(_):
        await release.wait()
        return web.Response(status=202)

    listener = listen(address := Address(f"127.0.0.1:{free_port()}"), "listen")
    with contextlib.ExitStack() as stack:
        senders = [stack.enter_context(socket.create_connection((address.host, address.port), 30)) for _ in range(300)]
        for sender in senders:
            sender.sendall(HEAD + b"{}")
        server = Server(handle, limit=100)
        serving = asyncio.create_task(server.serve(listener, stop, lambda: 30))
        await asyncio.wait_for(server.full.wait(), 30)
        release.set()
        answers = await asyncio.to_thread(lambda: {sender.recv(12) for sender in senders})
    stop.set()
    await serving
    assert answers == {b"HTTP/1.1 202"}


async def test_a_last_request_that_is_sent_while_the_one_before_is_handled_is_answered():
    started, stop = asyncio.Event(), asyncio.Event()

    async def handle(_):
        started.set()
        await asyncio.sleep(0.05)  # Time for the server to read the next request and the end of the stream.
        return web.Response(status=202)

    listener = listen(address := Address(f"127.0.0.1:{free_port()}"), "listen")
    serving = asyncio.create_task(Server(handle, limit=100).serve(listener, stop, lambda: 30))
    reader, writer = await asyncio.open_connection(address.host, address.port)
    writer.write(HEAD + b"{}")
    await asyncio.wait_for(started.wait(), 30)
    writer.write(HEAD + b"{}")
    writer.write_eof()
    answers = await asyncio.wait_for(reader.read(), 30)
    writer.close()
    stop.set()
    await serving
    assert answers.count(b"HTTP/1.1 202") == 2


@pytest.mark.parametrize("sent", [30, len(HEAD) + 1], ids=["in its head", "in its body"])
async def test_a_stop_waits_for_a_request_that_has_begun(sent):
    async def handle(request):
        return web.Response(status=202, body=await request.read())

    listener, stop = listen(address := Address(f"127.0.0.1:{free_port()}"), "listen"), asyncio.Event()
    serving = asyncio.create_task(Server(handle, limit=100).serve(listener, stop, lambda: 60))
    reader, writer = await asyncio.open_connection(address.host, address.port)
    writer.write(HEAD + b"{}" + (HEAD + b"{}")[:sent])
    await reader.readuntil(b"{}")
    stop.set()
    assert not (await asyncio.wait([serving], timeout=1.3))[0]  # An idle connection gets one second.
    writer.write((HEAD + b"{}")[sent:])
    answer = await reader.read()
    writer.close()
    await serving
    assert (answer[:12], b"Connection: close" in answer) == (b"HTTP/1.1 202", True)
