import asyncio
import contextlib
import dataclasses
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import click
from msgspec import structs

import providers
from backbone.config import Config, Destination, expressions, load
from backbone.config.outgoing import STANDARD_WEBHOOKS
from backbone.config.settings import Console, Ingress, Kafka, Postgres
from backbone.config.units import Address, Duration, Secret
from backbone.model import ids
from backbone.model.errors import UserError
from backbone.model.names import cleaned
from backbone.runtime import logs
from hookyard.cli import context, options, progress, terminal
from hookyard.console import auth
from hookyard.operations.events.listening import NAME, ConsoleClient, Copied, Listener

_NO_PORT = Address("127.0.0.1:0")
_NO_LOCAL_SERVERS: dict[str, Any] = {"kafka": Kafka(bootstrap_servers="-"), "postgres": Postgres(url=Secret("-"))}
"""Without these, the egress guard would look for the ports of Kafka and PostgreSQL in a data folder."""
_HANDLER_TIMEOUT = Duration(240)
"""Long enough for a handler that stops at a breakpoint."""


def _web_address(_context: click.Context, _option: click.Parameter, url: str | None) -> str | None:
    if url is None:
        return None
    url = url.strip() if "://" in url else f"http://{url.strip()}"
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(url.split()) == 1:
            return url
    raise click.BadParameter("give a full URL, such as http://localhost:3000/hooks")


@click.command("listen")
@click.option("--to", required=True, metavar="URL", callback=_web_address, help="The URL of your handler.")
@click.option(
    "--console",
    metavar="URL",
    envvar="HOOKYARD_CONSOLE",
    show_envvar=True,
    callback=_web_address,
    help="The gateway's console.  [default: the configuration's]",
)
@click.option("--token", envvar="HOOKYARD_TOKEN", show_envvar=True, help="The console's token. It may be read-only.")
@click.option("--source", "sources", multiple=True, help="Only from this source. Repeat it for more.")
@click.option("--type", "types", multiple=True, help='Only of this type; "invoice.*" is a pattern. Repeat it for more.')
@click.option("--filter", metavar="EXPRESSION", help="Only events that pass this filter.")
@click.option("--destination", help="Filter, transform and sign events as this configured destination does.")
@click.option("--secret", envvar="HOOKYARD_LISTEN_SECRET", show_envvar=True, help="Sign each copy with this secret.")
@click.option("--sign-as", metavar="PROVIDER", help="Sign as this provider does.  [default: standard-webhooks]")
@click.option("--since", type=options.Moment(), help="Start with the stored events from this time, or this long ago.")
@click.option("--limit", type=click.IntRange(min=1), help="Stop after this many events.")
@options.as_json
@context.with_paths
def command(
    config_path: Path | None,
    data_dir: Path | None,
    to: str,
    console: str | None,
    token: str | None,
    destination: str | None,
    secret: str | None,
    sign_as: str | None,
    since: float | None,
    limit: int | None,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Post a copy of each new event to a handler on this machine, and print what it answers, until Ctrl-C.

    Real deliveries are not affected. With --console and --token it needs no configuration.
    """
    path = config_path or Path("hookyard.toml")
    if not console and not path.exists():
        raise UserError(f"There is no {path}. Give --console URL and --token TOKEN, or name a file with --config.")
    if console and not destination:
        config = Config(path=path, data_dir=Path(), ingress=Ingress(listen=_NO_PORT), console=Console(listen=_NO_PORT))
    else:
        config = load(path, data_dir)
    if not console:  # A token from the configuration is sent only to the console of that configuration.
        console, known = auth.address(config), auth.tokens(config)
        if not any(token == one.token for one in known.values()):
            token = max(known.values(), key=lambda one: one.bodies).token
    if not token:
        raise UserError("Give the console's token in HOOKYARD_TOKEN, or with --token.")
    settings = _signing(_selection(config, destination, chosen), secret, sign_as)
    settings = structs.replace(settings, url=Secret(to), topic=None, oauth2=None, proxy=None, timeout=_HANDLER_TIMEOUT)
    config = dataclasses.replace(config, destinations={NAME: settings}, **_NO_LOCAL_SERVERS)

    async def listen() -> None:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=60)) as session:
            api, count = ConsoleClient(session, console, token), 0
            now = await api.end_of_log()
            await api.require_bodies()
            for source in settings.sources or ():
                await api.get("/api/events", source=source, limit=1)  # The console refuses a mistyped name.
            progress.stop()
            terminal.note(f"Listening. Copies go to {settings.shown}{'' if settings.secrets else ', unsigned'}.")
            async with contextlib.aclosing(Listener(api, config, sign_as)) as listener:
                async for copied in listener.copies(now if since is None else ids.first_id_at(since)):
                    (terminal.print_json if as_json else _print)(copied)
                    if (count := count + 1) == limit:
                        return

    logs.configure()
    with contextlib.suppress(KeyboardInterrupt), progress.shown():
        asyncio.run(listen())


def _selection(config: Config, name: str | None, chosen: dict[str, Any]) -> Destination:
    if name is not None:
        config.require_destination(name)
    if chosen["filter"] is not None and (problem := expressions.problem(chosen["filter"])):
        raise UserError(f"--filter: {problem}.")
    base = Destination() if name is None else config.destinations[name]
    chosen = chosen | {key: tuple(map(cleaned, chosen[key])) for key in ("sources", "types")}
    return structs.replace(base, **{key: value for key, value in chosen.items() if value})


def _signing(settings: Destination, secret: str | None, sign_as: str | None) -> Destination:
    if not secret:
        if sign_as:
            raise UserError("--sign-as needs the secret that your handler verifies with: give --secret.")
        return settings
    if sign_as or settings.sign_as == "standard":
        try:
            provider = providers.build(sign_as or STANDARD_WEBHOOKS, [secret], providers.Options())
        except providers.SettingError as error:
            raise UserError(f"{'--sign-as' if error.key == 'provider' else '--secret'}: {error.problem}.") from None
        if provider.cannot_sign or provider.signs_in_body:
            raise UserError(f"Cannot sign as {provider.name}: {provider.cannot_sign or 'that would change the body'}.")
    return structs.replace(settings, secrets=(Secret(secret),), sign_as="provider" if sign_as else settings.sign_as)


def _print(copied: Copied) -> None:
    about = (copied.received_at, copied.source, copied.type, copied.provider_event_id or copied.id)
    result = f"{copied.status} in {copied.seconds * 1000:.0f} ms" if copied.error is None else copied.error
    response = f": {terminal.cut(copied.response.strip(), 200)}" if copied.error and copied.response.strip() else ""
    click.echo(
        "  ".join(terminal.cut(terminal.shown(part)) for part in about) + terminal.safe(f"  -> {result}{response}")
    )
