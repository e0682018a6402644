import asyncio
import sys
import time
from typing import BinaryIO

import click

import providers
from backbone.config import Config
from backbone.model.records import RequestHead
from hookyard.cli import context, options, progress, terminal
from hookyard.operations.events import history
from ingress import sub_paths
from ingress.verifier import Verifier


@click.command("verify")
@click.argument("source")
@click.argument("given", metavar="[FILE]", type=click.File("rb"), required=False)
@click.option("--file", type=click.File("rb"), help="The same as FILE: the exact body.  [default: standard input]")
@click.option("--header", "-H", "headers", multiple=True, metavar="'NAME: VALUE'", help="One of the request's headers.")
@click.option("--url", help="The URL that the request was sent to.  [default: the source's]")
@click.option("--at", type=options.Moment(), help="When it arrived.  [default: now]")
@options.as_json
@context.with_config
def command(
    config: Config,
    source: str,
    given: BinaryIO | None,
    file: BinaryIO | None,
    headers: tuple[str, ...],
    url: str | None,
    at: float | None,
    as_json: bool,
) -> None:
    """Check a request's signature with a source's secrets, and say why it fails. Nothing is sent or stored.

    For a request that Hookyard has stored, `hookyard events show` does the same.
    """
    config.require_source(source)
    if not all(":" in header for header in headers):
        raise click.UsageError("Write each header as 'Name: value'.")
    if not (file or given) and sys.stdin.isatty():
        raise click.UsageError("Give the body as a file, or on standard input.")
    pairs = [(name.strip(), value.strip()) for name, _, value in (header.partition(":") for header in headers)]
    _, sub_path = sub_paths.locate((url or "").partition("?")[0], [source]) or (source, "")
    request = RequestHead("POST", url or config.source_url(source), "", pairs, sub_path)
    body, now = (file or given or sys.stdin.buffer).read(), at or time.time()

    verifier = Verifier(config, source)
    intake = verifier.intake
    with progress.shown():  # The provider's key may have to be fetched.
        verdict = asyncio.run(verifier.verify(request, body, now))
        passed = isinstance(verdict, providers.Accepted | providers.Handshake)
        diagnosis = [] if passed else asyncio.run(history.diagnose(config, source, request, body, now))
    verified = passed and (verdict.verified if isinstance(verdict, providers.Handshake) else intake.provider.verifies)
    secret = verdict.secret + 1 if isinstance(verdict, providers.Accepted) and verdict.secret is not None else None
    reason = verdict.reason if isinstance(verdict, providers.Rejected) else None
    if as_json:
        found = {"accepted": passed, "verified": verified, "secret": secret, "reason": reason, "diagnosis": diagnosis}
        terminal.print_json(found)
    elif passed:
        accepted = "It would be accepted." if verified else "It would be accepted without verification."
        click.echo(f"Verified with secret number {secret}." if secret else accepted)
    else:
        terminal.print_text(f"Rejected: {reason or 'over a limit'}", "\n".join(diagnosis))
    sys.exit(0 if passed else 1)
