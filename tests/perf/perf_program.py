"""Runs dtf-perf for the tests."""

import contextlib
import json
import os
import select
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DTF_PERF = str(Path(os.environ.get("DTF_BUILD", ROOT / "build")) / "bin" / "dtf-perf")
RUN_SECONDS = 120


def run(*arguments, lines=""):
    return subprocess.run(
        [DTF_PERF, *arguments], input=lines, capture_output=True, text=True, timeout=RUN_SECONDS
    )


@contextlib.contextmanager
def server(*arguments):
    """Yields the process and the port that it listens on."""
    with subprocess.Popen([DTF_PERF, "-p", "0", *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert select.select([process.stderr], [], [], RUN_SECONDS)[0], "the server printed nothing"
            line = process.stderr.readline()
            assert line.startswith("ready"), line
            yield process, line.strip().rpartition(":")[2]
        finally:
            process.kill()


def measure(server_arguments, client_arguments, lines=""):
    """Returns the client's output, after both ends have ended well."""
    with server(*server_arguments) as (process, port):
        client = run("-p", port, *client_arguments, lines=lines)
        assert client.returncode == 0, client.stderr
        assert process.wait(RUN_SECONDS) == 0, process.stderr.read()
    return client.stdout


def reports(output):
    return [json.loads(line) for line in output.splitlines()]
