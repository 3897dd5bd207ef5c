"""The processes that run TensorFlow, and calls into them. This side never imports it."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import threading
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path

import waiting

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("DTF_BUILD", ROOT / "build")).resolve()
IN_GUEST = "DTF_TEST_GUEST" in os.environ
PATIENCE_SECONDS = 300 if IN_GUEST else 90
IMPORT_SECONDS = 3 * PATIENCE_SECONDS
LOG_TAIL = 4000


def tensorflow_python():
    return os.environ["DTF_TENSORFLOW_PYTHON"]


def clean_environment():
    settings = (
        "TF_",
        "RDMA_",
        "GRPC_",
        "DTF_DEVICES",
        "DTF_FALLBACK",
        "DTF_LOG",
        "DTF_PEER_",
        "DTF_WRITABLE_",
    )
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(settings) and not name.lower().endswith("_proxy")
    }
    return inherited | {"PYTHONPATH": str(BUILD / "python"), "PYTHONDONTWRITEBYTECODE": "1"}


def wait_until(condition, what):
    waiting.wait_until(condition, what, PATIENCE_SECONDS)


class TaskError(Exception):
    """What a function raised in a task."""

    def __init__(self, task, error):
        super().__init__(f"{task}: {error['type']}: {error['message']}")
        self.type, self.message = error["type"], error["message"]


class Launcher:
    """The other end of tasks/launcher.py. Any thread may use it."""

    def __init__(self, folder):
        self.folder = folder
        self.numbers = itertools.count()
        self.lock = threading.Lock()
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [tensorflow_python(), HERE / "tasks" / "launcher.py", str(theirs.fileno())],
                env=clean_environment() | {"OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self.connection = Connection(ours.detach())

    def ask(self, *request, descriptor=None):
        with self.lock:
            self.connection.send(request)
            if descriptor is not None:
                send_handle(self.connection, descriptor, self.process.pid)
            assert self.connection.poll(IMPORT_SECONDS), "the launcher doesn't answer"
            return self.connection.recv()

    def fork(self, name):
        log = self.folder / f"{next(self.numbers)}.log"
        log.touch()
        ours, theirs = socket.socketpair()
        with theirs:
            pid = self.ask("fork", str(log), descriptor=theirs.fileno())
        return Task(self, name, pid, Connection(ours.detach()), log)

    def close(self):
        self.connection.close()
        try:
            self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()


class Task:
    """A process. Functions are named as MODULE.FUNCTION, of the modules in tasks/."""

    def __init__(self, launcher, name, pid, connection, log):
        self.launcher, self.name, self.pid, self.connection, self.log = launcher, name, pid, connection, log
        self.status = None

    def begin(self, function, *arguments):
        self.function = function
        self.connection.send((function, arguments))

    def finish(self):
        if not self.connection.poll(PATIENCE_SECONDS):
            self.kill()
            raise AssertionError(f"{self.name} hangs in {self.function}\n{self.last_words()}")
        try:
            outcome, value = self.connection.recv()
        except (EOFError, ConnectionError):
            raise AssertionError(f"{self.name} died in {self.function}\n{self.last_words()}") from None
        if outcome == "raised":
            raise TaskError(self.name, value)
        return value

    def call(self, function, *arguments):
        self.begin(function, *arguments)
        return self.finish()

    def output(self):
        return self.log.read_text(errors="replace")

    def last_words(self):
        return self.output()[-LOG_TAIL:]

    def has_ended(self):
        if self.status is None:
            self.status = self.launcher.ask("poll", self.pid)
        return self.status is not None

    def kill(self):
        if self.status is None:
            self.status = self.launcher.ask("kill", self.pid)
        self.connection.close()

    @contextlib.contextmanager
    def frozen(self):
        os.kill(self.pid, signal.SIGSTOP)
        try:
            threads = Path(f"/proc/{self.pid}/task")
            wait_until(
                lambda: all("T (stopped)" in each.read_text() for each in threads.glob("*/status")),
                f"{self.name} has stopped",
            )
            yield
        finally:
            if self.status is None:
                os.kill(self.pid, signal.SIGCONT)

    def ask_to_exit(self):
        self.connection.close()

    def exits_cleanly(self):
        self.ask_to_exit()
        wait_until(self.has_ended, f"{self.name} exits")
        assert self.status == 0, f"{self.name} ended with status {self.status}\n{self.last_words()}"
