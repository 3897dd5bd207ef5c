"""The benchmark of relays, which compares every copy with the model."""

import subprocess
import sys
from pathlib import Path

RELAYS = Path(__file__).resolve().parents[2] / "perf" / "relays"


def test_copies_over_shaped_links_are_right_even_if_some_readers_are_killed():
    arguments = ["--readers", "4", "--mib", "8", "--rounds", "1"]
    done = subprocess.run(
        [sys.executable, "-B", RELAYS, *arguments], capture_output=True, text=True, timeout=280
    )
    assert done.returncode == 0, done.stderr
    assert "4 that relay" in done.stdout and "a quarter killed midway" in done.stdout
