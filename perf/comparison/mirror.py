"""dtf serve and dtf pull on one host, as whole processes."""

import contextlib
import json
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .ends import End
from .errors import ComparisonError
from .lifetime import end_with_parent
from .link import Link
from .pair import POLL_SECONDS
from .prerequisites import find_program

MEMORY_FOLDER = Path("/dev/shm")
WAIT_SECONDS = 600


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    output: str


def run_timed(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> Run:
    """Waits on a pidfd, because subprocess polls when it has a timeout, which adds up to 50 ms."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=log, env=environment
            )
        except OSError as error:
            raise ComparisonError(f"start {command[0]}: {error.strerror}") from None
        with process, contextlib.ExitStack() as cleanup:
            cleanup.callback(process.kill)
            cleanup.callback(os.close, handle := os.pidfd_open(process.pid))
            if not select.select([handle], [], [], WAIT_SECONDS)[0]:
                raise ComparisonError(f"{command[0]} did not end within {WAIT_SECONDS} s")
            seconds = time.monotonic() - started
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if process.returncode:
            said = (log.read() or output.read()).strip()
            raise ComparisonError(f"{command[0]} ended with status {process.returncode}: {said}")
        return Run(seconds, usage.ru_maxrss * 1024, output.read())


def verify(source: Path, copy: Path) -> None:
    run_timed(["diff", "--recursive", "--brief", source, copy])


def _environment(end: End) -> dict[str, str]:
    return os.environ | {
        "TF_CONFIG": "",
        "DTF_LOG": "warning",
        "DTF_DEVICES": end.device,
        "DTF_FALLBACK": "0",
    }


def transport_of(link: Link) -> str:
    return "rdma" if link.sender.device else "shm"


@dataclass(frozen=True)
class Server:
    link: Link
    pid: int
    address: str

    def await_hashes(self) -> None:
        command = [str(find_program("dtf")), "status", "--of", self.address, "--json"]
        deadline = time.monotonic() + WAIT_SECONDS
        while not json.loads(run_timed(command, _environment(self.link.receiver)).output)["models"][0][
            "hashed"
        ]:
            if time.monotonic() > deadline:
                raise ComparisonError(f"dtf serve did not finish hashing within {WAIT_SECONDS} s")
            time.sleep(POLL_SECONDS)

    def pull(self, copy: Path) -> Run:
        """Fails unless a new copy was transferred whole, or nothing was for one that exists."""
        is_new = not copy.exists()
        flags = ["--transport", transport_of(self.link), "--from", self.address, "--out", str(copy), "--json"]
        run = run_timed([find_program("dtf"), "pull", *flags], _environment(self.link.receiver))
        report = json.loads(run.output)
        if report["transport"] != transport_of(self.link):
            raise ComparisonError(f"dtf pull ran over {report['transport']}, which is not comparable")
        if report["transferred_bytes"] != (expected := report["file_bytes"] if is_new else 0):
            raise ComparisonError(f"dtf pull transferred {report['transferred_bytes']} bytes, not {expected}")
        return run


@contextlib.contextmanager
def serving(link: Link, source: Path) -> Iterator[Server]:
    """Yields as soon as the server is ready, while it is still hashing."""
    host = f"[{link.sender.address}]" if ":" in link.sender.address else link.sender.address
    flags = ["--transport", transport_of(link), "--listen", f"{host}:0", "--publish", str(source)]
    with subprocess.Popen(
        [find_program("dtf"), "serve", *flags],
        stdout=subprocess.PIPE,
        text=True,
        env=_environment(link.sender),
        preexec_fn=end_with_parent(),
    ) as process:
        try:
            assert process.stdout
            has_spoken = select.select([process.stdout], [], [], WAIT_SECONDS)[0]
            if not has_spoken or not (line := process.stdout.readline()).startswith("ready on "):
                raise ComparisonError("dtf serve did not become ready; see its message above")
            yield Server(link, process.pid, line.split()[2])
        finally:
            process.kill()
