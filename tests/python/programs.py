"""Other processes, and what the tests give them."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from waiting import PATIENCE_SECONDS

ROOT = Path(__file__).resolve().parents[2]
ANY_PORT = "127.0.0.1:0"
MIB = 1 << 20
PRELUDE = "import os, sys, threading, time\nimport numpy as np\nimport dtf\n"


class Program(contextlib.AbstractContextManager):
    """It has a process group, which is killed at the end."""

    def __init__(self, *command, **variables):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._reader = ThreadPoolExecutor(1)
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            env=os.environ | variables,
            start_new_session=True,
            # A shell makes its background jobs ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    @classmethod
    def of_python(cls, text, *arguments, **variables):
        return cls(sys.executable, "-Bu", "-c", PRELUDE + textwrap.dedent(text), *arguments, **variables)

    @property
    def errors(self):
        return Path(f"/proc/self/fd/{self._errors.fileno()}").read_text()

    def line(self):
        line = self._reader.submit(self.process.stdout.readline).result(PATIENCE_SECONDS)
        assert line, self.errors
        return line.strip()

    def finish(self, seconds=PATIENCE_SECONDS):
        """Closes its input, and gives the rest of its output once it has succeeded."""
        self.process.stdin.close()
        output = self._reader.submit(self.process.stdout.read).result(seconds)
        assert self.process.wait(PATIENCE_SECONDS) == 0, output + self.errors
        return output

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __exit__(self, *_):
        self.kill()
        self._reader.shutdown(wait=False)
        self._errors.close()


@contextlib.contextmanager
def reserved_address(host="127.0.0.1"):
    """While its port is bound and doesn't listen, only a server that names it can take it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, 0))
        yield f"{host}:{holder.getsockname()[1]}"


def weights(value, size=1000):
    return {"a": np.full(size, value, np.int32), "b": np.full((3, 5), value, np.float64)}


def values_in(tensors):
    return {value for array in tensors.values() for value in (array.min(), array.max())}


def readers_of(publisher):
    """How many each version has."""
    return {model["version"]: len(model["readers"]) for model in publisher.stats()["models"]}
