"""TensorFlow loads the copy that `dtf pull` makes of each of its formats, and gets the newest weights."""

import os

import pytest
from c_nodes import ask_dtf, config_of, needs_c_nodes, serving

pytestmark = [needs_c_nodes, pytest.mark.native]


@pytest.fixture(scope="module")
def cluster(new_cluster):
    with new_cluster(worker=1, ps=1) as running:
        running.add("worker:0")
        yield running


@pytest.mark.parametrize("form", ["saved_model", "checkpoint", "keras"])
def test_a_copy_is_made_and_updated(cluster, protocol, tmp_path, form):
    worker, source, copy = cluster["worker:0"], tmp_path / "source", tmp_path / "copy"
    source.mkdir()
    with serving(cluster, "ps:0", protocol, source):
        for weight in (1.0, 2.0):
            worker.call("saving.save", form, str(source), weight)
            result = ask_dtf(
                config_of(cluster, protocol), "pull", "--from", "ps:0", "--out", copy, "--delete"
            )
            assert result["grpc_payload_bytes"] == 0
            assert sorted(os.listdir(copy)) == sorted(os.listdir(source))
            # So that no path in the copy can lead back to it.
            source.rename(tmp_path / "away")
            assert worker.call("saving.load_weight", form, str(copy)) == weight
            (tmp_path / "away").rename(source)
