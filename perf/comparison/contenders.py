"""The programs that are compared: how each is started, and how its figure is read."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from .ends import End, Link
from .errors import ComparisonError, SpoiledRun

DTF = "dtf-perf"
SEND_POLLING = "ib_send_bw"
SEND_EVENTS = "ib_send_bw -e"
WRITE = "ib_write_bw"


@dataclass(frozen=True)
class Work:
    """One run, the same for every contender."""

    size: int
    count: int


@dataclass(frozen=True)
class Reading:
    mib_per_s: float
    path: str
    """What the program says of the path that it took, so that a reader can see that they match."""


@dataclass(frozen=True)
class Commands:
    server: list[str]
    client: list[str]


class Entrant(Protocol):
    """Whatever takes turns in the rounds."""

    @property
    def name(self) -> str: ...

    @property
    def attempts(self) -> int:
        """How often a spoiled run may be tried."""


class Contender(Entrant, Protocol):
    """A server and a client that are started for each run."""

    def commands(self, link: Link, work: Work, tcp_port: int) -> Commands: ...

    def read(self, output: str, work: Work) -> Reading:
        """Takes the client's standard output."""


@dataclass(frozen=True)
class DtfPerf:
    """Its server sends. It gets one attempt: a failure of ours is a fault to report."""

    program: Path
    arguments: Sequence[str] = ()
    name: str = DTF
    attempts: int = 1

    def commands(self, link: Link, work: Work, tcp_port: int) -> Commands:
        def command(end: End) -> list[str]:
            own = ["-d", end.device, "--bind", end.address, "-p", str(tcp_port)]
            return [str(self.program), "bw", *own, *self.arguments]

        run = ["-s", str(work.size), "-n", str(work.count), "--json", link.sender.address]
        return Commands(server=command(link.sender), client=command(link.receiver) + run)

    def read(self, output: str, work: Work) -> Reading:
        try:
            report = json.loads(output)
        except ValueError:
            raise SpoiledRun(f"its report is not JSON: {output!r}") from None
        if report["transport"] != "rdma":
            raise ComparisonError(f"{self.name} ran over {report['transport']}, which is not comparable")
        return Reading(report["mib_per_s"], report["path"])


@dataclass(frozen=True)
class Perftest:
    """Its client sends. Its "MB/sec" are MiB a second."""

    name: str
    attempts: int = 5

    def commands(self, link: Link, work: Work, tcp_port: int) -> Commands:
        def command(end: End) -> list[str]:
            gid = [] if end.gid_index is None else ["-x", str(end.gid_index)]
            own = ["-d", end.device, "-i", str(end.port), *gid, "-p", str(tcp_port)]
            return [*self.name.split(), *own, "-s", str(work.size), "-n", str(work.count), "-F", "-N"]

        return Commands(server=command(link.receiver), client=[*command(link.sender), link.receiver.address])

    def read(self, output: str, work: Work) -> Reading:
        # The columns are bytes, iterations, peak, average and millions of messages a second.
        row = re.search(rf"^\s*{work.size}\s+{work.count}\s+\S+\s+([0-9]+\.[0-9]+)\s", output, re.MULTILINE)
        if not row:
            raise SpoiledRun(f"it printed no figure: {output!r}")
        if float(row[1]) == 0:
            raise SpoiledRun("it printed 0.00, as it does when it can't estimate the CPU's frequency")
        mtu = re.search(r"Mtu\s*:\s*([0-9]+)", output)
        return Reading(float(row[1]), f"MTU {mtu[1]}" if mtu else "")


def line_up(dtf_perf: Path, dtf_arguments: Sequence[str]) -> list[Contender]:
    return [DtfPerf(dtf_perf, dtf_arguments), Perftest(SEND_POLLING), Perftest(SEND_EVENTS), Perftest(WRITE)]
