"""Starting programs and looking at devices, on this host or through a launcher on another."""

import contextlib
import dataclasses
import json
import os
import shlex
import socket
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .ends import find_end
from .errors import ComparisonError
from .lifetime import end_with_parent

ATTENDANT = Path(__file__).resolve().parents[1] / "compare-attendant"
ANSWER_SECONDS = 60
END_SECONDS = 5
TCP_LISTEN = "0A"
TOKEN = "DTF_TOKEN"


def free_tcp_port(address: str) -> int:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.bind((address, 0))
            return int(probe.getsockname()[1])
    except OSError as error:
        raise ComparisonError(f"listen on {address}: {error.strerror}; give this host's address") from None


def is_listening(tcp_port: int) -> bool:
    """Asks the kernel, since perftest would take a trial connection for its client."""
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, _, state = line.split()[:4]
            if state == TCP_LISTEN and local.endswith(f":{tcp_port:04X}"):
                return True
    return False


QUESTIONS: dict[str, Callable[..., Any]] = {
    "free_tcp_port": free_tcp_port,
    "is_listening": is_listening,
    "cores": lambda: sorted(os.sched_getaffinity(0)),
    "end": lambda device, address: dataclasses.asdict(find_end(device, address)),
}


@dataclass(frozen=True)
class Host:
    """Without a launcher, this one. Requests travel on standard input, so no launcher has to quote them."""

    launcher: tuple[str, ...] = ()

    def ask(self, question: str, *arguments: object) -> Any:
        if not self.launcher:
            return QUESTIONS[question](*arguments)
        request = json.dumps({"ask": question, "arguments": arguments}) + "\n"
        command = [*self.launcher, str(ATTENDANT)]
        try:
            done = subprocess.run(
                command, input=request, capture_output=True, text=True, timeout=ANSWER_SECONDS
            )
            # A login may print a greeting first.
            return json.loads(done.stdout.splitlines()[-1])
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = str(error)
        except (ValueError, IndexError):
            cause = done.stderr.strip() or "there was no answer"
        raise ComparisonError(
            f"run `{shlex.join(command)}`: {cause}; the peer needs this tree and its build at the same paths"
        )

    def start(
        self, command: Sequence[str], output: int | IO[bytes], log: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        words = [*self.launcher, str(ATTENDANT)] if self.launcher else command
        tie = None if self.launcher else end_with_parent()
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.PIPE, stdout=output, stderr=log, bufsize=0, preexec_fn=tie
            )
        except OSError as error:
            raise ComparisonError(f"start {words[0]}: {error.strerror}") from None
        if self.launcher:
            # On a command line, `ps` would show the token to other users.
            environment = {TOKEN: os.environ[TOKEN]} if TOKEN in os.environ else {}
            tell(process, json.dumps({"run": command, "environment": environment}))
        return process

    def end(self, process: subprocess.Popen[bytes]) -> None:
        """Killing a launcher would leave its program running, so the end of input tells the attendant."""
        assert process.stdin
        process.stdin.close()
        try:
            process.wait(END_SECONDS if self.launcher else 0)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        if process.stdout:
            process.stdout.close()


def tell(process: subprocess.Popen[bytes], line: str) -> None:
    assert process.stdin
    # Whoever waits for the answer reports a process that has gone.
    with contextlib.suppress(BrokenPipeError):
        process.stdin.write(line.encode() + b"\n")
