"""A pair of TensorFlow workers that lives through all the rounds."""

import contextlib
import json
import os
import re
import select
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ComparisonError
from ..hosts import free_tcp_port
from ..invocation import build_folder
from ..rounds import MIB, Reading, Work
from ..targets import LARGE

TASK = Path(__file__).with_name("task.py")
ANSWER_SECONDS = 300
LOG_TAIL = 2000
ADAPTER_FOLDER = "tensorflow-pypi"
NATIVE_WORK = {"RecvTensor": Work(LARGE, 20), "all-reduce": Work(LARGE, 10)}


@dataclass(frozen=True)
class Place:
    address: str
    device: str = ""


LOOPBACK = [Place("127.0.0.1")] * 2


def adapter_build() -> Path | None:
    """The build folder if it has the adapter, else the one that scripts/test makes under it."""
    folders = (build_folder(), build_folder() / ADAPTER_FOLDER)
    return next((f for f in folders if (f / "python" / "dtf" / "libdtf_tensorflow.so").is_file()), None)


def _find_build() -> Path:
    if build := adapter_build():
        return build
    build = build_folder()
    raise ComparisonError(
        f"{build} has no adapter; build it with "
        f"`cmake -B {build} -DDTF_TENSORFLOW_PYTHON=PYTHON && cmake --build {build}`"
    )


def find_python() -> str:
    """The interpreter whose TensorFlow the adapter was built for."""
    build = _find_build()
    if python := os.environ.get("DTF_TENSORFLOW_PYTHON"):
        return python
    with contextlib.suppress(OSError):
        cache = (build / "CMakeCache.txt").read_text()
        if entry := re.search(r"^DTF_TENSORFLOW_PYTHON:\w+=(.+)$", cache, re.MULTILINE):
            return entry[1]
    raise ComparisonError(f"{build} doesn't say which Python it is for; set DTF_TENSORFLOW_PYTHON")


def _environment(place: Place) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    own = {"DTF_FALLBACK": "0", "PYTHONPATH": str(_find_build() / "python")}
    return inherited | own | ({"DTF_DEVICES": place.device} if place.device else {})


def _addresses(places: Sequence[Place]) -> list[str]:
    addresses: list[str] = []
    while len(set(addresses)) < len(places):
        hosts = [f"[{place.address}]" if ":" in place.address else place.address for place in places]
        addresses = [
            f"{host}:{free_tcp_port(place.address)}" for host, place in zip(hosts, places, strict=True)
        ]
    return addresses


class Workers:
    """The first place is the receiver's. The processes end when `cleanup` does."""

    attempts = 1

    def __init__(self, cleanup: contextlib.ExitStack, python: str, protocol: str, places: Sequence[Place]):
        self.name = protocol
        self._log = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._tasks: list[subprocess.Popen[bytes]] = []
        addresses = _addresses(places)
        for index, place in enumerate(places):
            try:
                task = subprocess.Popen(
                    [python, str(TASK), protocol, str(index), *addresses],
                    env=_environment(place),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    bufsize=0,
                )
            except OSError as error:
                raise ComparisonError(f"start {python}: {error.strerror}") from None
            self._tasks.append(cleanup.enter_context(task))
            cleanup.callback(task.kill)

    def _answer(self, task: subprocess.Popen[bytes]) -> Any:
        assert task.stdout
        if not select.select([task.stdout], [], [], ANSWER_SECONDS)[0]:
            fault = f"gave no answer in {ANSWER_SECONDS} s"
        elif line := task.stdout.readline():
            return json.loads(line)
        else:
            fault = "ended"
        self._log.seek(0)
        said = self._log.read().decode(errors="replace")[-LOG_TAIL:].strip()
        raise ComparisonError(f"a worker over {self.name} {fault}; the workers said:\n{said}")

    def await_start(self) -> str:
        """Gives TensorFlow's version."""
        greetings = [self._answer(task) for task in self._tasks]
        return str(greetings[0]["version"])

    def run(self, operation: str, work: Work) -> Reading:
        master = self._tasks[0]
        assert master.stdin
        request = {"operation": operation, "size": work.size, "count": work.count}
        with contextlib.suppress(BrokenPipeError):  # The missing answer reports it.
            master.stdin.write(json.dumps(request).encode() + b"\n")
        answer = self._answer(master)
        payload = work.size * work.count
        if answer["moved"] < payload:
            raise ComparisonError(f"{operation} over {self.name} moved {answer['moved']} of {payload} bytes")
        return Reading(payload / MIB / answer["seconds"], answer["path"])


def start_beside_grpc(cleanup: contextlib.ExitStack, python: str) -> tuple[list[Workers], str]:
    """Gives a pair over grpc+shm and one over plain grpc, on this host, and TensorFlow's version."""
    pairs = [Workers(cleanup, python, protocol, LOOPBACK) for protocol in ("grpc+shm", "grpc")]
    versions = [pair.await_start() for pair in pairs]
    return pairs, versions[0]
