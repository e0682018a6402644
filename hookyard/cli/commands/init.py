import base64
import json
import os
import secrets
from pathlib import Path

import click

from backbone.config.files import read_dotenv
from backbone.config.schema import schema
from backbone.model.errors import UserError
from hookyard.cli import context

_SCHEMA = "hookyard.schema.json"
_CONFIG = """\
# Any string may contain ${ENV_VAR} or ${file:PATH}. Variables also come from the .env next to this file.
# Changes to sources and destinations take effect as soon as you save.

[ingress]
listen = "127.0.0.1:8080"   # Providers post here, through your TLS proxy.

[console]
listen = "127.0.0.1:8081"
token = "${HOOKYARD_TOKEN}"

# Without these two tables, `hookyard up` runs its own Kafka and PostgreSQL.
# [kafka]
# bootstrap_servers = "kafka-1:9092"
# [postgres]
# url = "${DATABASE_URL}"

[sources.stripe]                 # POST /in/stripe
provider = "stripe"              # or github, hubspot, shopify, hmac and many more
secrets = ["${STRIPE_SECRET}"]   # List both while you change a secret.

[destinations.app]
url = "http://127.0.0.1:3000/hooks"
sources = ["stripe"]                   # Default: every verified source.
# types = ["invoice.*"]                # Default: every type.
secrets = ["${APP_SIGNING_SECRET}"]    # Signs each delivery (Standard Webhooks).
# retry = ["1m", "5m", "30m", "2h"]

# Alerts are events of the built-in source "hookyard".
# [destinations.on-call]
# url = "${SLACK_WEBHOOK_URL}"
# sources = ["hookyard"]
# format = "slack"
"""


@click.command("init")
@context.with_paths
def command(config_path: Path | None, data_dir: Path | None) -> None:
    """Write a first hookyard.toml, a .env with new secrets, and a schema for editors. Nothing is overwritten."""
    path = config_path or Path("hookyard.toml")
    dotenv = path.parent / ".env"
    if os.path.lexists(path):
        raise UserError(f"{path} already exists. Rename it, or choose another path with --config.")
    variables = {
        "HOOKYARD_TOKEN": ("Signs you in to the console and its API.", secrets.token_urlsafe(32)),
        "STRIPE_SECRET": ("Replace this with the endpoint's signing secret from Stripe.", _secret()),
        "APP_SIGNING_SECRET": ("Your handler verifies deliveries with this secret.", _secret()),
    }
    present = read_dotenv(dotenv)
    if present and b"\0" in dotenv.read_bytes():
        raise UserError(f"Cannot add the secrets to {dotenv}, because it is UTF-16. Save it as UTF-8 and try again.")
    lines = [f"# {why}\n{name}={value}\n" for name, (why, value) in variables.items() if name not in present]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(dotenv, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write("\n" * bool(file.tell()) + "".join(lines))
        if not os.path.lexists(schema_path := path.with_name(_SCHEMA)):
            schema_path.write_text(json.dumps(schema(), indent=2) + "\n")
        path.write_text(f"#:schema ./{_SCHEMA}\n\n{_CONFIG}")
    except OSError as error:
        raise UserError(f"Cannot write {error.filename}: {error.strerror}.") from None
    click.echo(
        f"Wrote {path} and {dotenv}.\nNext, run `hookyard up`. Then run `hookyard send stripe` in another shell."
    )


def _secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
