import asyncio
import io
import secrets
import sys
import time
from typing import BinaryIO

import aiohttp
import click
from yarl import URL

import providers
from backbone.config import Config
from backbone.model.errors import UserError
from hookyard.cli import context, options, progress, terminal


@click.command("send")
@click.argument("source")
@click.argument("given", metavar="[FILE]", type=click.File("rb"), required=False)
@click.option("--file", type=click.File("rb"), help="The same as FILE. Use - for standard input.")
@click.option("--id", "event_id", help="The event's id is made from this. Use it twice to send a duplicate.")
@click.option("--type", "event_type", help="The event's type. With FILE, only for a provider that has a type header.")
@options.as_json
@context.with_config
def command(
    config: Config,
    source: str,
    given: BinaryIO | None,
    file: BinaryIO | None,
    event_id: str | None,
    event_type: str | None,
    as_json: bool,
) -> None:
    """Send a signed test event to the running gateway.

    The body is FILE, or a sample. It is signed as the source's provider would sign it.
    """
    config.require_source(source)
    provider, url, unique = config.providers[source], config.source_url(source), event_id or secrets.token_hex(12)
    if provider.cannot_sign:
        raise UserError(f"Cannot sign as {provider.name}: {provider.cannot_sign}.")
    body = file or given
    request = provider.wrap(url, body.read(), unique, event_type) if body else provider.sample(url, unique, event_type)
    with progress.shown():
        status, answer = asyncio.run(_post(config, source, provider.sign(request, time.time(), unique)))
    if as_json:
        terminal.print_json({"status": status, "answer": answer})
    else:
        click.echo(f"{status} {terminal.safe(answer)}")
    sys.exit(0 if status < 300 else 1)


async def _post(config: Config, source: str, request: providers.Request) -> tuple[int, str]:
    """Post directly to ingress, although the request is signed for the public URL."""
    query = request.url.partition("?")[2]
    url = URL(f"{config.ingress.listen.url}/in/{source}{request.sub_path}{'?' if query else ''}{query}", encoded=True)
    headers = [(name, value.encode("latin-1").decode(errors="replace")) for name, value in request.headers]
    try:
        async with aiohttp.request("POST", url, data=io.BytesIO(request.body), headers=headers) as response:
            return response.status, await response.text(errors="replace")
    except (aiohttp.ClientError, TimeoutError):
        raise UserError(f"Ingress is unreachable at {config.ingress.listen.url}. Is `hookyard up` running?") from None
