"""The interleaved rounds."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .contenders import Contender, Entrant, Reading, Work
from .ends import Link
from .errors import ComparisonError, SpoiledRun
from .pair import free_tcp_port, run_pair

MIB = 1 << 20
MIN_COUNT = 5  # perftest's
SOFTWARE_RUN_BYTES = 32 * MIB
SOFTWARE_MAX_COUNT = 20_000
CARD_RUN_BYTES = 8192 * MIB
CARD_MAX_COUNT = 1_000_000
START_SECONDS = 30
SLOWEST_MIB_PER_S = 5


@dataclass(frozen=True)
class Sample:
    contender: str
    size: int
    count: int
    mib_per_s: float
    path: str
    reruns: int


def plan_work(size: int, run_bytes: int | None, software: bool) -> Work:
    """By default, about a second's worth or less."""
    if run_bytes:
        count = run_bytes // size
    elif software:
        count = min(SOFTWARE_RUN_BYTES // size, SOFTWARE_MAX_COUNT)
    else:
        count = min(CARD_RUN_BYTES // size, CARD_MAX_COUNT)
    return Work(size, max(count, MIN_COUNT))


def run_once(link: Link, contender: Contender, work: Work) -> Reading:
    mib = work.size * work.count / MIB
    tcp_port = free_tcp_port(link.sender.address)
    started = time.monotonic()
    output = run_pair(
        contender.commands(link, work, tcp_port), tcp_port, START_SECONDS + mib / SLOWEST_MIB_PER_S
    )
    reading = contender.read(output, work)
    # perftest counts cycles, and turns them into time by an estimate of their frequency.
    if mib / reading.mib_per_s > time.monotonic() - started:
        raise SpoiledRun(f"{reading.mib_per_s} MiB/s would have taken longer than the program ran")
    return reading


AnyEntrant = TypeVar("AnyEntrant", bound=Entrant)


def _take_sample(run: Callable[[AnyEntrant, Work], Reading], contender: AnyEntrant, work: Work) -> Sample:
    for attempt in range(contender.attempts):
        try:
            reading = run(contender, work)
        except SpoiledRun as error:
            cause = f"{contender.name} at {work.size} bytes: {error}"
            if attempt + 1 < contender.attempts:
                print(f"compare: {cause}; running it again", file=sys.stderr)
        else:
            return Sample(contender.name, work.size, work.count, reading.mib_per_s, reading.path, attempt)
    raise ComparisonError(cause)


def run_rounds(
    run: Callable[[AnyEntrant, Work], Reading],
    contenders: Sequence[AnyEntrant],
    works: Sequence[Work],
    rounds: int,
) -> list[Sample]:
    """Each round starts with the next contender, so that none always runs first."""
    samples = []
    for number in range(rounds):
        print(f"compare: round {number + 1} of {rounds}", file=sys.stderr, flush=True)
        first = number % len(contenders)
        order = [*contenders[first:], *contenders[:first]]
        samples += [_take_sample(run, contender, work) for work in works for contender in order]
    return samples
