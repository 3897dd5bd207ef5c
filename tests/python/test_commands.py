"""Python with `dtf serve` and `dtf pull`, the NumPy example, and the benchmark's row for small tensors."""

import json
import os
import re
import sys

import numpy as np
from programs import ANY_PORT, MIB, ROOT, Program, values_in, weights
from safetensors.numpy import load_file, save_file

import dtf

DTF = f"{os.environ['DTF_BUILD']}/bin/dtf"


def test_a_subscriber_follows_a_served_file(tmp_path):
    path = tmp_path / "model.safetensors"
    save_file(weights(1, MIB), path)
    with Program(DTF, "serve", "--listen", ANY_PORT, "--publish", path) as server:
        address = re.search(r"127\.0\.0\.1:\d+", server.line())[0]
        with dtf.Subscriber(address) as subscriber:
            got = subscriber.pull()
            assert values_in(got.tensors) == {1}
            save_file(weights(2, MIB), tmp_path / "next")
            (tmp_path / "next").rename(path)
            assert values_in(subscriber.pull(into=got.tensors, newer_than=got.version).tensors) == {2}


def test_dtf_pull_saves_a_publishers_weights(publisher, tmp_path):
    tied = np.arange(MIB, dtype=np.float32)
    sent = {"embedding": tied, "head": tied, "strided": tied.reshape(1024, -1).T, "step": np.int64(3)}
    publisher.publish(sent, version=3)
    with Program(DTF, "pull", "--from", publisher.address, "--out", tmp_path / "copy", "--json") as pull:
        assert json.loads(pull.finish())["version"] == 3
    np.testing.assert_equal(load_file(tmp_path / "copy"), sent)


def test_the_numpy_example():
    with Program(sys.executable, "-B", ROOT / "examples/weights_numpy.py", DTF_FALLBACK="0") as example:
        assert example.finish().count("over shm: the same predictions") == 6


def test_the_row_for_small_tensors_has_both_figures():
    flags = ["--rows=weights-small", "--rounds=1", "--bytes=100K", "--json"]
    with Program(sys.executable, "-B", ROOT / "perf/compare", *flags) as compare:
        (row,) = json.loads(compare.finish())["table"]
    assert [series["count"] for series in row["series"].values()] == [100, 100]
