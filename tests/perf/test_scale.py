"""Many nodes on one host. dtf-scale checks every value that they exchange."""

import json
import os
import subprocess
from pathlib import Path

import pytest

SCALE = Path(os.environ["DTF_BUILD"], "bin", "dtf-scale")
HOST = f"127.2.{os.getpid() >> 8 & 255}.{os.getpid() & 255}"
# gRPC starts and ends a few threads as it sees fit.
THREAD_SLACK = 6


def run(*arguments):
    return subprocess.run([SCALE, *arguments], capture_output=True, text=True, timeout=280, check=False)


def measure(nodes):
    done = run(str(nodes), "grpc+shm", HOST)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_64_nodes_connect_pass_the_barrier_and_all_reduce_with_no_thread_per_peer():
    few, many = measure(2), measure(64)
    assert many["nodes"] == 64
    assert many["per_peer"]["descriptors"] >= 2
    assert many["threads"] <= few["threads"] + THREAD_SLACK


@pytest.mark.parametrize(
    ("arguments", "named"), [((), "usage"), (("1", "grpc"), "usage"), (("2", "grpc+mpi"), "grpc+mpi")]
)
def test_bad_usage_is_named(arguments, named):
    done = run(*arguments)
    assert done.returncode == 2
    assert named in done.stderr
