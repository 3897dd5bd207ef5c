"""perf/compare's rows of small all-reduces, and the processes that they start."""

import contextlib
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from perf_program import DTF_PERF, ROOT, RUN_SECONDS

from comparison import all_reduce
from comparison.busy_cores import busy_cores
from comparison.errors import ComparisonError
from comparison.groups import OnThisHost, Plan
from comparison.hosts import Host
from comparison.targets import select_targets


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@pytest.mark.parametrize(("kind", "over_shm"), [("busy-shm", [True, False]), ("idle-shm", [True, True])])
def test_a_row_has_a_figure_from_both_contenders(monkeypatch, kind, over_shm):
    monkeypatch.setattr(all_reduce, "RUN_SECONDS", 0.02)
    with contextlib.ExitStack() as cleanup:
        host = OnThisHost(cleanup, Plan(2, None, Path(DTF_PERF), [], Path()))
        [result] = host.measure(select_targets([kind], None))
        assert not children_of(os.getpid())
    assert result.rounds == 2 and result.ratio > 0
    assert [series.path.startswith("process") for series in result.series.values()] == over_shm


def test_each_core_has_a_loop_and_one_that_ends_early_fails_the_row():
    with pytest.raises(ComparisonError, match="ended early"), busy_cores(Host()) as loops:
        pinned = [os.sched_getaffinity(loop.pid) for loop in loops]
        assert pinned == [{core} for core in sorted(os.sched_getaffinity(0))]
        loops[0].kill()
        loops[0].wait()
    assert not children_of(os.getpid())


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["terminated", "killed"])
def test_its_processes_share_a_token_and_end_with_the_command(ending):
    command = [sys.executable, ROOT / "perf" / "compare", "--rows=busy-shm"]
    expected = len(os.sched_getaffinity(0)) + 2
    with subprocess.Popen(command, env=os.environ | {"DTF_TOKEN": ""}) as compare:
        try:
            while len(children := children_of(compare.pid)) < expected:
                with pytest.raises(subprocess.TimeoutExpired):
                    compare.wait(0.02)
            handles = [os.pidfd_open(child) for child in children]
            # The newest may not have its own environment yet.
            environments = [Path(f"/proc/{child}/environ").read_bytes() for child in children[:-1]]
        finally:
            compare.send_signal(ending)
    for handle in handles:
        assert select.select([handle], [], [], RUN_SECONDS)[0]
        os.close(handle)
    [token] = {
        entry for text in environments for entry in text.split(b"\0") if entry.startswith(b"DTF_TOKEN=")
    }
    assert token != b"DTF_TOKEN="
