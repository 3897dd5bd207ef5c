"""Runs dtf for the tests, and ends what it started."""

import itertools
import json
import os
import select
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DTF_BUILD", ROOT / "build"))
PATIENCE_SECONDS = 60
VIAS = ["recv-tensor", "recv-buf"]
GRPC = {"rpc_layer": "grpc"}


def rdma_config(end, **options):
    """`end` is "A" or "B"."""
    device = os.environ[f"DTF_TEST_DEVICE_{end}"]
    return {"transports": [{"plugin": "libdtf_rdma.so", "devices": [device], **options}], "fallback": False}


def as_nobody(lock_limit="unlimited"):
    """A prefix for a command."""
    return [
        "prlimit",
        f"--memlock={lock_limit}",
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
    ]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Process(subprocess.Popen):
    def succeeds(self):
        """Gives the standard output."""
        output, self.complaints = self.communicate(timeout=PATIENCE_SECONDS)
        assert self.returncode == 0, self.complaints
        return output

    def result(self):
        return json.loads(self.succeeds())

    def fails(self, *parts, status=1):
        """Checks for one message that has all the parts, and gives it."""
        output, message = self.communicate(timeout=PATIENCE_SECONDS)
        assert (self.returncode, output) == (status, ""), message
        assert message.startswith("dtf: ") and message.count("\n") == 1, message
        assert all(str(part) in message for part in parts), message
        return message

    def ready(self):
        assert select.select([self.stdout], [], [], PATIENCE_SECONDS)[0], "the server never became ready"
        line = self.stdout.readline()
        assert line.startswith("ready on "), line or self.stderr.read()
        self.address = line.split()[2]
        return self


class Dtf:
    def __init__(self, folder):
        self.folder = folder
        self.program = BUILD / "bin" / "dtf"
        self.host = "127.0.0.1"
        self.server_config = self.puller_config = GRPC
        self.processes = []
        self.numbers = itertools.count()

    def start(self, *arguments, env=None, prefix=(), **options):
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("TF_CONFIG", "DTF_DEVICES", "DTF_FALLBACK")
        }
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [*prefix, self.program, *arguments]
        self.processes.append(Process(map(str, command), env=inherited | (env or {}), text=True, **options))
        return self.processes[-1]

    def config(self, address, settings):
        path = self.folder / f"config-{next(self.numbers)}.json"
        path.write_text(json.dumps({"cluster": {"ps": [address]}, **settings}))
        return path

    def start_server(self, model, address=None, config=None, **options):
        path = self.config(address or f"{self.host}:0", config or self.server_config)
        publish = ["--publish", model] if model else []
        return self.start("serve", "--config", path, "--task", "ps:0", *publish, **options)

    def serve(self, model, **options):
        return self.start_server(model, **options).ready()

    def pull(self, address, out, *arguments, config=None, **options):
        path = self.config(address, config or self.puller_config)
        return self.start("pull", "--config", path, "--from", "ps:0", "--out", out, *arguments, **options)

    def close(self):
        """A server that still runs must stop cleanly, which is also when a sanitizer finds leaks."""
        running = [process for process in self.processes if process.poll() is None]
        try:
            for process in running:
                if hasattr(process, "address"):
                    process.terminate()
                    process.succeeds()
        finally:
            for process in running:
                process.kill()
                process.wait()
