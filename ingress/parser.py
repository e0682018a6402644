"""aiohttp's request parser, adjusted for webhook senders."""

import re
from typing import Any

from aiohttp import HttpVersion11, StreamReader
from aiohttp.http_exceptions import BadHttpMessage, HttpProcessingError, LineTooLong
from aiohttp.http_parser import HeadersParser, HttpRequestParser, HttpRequestParserPy, RawRequestMessage
from aiohttp.streams import EMPTY_PAYLOAD
from aiohttp.web_protocol import ERROR

from ingress.refusals import Refusal

MAX_HEAD = 64 * 1024
MAX_HEADERS = 256
_TLS_HANDSHAKE = b"\x16\x03"
_USUAL_REQUEST_LINE = re.compile(rb"POST /\S* HTTP/1\.1\r\n")

_Messages = list[tuple[RawRequestMessage, StreamReader]]


class RequestParser(HttpRequestParserPy):
    """The parser in Python, because the one in C refuses a repeated header and cannot be told otherwise.

    The one in C is much faster, so it gets the first try at a request that has arrived whole.
    A request that cannot be parsed still reaches the handler, which gets a Refusal when it reads the body.
    """

    body: StreamReader = EMPTY_PAYLOAD
    """Of the latest request."""
    requests = 0
    _request_line = b""
    _bytes_without_progress = 0

    @property
    def in_head(self) -> bool:
        return bool(self._lines or self._tail)

    @property
    def is_between_requests(self) -> bool:
        return self._payload_parser is None and not self.in_head

    def parse_message(self, lines: list[bytes]) -> RawRequestMessage:
        self._request_line = lines[0]
        if len(lines) - 2 > MAX_HEADERS or sum(map(len, lines)) > MAX_HEAD:
            raise LineTooLong("the head")
        try:
            message = super().parse_message(lines)
        except BadHttpMessage:
            # Real senders repeat Content-Type or omit Host. A repeated Content-Length still fails once it is joined.
            joined = {b"host": b"Host:"}
            for line in lines[1:-1]:
                name, _, value = line.partition(b":")
                joined[name.lower()] = b"%b,%b" % (joined[name.lower()], value) if name.lower() in joined else line
            message = super().parse_message([lines[0], *joined.values(), b""])
            message = message._replace(raw_headers=HeadersParser(lax=True).parse_headers(lines[1:])[1])
        return _plain(message)

    def feed_data(self, data: bytes, *_: Any, **__: Any) -> tuple[_Messages, bool, bytes]:
        if self.body.exception() and not self.body.is_eof():
            return [], False, b""
        received, size, in_body = self.body.total_bytes, len(data), not self.body.is_eof()
        if not in_body and not self._lines:  # Some senders add a line feed after the body.
            self._tail, data = b"", (self._tail + data).lstrip(b"\r\n")
        self._msg_in_flight += in_body  # With its queue full, aiohttp stops at the body's end and keeps the rest.
        try:
            if not self.requests and data.startswith(_TLS_HANDSHAKE):
                raise BadHttpMessage("it is HTTPS, and this port has no TLS")
            messages = self._parse_whole(data) or super().feed_data(data)[0]
            progress = messages or self.body.total_bytes > received
            self._bytes_without_progress = 0 if progress else self._bytes_without_progress + size
            if self._bytes_without_progress > 2 * MAX_HEAD:
                raise LineTooLong("endless headers or trailers")
        except (HttpProcessingError, ValueError) as error:
            messages = self._fail(error)
        finally:
            self._msg_in_flight -= in_body
        if in_body and self.body.is_eof() and self._tail and not messages:
            return self.feed_data(b"")
        if messages:
            self.body, self._request_line = messages[-1][1], b""
            self.requests += len(messages)
        return messages, False, b""

    def _parse_whole(self, data: bytes) -> _Messages:
        """Empty, and nothing has changed, unless the data is exactly one ordinary request."""
        if self._msg_in_flight or self.in_head or len(data) > MAX_HEAD or not _USUAL_REQUEST_LINE.match(data):
            return []
        parser = HttpRequestParser(self.protocol, self.loop, MAX_HEAD, auto_decompress=False)
        head, blank_line, rest = data.partition(b"\r\n\r\n")
        try:
            ((message, body),) = parser.feed_data(head + blank_line)[0]
        except (HttpProcessingError, ValueError):
            return []
        if message.headers.get("Content-Length") != str(len(rest)):
            return []
        parser.feed_data(rest)
        self._msg_in_flight += 1
        return [(_plain(message), body)]

    def _fail(self, error: Exception) -> _Messages:
        if isinstance(error, LineTooLong):
            limits = f"{MAX_HEAD // 1024} KiB or {MAX_HEADERS} headers"
            refusal = Refusal(431, "headers_too_large", f"The URL and headers are over the limit of {limits}.")
        else:
            # The other errors' texts quote the request, which may hold a secret.
            cause = error.message if type(error) is BadHttpMessage else type(error).__name__
            refusal = Refusal(400, "malformed", f"The request is not valid HTTP: {cause}")
        if not self.body.is_eof():
            self.body.set_exception(refusal)
            return []
        assert self.protocol
        body = StreamReader(self.protocol, MAX_HEAD)
        body.set_exception(refusal)
        target = (self._lines[0] if self._lines else self._request_line).partition(b" ")[2].partition(b" ")[0]
        return [(ERROR._replace(path=target.decode(errors="surrogateescape"), version=HttpVersion11), body)]


def _plain(message: RawRequestMessage) -> RawRequestMessage:
    """Offers to switch protocols are ignored. Only the raw target is used, and the parsed URL can raise later."""
    return message._replace(upgrade=False, url=ERROR.url)
