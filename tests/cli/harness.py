"""Runs dtf for the tests, and ends what it started."""

import itertools
import json
import os
import select
import socket
import subprocess
from pathlib import Path

import pytest
from waiting import PATIENCE_SECONDS

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DTF_BUILD", ROOT / "build"))
SETTINGS = ("TF_CONFIG", "DTF_DEVICES", "DTF_FALLBACK", "DTF_LOG")
VIAS = ["recv-tensor", "recv-buf"]
AUTO = {"rpc_layer": "grpc+auto"}
GRPC = {"rpc_layer": "grpc"}
SHM = {"rpc_layer": "grpc+shm", "fallback": False}
# The lines in which the commands list paths begin with these.
LEFT_OUT, EXTRA, DELETING = LISTS = ("dtf: leaving out ", "dtf: not in the source: ", "dtf: deleting ")
# A prefix for a command. Root stays the owner of its files, but their modes then bind it as they do anyone.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
ODD_NAMES = [
    b'quote"} 1\nforged{a="b',
    b"backslash\\",
    b"\x1b[2J\r\xc2\x9b\xe2\x80\xae",
    b"caf\xc3\xa9 %s",
    b"invalid\xff",
    b"invalid\xfe",
    b"twice",
    b"twice",
    b"long" * 1000,
]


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


def after_mounting(mount):
    """A prefix for a command, which alone sees what that shell command mounts."""
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("a private mount namespace is not allowed here")
    return prefix


def without_info(text):
    """What a program wrote to its standard error, but for the lines about peers that come and go."""
    return text and "".join(line for line in text.splitlines(True) if not line.startswith("dtf: info: "))


def free_address():
    """It is on a loopback host that only this process uses, so that no test beside it takes the port."""
    pid = os.getpid()
    host = f"127.{128 + (pid >> 16)}.{pid >> 8 & 255}.{pid & 255}"
    with socket.create_server((host, 0)) as listener:
        return f"{host}:{listener.getsockname()[1]}"


class Process(subprocess.Popen):
    def succeeds(self):
        """Gives the standard output."""
        output, self.log = self.communicate(timeout=PATIENCE_SECONDS)
        self.complaints = without_info(self.log)
        assert self.returncode == 0, self.complaints
        return output

    def result(self):
        return json.loads(self.succeeds())

    def fails(self, *parts, status=1):
        """Checks for one message that has all the parts, besides any lists of paths, and gives it."""
        output, self.log = self.communicate(timeout=PATIENCE_SECONDS)
        lines = without_info(self.log).splitlines(True)
        message = "".join(line for line in lines if not line.startswith(LISTS))
        assert (self.returncode, output) == (status, ""), message
        assert message.startswith("dtf: ") and message.count("\n") == 1, message
        assert all(str(part) in message for part in parts), message
        return message

    def listed(self, kind):
        """The paths in one of LISTS, once the process has ended."""
        return sorted(line.removeprefix(kind) for line in self.log.splitlines() if line.startswith(kind))

    def ready(self):
        assert select.select([self.stdout], [], [], PATIENCE_SECONDS)[0], "the server never became ready"
        line = self.greeting = self.stdout.readline()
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

    def start(self, *arguments, env=None, prefix=(), program=None, **options):
        inherited = {name: value for name, value in os.environ.items() if name not in SETTINGS}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [*prefix, program or self.program, *arguments]
        self.processes.append(Process(map(str, command), env=inherited | (env or {}), text=True, **options))
        return self.processes[-1]

    def config(self, address, settings):
        path = self.folder / f"config-{next(self.numbers)}.json"
        path.write_text(json.dumps({"cluster": {"ps": [address]}, **settings}))
        return path

    def start_server(self, model, address=None, config=None, flags=(), **options):
        path = self.config(address or f"{self.host}:0", config or self.server_config)
        publish = ["--publish", model] if model else []
        return self.start("serve", "--config", path, "--task", "ps:0", *publish, *flags, **options)

    def serve(self, model, **options):
        return self.start_server(model, **options).ready()

    def serve_without_config(self, model, *flags, host=None, **options):
        listen = f"{host or self.host}:0"
        return self.start("serve", "--listen", listen, "--publish", model, *flags, **options).ready()

    def pull(self, address, out, *arguments, config=None, **options):
        path = self.config(address, config or self.puller_config)
        return self.start("pull", "--config", path, "--from", "ps:0", "--out", out, *arguments, **options)

    def status(self, address, *arguments):
        return self.start("status", "--of", address, *arguments).succeeds()

    def statistics(self, address):
        return json.loads(self.status(address, "--json"))

    def stick(self, server, names):
        """Starts worker:0, which waits for tensors that the server never sends."""
        cluster = {"ps": [server.address], "worker": [f"{self.host}:0"]}
        config = self.config(None, SHM | {"cluster": cluster, "task": {"type": "worker", "index": 0}})
        program = BUILD / "tests" / "bin" / "stuck_node"
        node = self.start(config, *map(os.fsdecode, names), program=program, stdin=subprocess.PIPE).ready()
        node.server = server
        return node

    def close(self):
        """A server that still runs must stop cleanly, which is also when a sanitizer finds leaks."""
        running = [process for process in self.processes if process.poll() is None]
        try:
            for process in running:
                if hasattr(process, "address"):
                    if not process.stdin:
                        process.terminate()
                    process.succeeds()
        finally:
            for process in running:
                process.kill()
                process.wait()
