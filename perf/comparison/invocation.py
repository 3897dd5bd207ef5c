"""What the commands share: finding the build, and running again where the devices are."""

import argparse
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from .errors import ComparisonError
from .lifetime import end_with_parent
from .link import Link

ROOT = Path(__file__).resolve().parents[2]
REPORT_FILE = "report"
MEASURE_HERE = "--measure-here"
INTERRUPTED = 130


def positive(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def exit_status(program: str, run: Callable[[], int]) -> int:
    """SIGTERM unwinds as Ctrl-C does, which ends the programs that were started."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return run()
    except ComparisonError as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED


def build_folder() -> Path:
    return Path(os.environ.get("DTF_BUILD") or ROOT / "build").resolve()


def in_guest() -> bool:
    return bool(os.environ.get("DTF_TEST_GUEST"))


def describe_host() -> str:
    where = "the guest" if in_guest() else platform.node()
    return f"{where} ({os.cpu_count()} cores, Linux {platform.release()})"


def describe_link(link: Link) -> str:
    kind = "Soft-RoCE" if link.sender.software else "RDMA"
    sender = link.sender.device + (f" at {link.sender.address}" if link.sender_host.launcher else "")
    return f"{kind} from {sender} to {link.receiver.device}, on {describe_host()}"


def install(group: str) -> None:
    if subprocess.call([ROOT / "scripts" / "install-deps", group], stdout=sys.stderr):
        raise ComparisonError(f"`scripts/install-deps {group}` failed; see its message above")


def run_with_rdma(program: str, flags: Sequence[str], guest: bool, seconds: int, out: Path) -> int:
    """Runs this command again, with more flags. What it writes under $GUEST_OUT ends up in `out`."""
    wrapper = [str(ROOT / "scripts" / "with-rdma"), *(["--guest"] if guest else [])]
    again = [sys.executable, str(ROOT / "perf" / program), MEASURE_HERE, *sys.argv[1:], *flags]
    environment = {"GUEST_SECONDS": str(seconds), "GUEST_RAILS": "2", **os.environ, "GUEST_OUT": str(out)}
    process = subprocess.Popen(
        wrapper + again, env=environment, stdout=sys.stderr, preexec_fn=end_with_parent(signal.SIGTERM)
    )
    try:
        return process.wait()
    finally:
        # subprocess.call would kill the wrapper, and leave its guest running.
        process.terminate()
        process.wait()


def measure_with_rdma(program: str, guest: bool, seconds: int) -> int:
    """The guest has one stream for progress and errors, so the report comes back in a file."""
    install("perf")
    with tempfile.TemporaryDirectory() as out:
        status = run_with_rdma(program, [], guest, seconds, Path(out))
        if status == 0:
            print(Path(out, REPORT_FILE).read_text())
    return status


def hand_back(report: str) -> None:
    """From the run that measure_with_rdma started."""
    Path(os.environ["GUEST_OUT"], REPORT_FILE).write_text(report)
