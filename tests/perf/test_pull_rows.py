"""perf/compare's rows that copy a model, and perf/mirror-scale. No figure is judged."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from perf_program import ROOT, RUN_SECONDS

from comparison.errors import ComparisonError
from comparison.mirror import verify

if not shutil.which("rsync"):
    pytest.exit("rsync is missing; run `scripts/install-deps perf`", returncode=77)


def output_of(program, *arguments):
    command = [sys.executable, ROOT / "perf" / program, *arguments]
    return subprocess.check_output(command, text=True, timeout=RUN_SECONDS)


def test_every_row_has_a_figure_from_every_contender(tmp_path):
    (tmp_path / "weights.bin").write_bytes(os.urandom(3 << 20))
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / ".env").write_text("dtf would leave this out, and rsync would not")
    output = output_of("compare", "--rows=pull-shm", "--rounds=2", "--model", tmp_path, "--json")
    table = json.loads(output)["table"]
    assert [row["target"]["ratio"] for row in table] == [2, 2, None, 1, 1, None, None]
    for row in table:
        target = row["target"]
        assert target["size"] == (3 << 20) + 2
        assert list(row["series"]) == [target["ours"], *target["peer_modes"]]
        assert all(len(series["mib_per_s"]) == 2 for series in row["series"].values())


def test_a_copy_that_differs_is_named(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "weights.bin").write_text(name)
    with pytest.raises(ComparisonError, match=r"weights\.bin"):
        verify(tmp_path / "a", tmp_path / "b")


def test_mirror_scale_reports_every_case():
    report = output_of("mirror-scale", "--files=3", "--tensors=100", "--rounds=1")
    assert all(part in report for part in ("3 files", "30 files", "100 tensors", "bytes for each tensor"))
