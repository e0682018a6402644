"""Each process of `hookyard up` pays in memory for every library that it loads."""

import subprocess
import sys

import pytest

LOADED = """
import contextlib, importlib, sys
from hookyard.cli.main import main

_, command, *modules = sys.argv
sys.argv[1:] = [command, "--help"]
with contextlib.suppress(SystemExit):
    main()
for name in modules:
    importlib.import_module(name)
print(*(name for name, module in sys.modules.items() if module), file=sys.stderr)
"""


@pytest.mark.parametrize(
    ("process", "unused"),
    [
        (["up"], {"psycopg", "aiohttp", "prometheus_client", "uvloop"}),
        (["run", "delivery.stage"], {"psycopg", "jinja2"}),
        (["run", "fanout.stage", "retry_topics.stage", "audit.stage", "hookyard.monitor.stage"], {"aiohttp", "jinja2"}),
    ],
)
def test_a_process_loads_no_large_library_that_it_does_not_use(process, unused):
    ran = subprocess.run([sys.executable, "-c", LOADED, *process], capture_output=True, text=True, check=True)
    loaded = set(ran.stderr.split())
    assert "structlog" in loaded and not loaded & {*unused, "rich"}
