"""aiohttp's low-level server, with a limit on connections and a stop that refuses no request."""

import asyncio
import select
import socket
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

import structlog
from aiohttp import web

from backbone.runtime.ports import accept
from backbone.runtime.waiting import wait_for_event
from ingress import handover
from ingress.parser import MAX_HEAD, RequestParser

log = structlog.get_logger()

MAX_CONNECTIONS = 4096
_EVICTIONS_PER_SECOND = 2000
"""No connection is evicted in its first `limit / this` seconds. A full listen backlog still clears in two seconds."""
_KEEP_ALIVE = 130.0
"""Longer than proxies keep an idle connection, so that the proxy closes it first."""
_LINGER = 10.0
"""After an early answer, the rest of the request is read and dropped. A TCP reset could destroy the answer."""
_FIRST_BYTE = 5.0
"""How long a stop waits for a new connection's first request."""
_LAST_REQUEST = 1.0
"""How long a stop waits for one more request on a kept-alive connection."""


class Server(web.Server):
    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], limit: int) -> None:
        super().__init__(handler)
        self.open = OrderedDict[Connection, None]()
        """The one that has been silent longest comes first."""
        self.stopping = False
        self.full = asyncio.Event()
        """No connection can be evicted, so new ones wait in the kernel's backlog."""
        self._limit, self._next_warning_at = min(limit, MAX_CONNECTIONS), 0.0

    def __call__(self) -> "Connection":
        return Connection(self)

    async def serve(self, listener: socket.socket, stop: asyncio.Event, grace: Callable[[], float]) -> None:
        """After `stop`, leave new connections to other processes and finish started requests within `grace` seconds."""
        async with asyncio.TaskGroup() as tasks:
            accepting = tasks.create_task(self._accept(listener))
            await stop.wait()
            self.stopping = True
            handover.stop_new_connections(listener)
            await asyncio.sleep(0.05)  # For TCP handshakes that have begun.
            while _readable(listener):  # The backlog may hold more connections than we can open at once.
                await asyncio.sleep(0.01)
            accepting.cancel()
        for queued in handover.close(listener):
            await self._loop.connect_accepted_socket(self, queued)
        stopped_at = monotonic()
        while self.open and (waited := monotonic() - stopped_at) < grace():
            if waited > _LAST_REQUEST and not any(connection.busy for connection in self.open):
                break
            await asyncio.sleep(0.02)
        for connection in list(self.open):
            connection.force_close()
        await asyncio.sleep(0.01)

    def admit(self, connection: "Connection") -> None:
        self.open[connection] = None
        if not self._evict_to_limit():
            self.full.set()

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            with await accept(listener, self):
                await self.full.wait()
            while not self._evict_to_limit():
                await asyncio.sleep(0.01)
            self.full.clear()

    def _evict_to_limit(self) -> bool:
        """Close the connections that have been silent longest, and return whether that was enough."""
        while len(self.open) > self._limit:
            if (now := monotonic()) >= self._next_warning_at:
                self._next_warning_at = now + 60
                advice = "raise `ulimit -n`" if self._limit < MAX_CONNECTIONS else "raise ingress.processes"
                log.warning("too many connections; closing idle and slow ones", limit=self._limit, fix=advice)
            before = now - self._limit / _EVICTIONS_PER_SECOND
            if not (silent := next((other for other in self.open if other.waits_for_sender_since(before)), None)):
                return False
            del self.open[silent]
            silent.abort()
        return True


class Connection(web.RequestHandler):
    _parser: RequestParser

    def __init__(self, server: Server) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(server, loop=loop, keepalive_timeout=_KEEP_ALIVE, lingering_time=0)
        # One request is parsed at a time. Else a malformed one would discard the good ones that came before it.
        self._max_msg_queue_size, self._msg_queue_resume_size = 1, 0
        self._parser = RequestParser(
            self, loop, MAX_HEAD // 2, MAX_HEAD, MAX_HEAD, MAX_HEAD, auto_decompress=False, max_msg_queue_size=1
        )
        self._server, self._answers, self._idle_since = server, 0, monotonic()
        self._sender_done = asyncio.Event()

    @property
    def answering(self) -> bool:
        return self._parser.requests > self._answers

    @property
    def busy(self) -> bool:
        """A new connection counts too: a sender does not repeat a request that fails on one."""
        new = not self._answers and monotonic() - self._idle_since < _FIRST_BYTE
        return new or self.answering or (self._parser.in_head and not self._close)

    def waits_for_sender_since(self, moment: float) -> bool:
        """False if a whole request waits for our answer, or if the sender's bytes wait for us to read them."""
        owes_answer = self.answering and (self._parser.body.is_eof() or self._parser.requests > self._answers + 1)
        if self._idle_since >= moment or (owes_answer and not self.writing_paused):
            return False
        return not (self._transport.is_reading() and _readable(self._transport.get_extra_info("socket")))

    def abort(self) -> None:
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        if data and self in self._server.open:
            self._server.open.move_to_end(self)
        if data or not self._parser.is_between_requests:  # aiohttp also calls this with no data, to resume parsing.
            super().data_received(data)

    def _pause_reading_for_buffer(self) -> None:
        """With a queue of one, aiohttp would stop and restart reading for every request. Only pipelining needs that."""
        if self._parser.in_head or self._parser.requests > self._answers + 1:
            super()._pause_reading_for_buffer()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._transport: asyncio.Transport = transport
        """aiohttp forgets it on closing, though it stays open until the sender has read everything."""
        self._server.admit(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._server.open.pop(self, None)
        self.eof_received()
        super().connection_lost(exc)

    def eof_received(self) -> bool:  # type: ignore[override]
        """A sender may close its half of the connection and still wait for the answer."""
        self._sender_done.set()
        if not self._parser.body.is_eof() and not self._parser.body.exception():
            self._parser.body.set_exception(ConnectionResetError())
        return self.answering

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        unread = not request.content.is_eof()
        if unread or ((self._server.stopping or self._server.full.is_set()) and not self._messages):
            resp.force_close()
        resp.headers["Server"] = "hookyard"
        result = await super().finish_response(request, resp, start_time)
        self._answers, self._idle_since = self._answers + 1, monotonic()
        if unread or self._sender_done.is_set():
            self.close()  # From here on, aiohttp drops what it receives.
        if unread and not self._transport.is_closing():
            self._transport.write_eof()
            self._transport.resume_reading()
            await wait_for_event(self._sender_done, _LINGER)
        return result


def _readable(sock: socket.socket) -> bool:
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return bool(poll.poll(0))
