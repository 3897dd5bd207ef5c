"""Medians and spreads, and how they and sizes are written."""

import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Spread:
    median: float
    lower_quartile: float
    upper_quartile: float
    rounds: list[float]


def spread_of(values: list[float]) -> Spread:
    lower, median, upper = statistics.quantiles(values, method="inclusive") if len(values) > 1 else values * 3
    return Spread(median, lower, upper, values)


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
