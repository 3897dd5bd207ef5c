"""Prometheus' own checker accepts what `dtf status --prometheus` prints."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import SHM
from waiting import PATIENCE_SECONDS

USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
CACHE = Path(os.environ.get("DTF_CACHE", USER_CACHE / "dtf"))
PROMTOOL = shutil.which("promtool") or shutil.which("promtool", path=CACHE / "promtool")
if not PROMTOOL:
    pytest.exit("promtool is missing; run `scripts/install-deps test`", returncode=77)


def check(text):
    command = [PROMTOOL, "check", "metrics"]
    done = subprocess.run(
        command, input=text, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
    )
    return done.returncode, done.stdout + done.stderr


def test_a_node_that_waits_for_odd_names(dtf, stuck):
    text = dtf.status(stuck.address, "--prometheus")
    assert "dtf_pending_receive_age_seconds{" in text
    assert check(text) == (0, "")
    assert check(text.replace('\\"', '"'))[0] != 0


def test_a_server_with_a_peer_that_fell_back(dtf, model, out):
    server = dtf.serve(model)
    dtf.pull(server.address, out, config=SHM | {"fallback": True}).succeeds()
    text = dtf.status(server.address, "--prometheus")
    assert "dtf_peer_fallback_info{" in text
    assert check(text) == (0, "")
