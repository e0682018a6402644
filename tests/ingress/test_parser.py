"""The request parser alone, with the same bytes cut into packets in every way."""

import asyncio
import random

import pytest
from aiohttp.base_protocol import BaseProtocol

from ingress.parser import MAX_HEAD, RequestParser

SIZED = b"POST /a HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\n\r\nbody"
CHUNKED = b"POST /a HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n"
HEADERS = [
    *[b"Content-Type: application/json", b"content-type:text/plain", b"Host: y", b"Content-Length: 4", b"X-A: 1"],
    *[b"X-Empty:", b"X-Spaces: \t a  b \t", b"X-Text: caf\xc3\xa9 \xff", b"X-Control: a\x01b", b"X-Null: a\0b"],
    *[b" folded", b"X-B : 1", b"no colon", b": no name", b"X-Lone: a\nX-C: b", b"X-Return: a\rb", b"X-\xe9: 1"],
    *[b"Connection: close", b"Connection: keep-alive, Upgrade", b"Upgrade: websocket", b"Upgrade: h2c"],
    *[b"Transfer-Encoding: chunked", b"Transfer-Encoding: identity", b"Transfer-Encoding:", b"Content-Encoding: gzip"],
    *[b"Expect: 100-continue", b"X-Long: " + b"a" * 9000, b"\r\n".join([b"X-Many: 1"] * 130)],
]
TARGETS = [b"/a", b"/a?b=%zz#c", b"//a:b", b"/caf\xc3\xa9\xff", b"/a\x7f", b"/a b", b"http://x/a"]


def requests(*packets):
    loop, found = asyncio.get_running_loop(), []
    limits = MAX_HEAD // 2, MAX_HEAD, MAX_HEAD, MAX_HEAD
    parser = RequestParser(BaseProtocol(loop), loop, *limits, auto_decompress=False, max_msg_queue_size=1)
    for packet in packets:
        while messages := parser.feed_data(packet)[0]:
            found, packet = found + messages, b""
            parser.message_consumed()
    return found


def bodies(*packets):
    return [body.read_nowait() for _, body in requests(*packets)]


def as_handled(message, body):
    if refusal := body.exception():
        return refusal.status
    return message.path, message.raw_headers, message.should_close, message.upgrade, body.is_eof(), body.read_nowait()


@pytest.mark.parametrize("first", [SIZED, CHUNKED], ids=["sized", "chunked"])
@pytest.mark.parametrize("end", [b"", b"\n", b"\r\n", b"\n\n"])
async def test_it_does_not_matter_where_packets_end(first, end):
    sent = first + end + SIZED + end
    for one in range(1, len(sent)):
        for two in range(one, len(sent), 11):
            assert bodies(sent[:one], sent[one:two], sent[two:]) == [b"body", b"body"], (one, two)


async def test_a_request_that_arrives_whole_is_read_as_one_that_arrives_in_pieces():
    """The first may be parsed in C, and the second never is."""
    pick = random.Random(1)
    for _ in range(1000):
        headers = [b"Host: x", b"Content-Length: 4", *pick.choices(HEADERS, k=pick.randrange(4))]
        pick.shuffle(headers)
        sent = b"\r\n".join([b"POST %b HTTP/1.1" % pick.choice(TARGETS), *headers, b"", b"body"])
        whole, in_pieces = requests(sent), requests(sent[:1], sent[1:])
        assert [as_handled(*it) for it in whole] == [as_handled(*it) for it in in_pieces], sent


async def test_an_ordinary_request_that_arrives_whole_is_not_parsed_in_python(monkeypatch):
    monkeypatch.setattr(RequestParser, "parse_message", None)
    assert bodies(SIZED, SIZED) == [b"body", b"body"]


async def test_a_body_that_looks_like_a_request_stays_a_body():
    assert bodies(b"POST /a HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(SIZED), SIZED) == [SIZED]
