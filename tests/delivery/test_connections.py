"""What one call's answer may do to its connection, and so to the next call."""

import asyncio
import contextlib
import socket
import ssl
import subprocess
import time

import pytest
import trustme
import uvloop

import providers
from backbone.config import load
from delivery import exchange
from delivery.http import HttpSender
from delivery.target import Target
from tests.delivery.raw_server import OK, RawServer, says
from tests.support.gateway import toml
from tests.support.sink import Sink

FAILURE = b"HTTP/1.1 500 X\r\nContent-Length: 0\r\n\r\n"
LARGE = bytes(20 * 2**20)


@contextlib.asynccontextmanager
async def calling(tmp_path, url, **settings):
    servers = {"kafka": {"bootstrap_servers": "kafka:9092"}, "postgres": {"url": "postgresql://db/hookyard"}}
    (tmp_path / "hookyard.toml").write_text(toml(servers | {"destinations": {"d": {"url": url, **settings}}}))
    sender = HttpSender(target := Target(load(tmp_path / "hookyard.toml"), "d"))
    yield lambda body=b"{}": sender.send(providers.Request("POST", target.url, [("User-Agent", "Hookyard")], body))
    await sender.close()


@pytest.mark.parametrize(
    ("first", "kept"),
    [
        (OK, True),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + OK, True),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nX-Sum: 1\r\n\r\n", True),
        (b"HTTP/1.1 204 No Content\r\n\r\n", True),
        (OK + OK, False),
        (OK + b"HTTP/1.1 2", False),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nlonger than it said", False),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", False),
        (b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n", False),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", True),
        (b"HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\n", False),
    ],
)
def test_nothing_of_one_answer_is_taken_for_the_next(tmp_path, first, kept):
    numbers = []

    def script(connection, number):
        numbers.append(number)
        connection.sendall(first if len(numbers) == 1 else FAILURE)
        return True

    async def twice():
        async with calling(tmp_path, server.url) as send:
            return [await send(), await send()]

    with RawServer(script) as server:
        results = uvloop.run(twice())
    assert [result.error for result in results] == [None, "HTTP 500 Internal Server Error"]
    assert numbers == [1, 2 if kept else 1]


def test_the_client_adds_only_the_host_and_the_length_and_keeps_no_cookie(tmp_path):
    async def twice():
        async with calling(tmp_path, server.url) as send:
            return [await send(), await send()]

    with RawServer(says(b"HTTP/1.0 200 OK\r\nSet-Cookie: a=b\r\nContent-Length: 0\r\n\r\n")) as server:
        uvloop.run(twice())
    head = f"POST / HTTP/1.1\r\nHost: {server.url[7:]}\r\nUser-Agent: Hookyard\r\nContent-Length: 2\r\n"
    assert server.heads == [head.encode()] * 2


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("answer", [OK, b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"])
def test_a_handler_that_answers_before_it_reads_still_gets_the_whole_body(tmp_path, scheme, answer):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def call():
        received = asyncio.get_running_loop().create_future()

        async def handle(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(answer)
            size = 0
            with contextlib.suppress(OSError):
                while size < len(LARGE) and (piece := await reader.read(2**20)):
                    size += len(piece)
            received.set_result(size)
            writer.close()

        async with await asyncio.start_server(
            handle, "127.0.0.1", ssl=context if scheme == "https" else None
        ) as server:
            url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with calling(tmp_path, url, ca_file="ca.pem", timeout="60s") as send:
                return (await send(LARGE)).error, await received

    assert uvloop.run(call()) == (None, len(LARGE))


@pytest.mark.parametrize("hangs_up", [False, True])
@pytest.mark.parametrize("size", [len(LARGE), 2**20])
@pytest.mark.parametrize(("status", "words"), [(200, "did not read the whole body"), (413, "HTTP 413")])
def test_an_event_that_was_not_sent_whole_is_not_delivered(tmp_path, status, words, size, hangs_up):
    async def call():
        writers = []

        async def handle(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.transport.pause_reading()
            writers.append(writer)
            writer.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % status)
            if hangs_up:
                asyncio.get_running_loop().call_later(0.2, writer.close)

        async with await asyncio.start_server(handle, "127.0.0.1") as server:
            server.sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with calling(tmp_path, url, timeout="1500ms") as send:
                result = await send(LARGE[:size])
            writers[0].close()
            return result

    result = uvloop.run(call())
    assert result.status == status
    assert words in result.error


def send_once(tmp_path, url, **settings):
    async def call():
        async with calling(tmp_path, url, **settings) as send:
            return await send()

    return uvloop.run(call())


@pytest.mark.parametrize("line_by_line", [False, True])
@pytest.mark.parametrize("status", [200, 204, 503])
@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 2\r\nContent-Length: 2\r\n\r\nok",
        b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        b"Content-Length: 2\r\n\r\nok",
        b"Content-Length: two\r\n\r\nok",
        b"no colon here\r\nBad Name: \x00\r\nContent-Length: 2\r\n\r\nok",
        b"X-Many: 1\r\n" * 200 + b"Content-Length: 2\r\n\r\nok",
    ],
    ids=["length twice", "length and chunks", "plain", "bad length", "bad names", "many headers"],
)
def test_the_status_line_counts_whatever_follows_it(tmp_path, status, rest, line_by_line):
    answer = b"HTTP/1.1 %d X\r\nRetry-After: 7\r\n%b" % (status, rest)

    def script(connection, _):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in answer.split(b"\n", 4) if line_by_line else ():
            connection.sendall(piece if answer.endswith(piece) else piece + b"\n")
            time.sleep(0.005)

    with RawServer(script if line_by_line else says(answer)) as server:
        result = send_once(tmp_path, server.url)
    assert (result.status, result.error is None) == (status, status < 300)
    assert status < 300 or result.retry_after == 7


@pytest.mark.parametrize(("status", "max_age", "numbers"), [(200, 3600, [1, 2]), (200, 0, [1, 1]), (503, 3600, [1, 1])])
def test_a_connection_is_replaced_when_it_is_old_or_gets_a_503(tmp_path, monkeypatch, status, max_age, numbers):
    """Only a new connection looks the host name up again."""
    monkeypatch.setattr(exchange, "_MAX_CONNECTION_AGE", max_age)
    seen = []

    def script(connection, number):
        seen.append(number)
        connection.sendall(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % status)
        return True

    async def twice():
        async with calling(tmp_path, server.url) as send:
            return [(await send()).status for _ in range(2)]

    with RawServer(script) as server:
        assert (uvloop.run(twice()), seen) == ([status] * 2, numbers)


@pytest.mark.parametrize(("name", "encoded"), [("faß.test", "xn--fa-hia.test"), ("Bücher.test", "xn--bcher-kva.test")])
async def test_an_international_name_is_looked_up_and_sent_as_idna_2008(tmp_path, monkeypatch, name, encoded):
    asked = []

    def loopback(host, port, *_, **__):
        asked.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", loopback)
    with RawServer(says(OK)) as server:
        async with calling(tmp_path, server.url.replace("127.0.0.1", name)) as send:
            assert (await send()).error is None
    assert asked == [encoded]
    assert f"Host: {encoded}:{server.server_address[1]}\r\n".encode() in server.heads[0]


def test_a_ca_made_by_plain_openssl_is_trusted_under_python_3_13(tmp_path, monkeypatch):
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    for command in (
        f"req -x509 {new_key} -keyout ca.key -out ca.pem -subj /CN=ca",
        f"req {new_key} -keyout app.key -out app.csr -subj /CN=app -addext subjectAltName=IP:127.0.0.1",
        "x509 -req -in app.csr -CA ca.pem -CAkey ca.key -copy_extensions copy -out app.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    served = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    served.load_cert_chain(tmp_path / "app.pem", tmp_path / "app.key")

    def as_in_python_3_13(*arguments, default=ssl.create_default_context, **options):
        context = default(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    with Sink(served) as sink:
        assert send_once(tmp_path, sink.url("app"), ca_file="ca.pem").error is None


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("https://new.test/v2/hooks", "https://new.test/v2/hooks"),
        ("https://me:pw@new.test/in/s3cr3t/?token=query-secret#part", "https://new.test/<the same path>/?***"),
        ("https://new.test/query-secret/T0KEN0123456789abcdefgh", "https://new.test/***/***"),
        ("//new.test/\x1b[2J", "http://new.test/%1B[2J"),
    ],
)
def test_a_redirect_shows_where_it_leads_and_no_secret(tmp_path, location, shown):
    with RawServer(says(f"HTTP/1.1 308 X\r\nLocation: {location}\r\n\r\n".encode())) as server:
        response = send_once(tmp_path, f"{server.url}/in/s3cr3t?token=query-secret").response
    assert response.decode() == f"Location: {shown}\n\n".replace("***", providers.MASK)


@pytest.mark.parametrize(
    ("location", "named"),
    [
        ("https://new.test/in/s3cr3t/", "https://new.test/<the same path>/"),
        ("https://new.test/customers/jane@example.com", "the Location that the attempt's response shows"),
        ("http://[broken", "the final URL"),
    ],
)
def test_a_redirects_error_quotes_no_path_of_the_response(tmp_path, location, named):
    with RawServer(says(f"HTTP/1.1 308 X\r\nLocation: {location}\r\n\r\n".encode())) as server:
        assert send_once(tmp_path, f"{server.url}/in/s3cr3t").error.endswith(f"set url to {named}")


def test_a_retry_after_date_is_read_by_the_destinations_own_clock(tmp_path):
    dates = b"Date: Fri, 01 Jan 2100 08:00:00 GMT\r\nRetry-After: Fri, 01 Jan 2100 08:01:30 GMT\r\n"
    with RawServer(says(b"HTTP/1.1 429 X\r\n%b\r\n" % dates)) as server:
        assert send_once(tmp_path, server.url).retry_after == 90
