"""docker-compose.yml and the Dockerfile, as far as they can be tried with no Docker engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
import yaml
from dotenv import dotenv_values
from standardwebhooks import Webhook

from backbone.config import Config, Destination, checks
from backbone.config.units import Duration
from backbone.spool.database import read_state
from hookyard.local.jars import find_java, kafka_jars
from hookyard.local.kafka import TUNING
from hookyard.local.postgres import installed_versions
from hookyard.local.supervisor import INGRESS_HEAD_START
from tests.docs import pages
from tests.docs.pages import ROOT
from tests.support.gateway import request
from tests.support.ports import free_port
from tests.support.waiting import until

PACKAGES = tomllib.loads(pages.text("pyproject.toml"))["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
EXAMPLE = dotenv_values(ROOT / ".env.example")
FILLED = EXAMPLE | {
    "HOOKYARD_TOKEN": "0123456789abcdef0123456789abcdef",
    "BROKER_PASSWORD": "b0123456789abcdef",
    "POSTGRES_PASSWORD": "any/thing@at:all?",
    "STRIPE_SECRET": "whsec_stripe",
    "APP_URL": "http://127.0.0.1:3000/hooks",
    "APP_SIGNING_SECRET": "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3",
}


def services(variables=FILLED, here=lambda text: text):
    filled = re.sub(
        r"\$\{(\w+):[-?]([^}]*)\}", lambda m: variables.get(m[1]) or m[2], here(pages.text("docker-compose.yml"))
    )
    return yaml.safe_load(filled)["services"]


def docker_compose(folder, variables):
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    shutil.copy(ROOT / "docker-compose.yml", folder)
    for program in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(program[0]):
            version = subprocess.run([*program, "version"], capture_output=True, text=True).stdout
            if version.startswith("Docker Compose"):  # The old one in Python calls itself docker-compose.
                argv, environment = [*program, "config", "--format", "json"], {"PATH": os.environ["PATH"]}
                return subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True)
    pytest.skip("Docker Compose 2 is not installed")


def test_docker_compose_reads_the_file_as_these_tests_do(tmp_path):
    read = docker_compose(tmp_path, FILLED | {"ADDED_LATER": "yes"})
    assert (read.returncode, read.stderr) == (0, "")
    theirs = json.loads(read.stdout)["services"]
    for name, ours in services().items():
        assert ours["environment"].items() <= theirs[name]["environment"].items()
        assert ours["healthcheck"]["test"] == theirs[name]["healthcheck"]["test"]
    assert shlex.split(services()["postgres"]["command"]) == theirs["postgres"]["command"]
    assert theirs["hookyard"]["links"] == ["kafka", "postgres"]
    assert theirs["hookyard"]["environment"]["ADDED_LATER"] == "yes"


@pytest.mark.parametrize("name", ["HOOKYARD_TOKEN", "BROKER_PASSWORD", "POSTGRES_PASSWORD"])
def test_no_password_has_a_default(tmp_path, name):
    read = docker_compose(tmp_path, FILLED | {name: EXAMPLE[name]})
    assert read.returncode != 0 and name in read.stderr


def test_only_hookyard_publishes_ports_and_the_data_is_on_volumes():
    hookyard, kafka, postgres = services().values()
    assert [port.startswith("127.0.0.1:") for port in hookyard["ports"]] == [True, True]
    assert "ports" not in kafka | postgres
    assert kafka["volumes"] == [f"kafka:{kafka['environment']['KAFKA_LOG_DIRS']}"]
    assert postgres["volumes"] == ["postgres:/var/lib/postgresql/data"] and postgres["image"] == "postgres:17"
    [data_dir] = re.findall(r"^ENV HOOKYARD_DATA_DIR=(.*)", pages.text("Dockerfile"), re.MULTILINE)
    assert f"hookyard:{data_dir}" in hookyard["volumes"]


def test_the_broker_is_the_one_that_the_other_tests_run_on():
    kafka = services()["kafka"]
    assert {key: kafka["environment"].get("KAFKA_" + key.upper().replace(".", "_")) for key in TUNING} == TUNING
    assert f"kafka_2.13-{kafka['image'].partition(':')[2]}.jar" in pages.text("hookyard/local/kafka-jars.sha256")


def test_a_stop_may_take_as_long_as_the_slowest_destination():
    slowest = {"slow": Destination(timeout=Duration(checks._MAX_TIMEOUT))}
    usual = Config(path=ROOT, data_dir=ROOT).stop_grace  # Ingress stops first.
    longest = usual + Config(path=ROOT, data_dir=ROOT, destinations=slowest).stop_grace
    assert Duration.parse(services()["hookyard"]["stop_grace_period"]) > longest
    assert (
        int(re.search(r"TimeoutStopSec=(\d+)", pages.text("deploy/systemd/hookyard-.service.d/common.conf"))[1])
        > longest
    )


def test_with_the_default_timeout_deliveries_end_within_coolifys_30_seconds():
    assert INGRESS_HEAD_START + Destination().timeout + 5 < 30


def test_env_example_explains_exactly_the_variables_that_are_read():
    code = "".join(path.read_text() for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    constants = dict(re.findall(r'^(\w+) = "([A-Z_]+)"$', code, re.MULTILINE))
    found = re.findall(r'(?:environ(?:\.get\(|\.setdefault\(|\[)|getenv\(|\benvvar=)\s*(?:"(\w+)"|(\w+))', code)
    read = {literal or constants[constant] for literal, constant in found}
    for file in ("docker-compose.yml", "deploy/config/hookyard.toml"):
        read |= set(re.findall(r"\$\{(\w+)", re.sub(r"(?m)^#.*", "", pages.text(file))))

    example = pages.text(".env.example")
    assert set(re.findall(r"^(?:# )?([A-Z_]+)=", example, re.MULTILINE)) == read
    assert not re.search(r"\n\n(# )?[A-Z_]+=", example), "a variable has no comment above it"


def start_kafka(service, folder):
    """As the image does: its own program turns the variables into server.properties, and formats the storage."""
    environment = service["environment"] | {"KAFKA_LOG_DIRS": str(folder / "data")}
    for name in ("defaults", "mounted", "final"):
        (folder / name).mkdir(parents=True)
    for name in ("log4j2.yaml", "tools-log4j2.yaml"):
        (folder / "defaults" / name).write_text("Configuration:\n  Loggers:\n    Root:\n      level: INFO\n")
    (folder / "final" / "server.properties").touch()
    options = ("HEAP", "JVM_PERFORMANCE", "GC_LOG", "LOG4J")  # With one of them unset, the image has its own.
    flags = [flag for name in options for flag in environment[f"KAFKA_{name}_OPTS"].split()]
    java = [find_java(), *flags, "-cp", f"{kafka_jars()}/*"]
    setup = ["kafka.docker.KafkaDockerWrapper", "setup", "-D", "defaults", "-M", "mounted", "-F", "final"]
    subprocess.run([*java, *setup], cwd=folder, env=environment, check=True)
    assert "opts=" not in (folder / "final" / "server.properties").read_text()
    return subprocess.Popen([*java, "kafka.Kafka", "final/server.properties"], cwd=folder)


def start_postgres(service, port, stack):
    programs, environment = max(installed_versions().items())[1], service["environment"]
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (folder / "password").write_text(environment["POSTGRES_PASSWORD"])
    how = {"cwd": folder, "env": {"PATH": str(programs), "PGDATA": "data"}}
    if os.getuid() == 0:
        shutil.chown(folder, "nobody")
        how["user"] = "nobody"
    user, more = environment["POSTGRES_USER"], shlex.split(environment["POSTGRES_INITDB_ARGS"])
    subprocess.run(
        ["initdb", "-U", user, "--pwfile=password", "-A", "scram-sha-256", "--no-sync", *more], check=True, **how
    )
    subprocess.run(["postgres", "--single", "postgres"], input=f"create database {user}".encode(), check=True, **how)
    return subprocess.Popen([*shlex.split(service["command"]), "-h", "127.0.0.1", "-p", str(port), "-k", ""], **how)


def test_the_same_commands_and_settings_carry_an_event_outside_containers(tmp_path, sink):
    ports = {port: free_port() for port in ("8080", "8081", "9092", "9093", "5432")}

    def here(text):
        text = re.sub(r"(kafka|postgres|0\.0\.0\.0|(?<=//))(?=:(9092|5432|808))", "127.0.0.1", text)
        return re.sub("|".join(ports), lambda port: str(ports[port[0]]), text)

    variables = FILLED | {"APP_URL": sink.url("app")}
    stack_of = services(variables, here)
    config = tmp_path / "hookyard.toml"
    config.write_text(here(pages.text("deploy/config/hookyard.toml")) + '[alerts]\ndisk_reserve = "900000GiB"\n')
    path = [Path(sys.executable).parent, max(installed_versions().items())[1], os.defpath]
    environment = variables | stack_of["hookyard"]["environment"] | {"PATH": os.pathsep.join(map(str, path))}
    environment |= {"HOOKYARD_CONFIG": str(config), "HOOKYARD_DATA_DIR": str(tmp_path / "volume")}
    environment["PYTHONPATH"] = str(ROOT)
    entrypoint, command = map(
        json.loads, re.findall(r"^(?:ENTRYPOINT|CMD) (.*)", pages.text("Dockerfile"), re.MULTILINE)
    )

    def healthy(name):
        return (
            subprocess.run(stack_of[name]["healthcheck"]["test"][1:], env=environment, capture_output=True).returncode
            == 0
        )

    def stopped_at_the_end(process):
        stack.enter_context(process)
        stack.callback(process.terminate)
        return process

    assert not any(map(healthy, stack_of))
    with ExitStack() as stack:
        kafka = stopped_at_the_end(start_kafka(stack_of["kafka"], tmp_path / "kafka"))
        stopped_at_the_end(start_postgres(stack_of["postgres"], ports["5432"], stack))
        up = stopped_at_the_end(subprocess.Popen([*entrypoint, *command], env=environment, stdout=subprocess.PIPE))
        assert b"ready" in up.stdout.readline()
        assert all(map(healthy, stack_of))

        send = pages.commands(pages.block("docs/deploy.md", "sh", "up -d --build"), "docker")[1]
        subprocess.run(send[send.index("exec") + 2 :], env=environment, check=True)
        [call] = sink.wait("app")
        Webhook(variables["APP_SIGNING_SECRET"]).verify(call.body, dict(call.headers))

        url = here("postgresql://hookyard@postgres:5432/hookyard")
        with psycopg.connect(url, password=variables["POSTGRES_PASSWORD"], autocommit=True) as database:
            alerts = "select from hookyard.events where type = 'disk.low'"
            until(lambda: database.execute(alerts).rowcount, "the monitor to see the volume's disk", every=0.2)

        kafka.kill()
        kafka.wait()
        subprocess.run(send[send.index("exec") + 2 :], env=environment, check=True)
        assert read_state(tmp_path / "volume" / "spool-hookyard").events == 1
        assert request(ports["8080"], "GET", "/readyz").status == 200
        assert healthy("hookyard")
