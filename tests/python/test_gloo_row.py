"""perf/compare's rows for weights on one host. No figure is judged."""

import json
import sys

from programs import ROOT, Program
from waiting import PATIENCE_SECONDS


def test_every_contender_has_a_figure():
    flags = ["--rows=weights-shm", "--rounds=2", "--bytes=4M", "--json"]
    with Program(sys.executable, "-B", ROOT / "perf/compare", *flags) as compare:
        table = json.loads(compare.finish(4 * PATIENCE_SECONDS))["table"]
    assert [[len(series["mib_per_s"]) for series in row["series"].values()] for row in table] == [
        [2, 2, 2],
        [2, 2],
        [2, 2],
    ]
