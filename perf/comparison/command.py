"""The command line. It runs itself again under scripts/with-rdma, to measure where the devices are."""

import argparse
import dataclasses
import functools
import json
import re
import shlex
from pathlib import Path

from .contenders import line_up
from .ends import link_from_environment
from .errors import ComparisonError
from .invocation import (
    MEASURE_HERE,
    build_folder,
    describe_link,
    exit_status,
    hand_back,
    measure_with_rdma,
    positive,
)
from .report import format_text, summarise
from .rounds import plan_work, run_once, run_rounds

GUEST_SECONDS_PER_ROUND_AND_SIZE = 120


def _size(text: str) -> int:
    match = re.fullmatch(r"([1-9][0-9]*)([KMG]?)", text.upper())
    if not match:
        raise argparse.ArgumentTypeError(f'"{text}" is not a size such as 4096, 64K or 16M')
    return int(match[1]) << {"": 0, "K": 10, "M": 20, "G": 30}[match[2]]


def _sizes(text: str) -> list[int]:
    return list(dict.fromkeys(_size(part) for part in text.split(",")))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="compare",
        allow_abbrev=False,
        description="Interleaves dtf-perf with ib_send_bw and ib_write_bw, and prints medians and ratios.",
        epilog="It uses the devices of scripts/with-rdma, and the dtf-perf in $DTF_BUILD (default: build).",
    )
    add = parser.add_argument
    add("--sizes", type=_sizes, default="64K,1M,16M", help="separated by commas (default: %(default)s)")
    add("--rounds", type=positive, default=15, help="default: %(default)s")
    add("--bytes", type=_size, help="how much each run moves (default: under a second's worth)")
    add("--dtf-args", type=shlex.split, default=[], metavar="FLAGS", help="as in --dtf-args='--via recv-buf'")
    add("--guest", action="store_true", help="use the Soft-RoCE guest even if the host has a device")
    add("--json", action="store_true", help="print JSON, with every round's figure")
    add(MEASURE_HERE, action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def _find_dtf_perf() -> Path:
    program = build_folder() / "bin" / "dtf-perf"
    if not program.is_file():
        raise ComparisonError(f"{program} is missing; build it with `cmake -B build && cmake --build build`")
    return program


def _measure(arguments: argparse.Namespace) -> str:
    link = link_from_environment()
    contenders = line_up(_find_dtf_perf(), arguments.dtf_args)
    works = [plan_work(size, arguments.bytes, link.sender.software) for size in arguments.sizes]
    samples = run_rounds(functools.partial(run_once, link), contenders, works, arguments.rounds)
    report = summarise(describe_link(link), samples)
    return json.dumps(dataclasses.asdict(report), indent=2) if arguments.json else format_text(report)


def _run(arguments: argparse.Namespace) -> int:
    if not arguments.measure_here:
        _find_dtf_perf()
        seconds = GUEST_SECONDS_PER_ROUND_AND_SIZE * arguments.rounds * len(arguments.sizes)
        return measure_with_rdma("compare", arguments.guest, seconds)
    hand_back(_measure(arguments))
    return 0


def main() -> int:
    return exit_status("compare", lambda: _run(_parse_arguments()))
