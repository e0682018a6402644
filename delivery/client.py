"""The connections to one server, made directly or through a proxy. Each of them passes the egress guard.

Requests go straight to aiohttp's connector. A ClientSession would add redirects, cookies and default headers, none of
which a delivery may have, and takes a quarter of a call's CPU even with them turned off.
"""

import asyncio
import ssl
from functools import partial
from time import monotonic
from typing import Any

import aiohttp
from yarl import URL

from backbone.model.records import Pairs
from backbone.runtime import egress
from delivery.exchange import Connector, Exchange
from delivery.proxy import Proxy
from delivery.sockets import SocketBudget

_LOOK_UP_EVERY = 30.0
_LOOK_UP_WAIT = 2.0
"""Where only the proxy can resolve outside names, a look-up may get no answer at all."""
_NO_TIMEOUT = aiohttp.ClientTimeout()


class _Request(aiohttp.ClientRequest):
    """Adds no Accept, Accept-Encoding or Content-Type of its own."""

    DEFAULT_HEADERS: Any = {}  # noqa: RUF012
    _skip_auto_headers: Any = frozenset({"Content-Type"})


class Client:
    def __init__(
        self,
        url: str,
        tls: ssl.SSLContext | None,
        proxy: Proxy | None,
        own_ports: frozenset[int],
        sockets: SocketBudget,
    ) -> None:
        self._proxy, self._own_ports = proxy, own_ports
        self._tunnels = proxy is not None and url.startswith("https:")
        self._allowed_until = 0.0
        self._connector = Connector(
            tunnels=self._tunnels,
            # Some proxies close after each answer without saying so, and every second call would have to be repeated.
            force_close=proxy is not None and not self._tunnels,
            limit=0,
            ssl=tls or True,
            socket_factory=partial(egress.guarded_socket, own_ports, new=sockets.open),
        )
        sockets.connectors.add(self._connector)
        self._loop = asyncio.get_running_loop()

    async def post(self, url: str, headers: Pairs, body: Exchange) -> aiohttp.ClientResponse:
        """Return once the answer's head has come. The caller sets the time limit, and releases the answer."""
        written = _as_written(url)
        if (proxy := self._proxy) is None:
            request = _Request("POST", written, headers=headers, data=body, loop=self._loop)
        else:
            if monotonic() >= self._allowed_until:
                await self._guard_behind_proxy(written.raw_host or "", written.port or 0)
            # Whatever is sent through a tunnel reaches the destination, so the proxy's credentials stay outside it.
            request = _Request(
                "POST",
                written,
                headers=headers if self._tunnels else [*headers, *proxy.headers],
                data=body,
                loop=self._loop,
                proxy=proxy.url,
                proxy_headers=[("User-Agent", "Hookyard"), *proxy.headers],
            )
        connection = await self._connector.connect(request, [], _NO_TIMEOUT)
        try:
            assert connection.protocol is not None
            connection.protocol.set_response_params(read_until_eof=True, auto_decompress=False)
            response = await request.send(connection)
            return await response.start(connection)
        except BaseException:
            (request.response or connection).close()
            raise

    def close_idle(self) -> None:
        self._connector.close_idle()

    async def aclose(self) -> None:
        await self._connector.close()

    async def _guard_behind_proxy(self, host: str, port: int) -> None:
        """The proxy makes that connection, so the guard can only judge the name and the addresses that it has here."""
        try:
            async with asyncio.timeout(_LOOK_UP_WAIT):
                addresses = await self._connector.look_up(host.rstrip("."), port)
        except OSError:
            addresses = []
        if why := egress.refusal_behind_proxy(host, addresses, port, self._own_ports, egress.is_this_machine):
            raise egress.Forbidden(why)
        self._allowed_until = monotonic() + _LOOK_UP_EVERY


def _as_written(url: str) -> URL:
    """yarl would normalize the path and the query, which may be signed."""
    scheme, _, authority, rest = url.split("/", 3)
    return URL.build(scheme=scheme.rstrip(":"), authority=authority, path=f"/{rest}", encoded=True)
