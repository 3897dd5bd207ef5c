"""The time of a step under each contender, and how many times as fast dtf is."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..figures import Spread, format_size, format_spread, format_table, spread_of
from ..rounds import MIB, Sample


@dataclass(frozen=True)
class Row:
    operation: str
    size: int
    count: int
    step_us: dict[str, Spread]
    mib_per_s: dict[str, float]
    """At the median."""
    ratio: float
    """The best of the others' median times over dtf's."""


@dataclass(frozen=True)
class Report:
    setting: str
    paths: dict[str, str]
    rows: list[Row]


def summarise_row(operation: str, ours: str, samples: Sequence[Sample]) -> Row:
    size, count = samples[0].size, samples[0].count
    names = dict.fromkeys(sample.contender for sample in samples)
    times = {
        name: spread_of([1e6 * size / MIB / s.mib_per_s for s in samples if s.contender == name])
        for name in names
    }
    rates = {name: 1e6 * size / MIB / spread.median for name, spread in times.items()}
    best_other = max(rate for name, rate in rates.items() if name != ours)
    return Row(operation, size, count, times, rates, rates[ours] / best_other)


def format_text(report: Report) -> str:
    table = [["step", *report.paths, "ratio"]]
    for row in report.rows:
        times = (format_spread(row.step_us[name]) for name in report.paths)
        table.append([f"{row.operation}, {format_size(row.size)}", *times, f"{row.ratio:.2f}"])
        if row.size >= MIB:
            table.append(["", *(f"{row.mib_per_s[name]:.1f} MiB/s" for name in report.paths), ""])
    rounds = len(next(iter(report.rows[0].step_us.values())).rounds)
    return "\n".join(
        [
            report.setting,
            *(f"  {name}: {path}" for name, path in report.paths.items()),
            "",
            *map(str.rstrip, format_table(table)),
            "",
            f"Microseconds a step: the median (and quartiles) of {rounds} interleaved rounds.",
            "The ratio is dtf's speed over that of the fastest other contender.",
        ]
    )
