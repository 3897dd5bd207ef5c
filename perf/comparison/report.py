"""Medians, spreads and ratios, and the table that shows them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from .contenders import DTF, SEND_EVENTS, SEND_POLLING, WRITE
from .rounds import Sample

# A baseline is whichever of its contenders has the better median.
BASELINES = {"ib_send_bw": (SEND_POLLING, SEND_EVENTS), "ib_write_bw": (WRITE,)}


@dataclass(frozen=True)
class Spread:
    median: float
    lower_quartile: float
    upper_quartile: float
    rounds: list[float]


@dataclass(frozen=True)
class Row:
    size: int
    count: int
    mib_per_s: dict[str, Spread]
    ratios: dict[str, float]
    """dtf's median over each baseline's."""


@dataclass(frozen=True)
class Report:
    setting: str
    paths: dict[str, str]
    reruns: int
    rows: list[Row]


def spread_of(values: list[float]) -> Spread:
    lower, median, upper = statistics.quantiles(values, method="inclusive") if len(values) > 1 else values * 3
    return Spread(median, lower, upper, values)


def _row(samples: Sequence[Sample]) -> Row:
    names = dict.fromkeys(sample.contender for sample in samples)
    spreads = {name: spread_of([s.mib_per_s for s in samples if s.contender == name]) for name in names}
    ratios = {
        baseline: spreads[DTF].median / max(spreads[name].median for name in modes)
        for baseline, modes in BASELINES.items()
    }
    return Row(samples[0].size, samples[0].count, spreads, ratios)


def summarise(setting: str, samples: Sequence[Sample]) -> Report:
    sizes = dict.fromkeys(sample.size for sample in samples)
    return Report(
        setting=setting,
        paths={sample.contender: sample.path for sample in samples},
        reruns=sum(sample.reruns for sample in samples),
        rows=[_row([sample for sample in samples if sample.size == size]) for size in sizes],
    )


def format_size(size: int) -> str:
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def format_spread(spread: Spread) -> str:
    return f"{spread.median:.1f} ({spread.lower_quartile:.1f}-{spread.upper_quartile:.1f})"


def format_table(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.rjust, line, widths)) for line in table]


def format_text(report: Report) -> str:
    table = [["size", *report.paths, *(f"dtf / {baseline}" for baseline in BASELINES)]]
    for row in report.rows:
        spreads = (format_spread(row.mib_per_s[name]) for name in report.paths)
        table.append([format_size(row.size), *spreads, *(f"{ratio:.2f}" for ratio in row.ratios.values())])
    rounds = len(report.rows[0].mib_per_s[DTF].rounds)
    return "\n".join(
        [
            report.setting,
            *(f"  {name}: {path}" for name, path in report.paths.items()),
            "",
            *format_table(table),
            "",
            f"MiB/s: the median (and quartiles) of {rounds} interleaved rounds.",
            "The ratio to ib_send_bw is to the better of its two modes.",
            f"Runs of perftest that gave no figure and were repeated: {report.reruns}.",
        ]
    )
