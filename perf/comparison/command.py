"""The command line. It runs itself again under scripts/with-rdma, to measure where the devices are."""

import argparse
import dataclasses
import functools
import json
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from .contenders import line_up
from .ends import Link, link_from_environment
from .errors import ComparisonError
from .report import format_text, summarise
from .rounds import plan_work, run_once, run_rounds

ROOT = Path(__file__).resolve().parents[2]
REPORT_FILE = "report"
MEASURE_HERE = "--measure-here"
GUEST_SECONDS_PER_ROUND_AND_SIZE = 120
INTERRUPTED = 130


def _size(text: str) -> int:
    match = re.fullmatch(r"([1-9][0-9]*)([KMG]?)", text.upper())
    if not match:
        raise argparse.ArgumentTypeError(f'"{text}" is not a size such as 4096, 64K or 16M')
    return int(match[1]) << {"": 0, "K": 10, "M": 20, "G": 30}[match[2]]


def _sizes(text: str) -> list[int]:
    return list(dict.fromkeys(_size(part) for part in text.split(",")))


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="compare",
        allow_abbrev=False,
        description="Interleaves dtf-perf with ib_send_bw and ib_write_bw, and prints medians and ratios.",
        epilog="It uses the devices of scripts/with-rdma, and the dtf-perf in $DTF_BUILD (default: build).",
    )
    add = parser.add_argument
    add("--sizes", type=_sizes, default="64K,1M,16M", help="separated by commas (default: %(default)s)")
    add("--rounds", type=_count, default=15, help="default: %(default)s")
    add("--bytes", type=_size, help="how much each run moves (default: under a second's worth)")
    add("--dtf-args", type=shlex.split, default=[], metavar="FLAGS", help="as in --dtf-args='--via recv-buf'")
    add("--guest", action="store_true", help="use the Soft-RoCE guest even if the host has a device")
    add("--json", action="store_true", help="print JSON, with every round's figure")
    add(MEASURE_HERE, action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def _find_dtf_perf() -> Path:
    program = Path(os.environ.get("DTF_BUILD") or ROOT / "build").resolve() / "bin" / "dtf-perf"
    if not program.is_file():
        raise ComparisonError(f"{program} is missing; build it with `cmake -B build && cmake --build build`")
    return program


def _describe(link: Link) -> str:
    kind = "Soft-RoCE" if link.sender.software else "RDMA"
    where = "the guest" if os.environ.get("DTF_TEST_GUEST") else platform.node()
    return (
        f"{kind} from {link.sender.device} to {link.receiver.device}, on {where} "
        f"({os.cpu_count()} cores, Linux {platform.release()})"
    )


def _measure(arguments: argparse.Namespace) -> str:
    link = link_from_environment()
    contenders = line_up(_find_dtf_perf(), arguments.dtf_args)
    works = [plan_work(size, arguments.bytes, link.sender.software) for size in arguments.sizes]
    samples = run_rounds(functools.partial(run_once, link), contenders, works, arguments.rounds)
    report = summarise(_describe(link), samples)
    return json.dumps(dataclasses.asdict(report), indent=2) if arguments.json else format_text(report)


def _measure_with_rdma(arguments: argparse.Namespace) -> int:
    """The guest has one stream for progress and errors, so the report comes back in a file."""
    _find_dtf_perf()
    if status := subprocess.call([ROOT / "scripts" / "install-deps", "perf"]):
        return status
    wrapper = [str(ROOT / "scripts" / "with-rdma"), *(["--guest"] if arguments.guest else [])]
    again = [sys.executable, str(ROOT / "perf" / "compare"), MEASURE_HERE, *sys.argv[1:]]
    seconds = GUEST_SECONDS_PER_ROUND_AND_SIZE * arguments.rounds * len(arguments.sizes)
    with tempfile.TemporaryDirectory() as out:
        environment = {"GUEST_SECONDS": str(seconds), **os.environ, "GUEST_OUT": out}
        status = subprocess.call(wrapper + again, env=environment, stdout=sys.stderr)
        if status == 0:
            print(Path(out, REPORT_FILE).read_text())
    return status


def main() -> int:
    arguments = _parse_arguments()
    try:
        if not arguments.measure_here:
            return _measure_with_rdma(arguments)
        Path(os.environ["GUEST_OUT"], REPORT_FILE).write_text(_measure(arguments))
    except ComparisonError as error:
        print(f"compare: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
