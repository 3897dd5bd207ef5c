"""The far end of a launcher: answers one question, or runs one program for as long as its input is open."""

import contextlib
import json
import os
import subprocess
import sys
import threading

from .errors import ComparisonError
from .hosts import QUESTIONS, tell
from .lifetime import end_with_parent


def _attend(command: list[str], environment: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            bufsize=0,
            env=os.environ | environment,
            preexec_fn=end_with_parent(),
        )
    except OSError as error:
        raise ComparisonError(f"start {command[0]}: {error.strerror}") from None

    def relay() -> None:
        with contextlib.suppress(OSError):
            while line := _read_line():
                tell(process, line)
        process.kill()

    threading.Thread(target=relay, daemon=True).start()
    return process.wait()


def _read_line() -> str:
    """Unbuffered, since Python can't exit while a thread waits in sys.stdin. Empty at the end of input."""
    line = bytearray()
    while (byte := os.read(sys.stdin.fileno(), 1)) not in (b"", b"\n"):
        line += byte
    return line.decode()


def main() -> int:
    try:
        request = json.loads(_read_line())
    except ValueError:
        sys.exit("compare-attendant: no request came; the launcher must pass standard input on")
    try:
        if "run" in request:
            return _attend(request["run"], request["environment"])
        print(json.dumps(QUESTIONS[request["ask"]](*request["arguments"])))
    except ComparisonError as error:
        sys.exit(f"compare-attendant: {error}")
    return 0
