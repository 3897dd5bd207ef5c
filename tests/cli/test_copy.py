"""Pulls that succeed, over gRPC."""

import contextlib
import os
import pty
import time

import pytest
import safetensors
from checkpoints import EVERY_KIND, MIB, contents, payload_size, same_bytes, write_model, write_sharded
from harness import GRPC, VIAS, free_address


@pytest.mark.parametrize("via", VIAS)
def test_every_dtype_scalars_and_empty_tensors(dtf, model, out, via):
    out.write_bytes(b"old")
    pull = dtf.pull(dtf.serve(model).address, out, "--via", via, "--json")
    result = pull.result()
    assert same_bytes(out, model)
    assert os.listdir(out.parent) == [out.name]
    assert (result["tensors"], result["bytes"]) == (len(EVERY_KIND), payload_size(EVERY_KIND))
    assert result["transport"] == "grpc"
    assert result["grpc_payload_bytes"] >= result["bytes"]
    assert pull.complaints == ""
    read = safetensors.deserialize(out.read_bytes())
    assert {name: (tensor["dtype"], tensor["shape"]) for name, tensor in read} == EVERY_KIND


@pytest.mark.parametrize("via", VIAS)
@pytest.mark.parametrize(
    "tensors",
    [
        pytest.param({}, id="no tensors"),
        pytest.param({f"t{i}": ("U8", [i % 97]) for i in range(1500)}, id="more than are in flight"),
        pytest.param({f"t{i}": ("U8", [3 * MIB + i]) for i in range(13)}, id="more than the ring holds"),
        pytest.param(
            dict.fromkeys(
                ["", "a;b;c;d;0:0", "重み\n\x1b", "x" * 4000, "x" * 4001, "__dtf__/manifest"], ("F32", [9])
            ),
            id="awkward names",
        ),
    ],
)
def test_unusual_models(dtf, tmp_path, out, tensors, via):
    model = write_model(tmp_path / "weights", tensors)
    summary = f"pulled {len(tensors)} tensors" if tensors else "pulled 1 file"
    assert summary in dtf.pull(dtf.serve(model).address, out, "--via", via).succeeds()
    assert same_bytes(out, model)


@pytest.mark.parametrize("via", VIAS)
def test_a_sharded_folder(dtf, tmp_path, out, via):
    folder = write_sharded(tmp_path / "source")
    write_sharded(folder / "same" / "names")
    (folder / "empty.txt").touch()
    result = dtf.pull(dtf.serve(folder).address, f"{out}/", "--via", via, "--json").result()
    assert contents(out) == contents(folder)
    assert os.listdir(out.parent) == [out.name]
    assert (result["tensors"], result["bytes"], result["files"]) == (4, 4000, 9)


def test_several_pullers_share_one_config_and_task(dtf, model, tmp_path):
    cluster = {"ps": [dtf.serve(model).address], "worker": [free_address()]}
    config = dtf.config(None, {"cluster": cluster, "task": {"type": "worker", "index": 0}, **GRPC})
    copies = [tmp_path / f"copy{i}" for i in range(4)]
    pulls = [dtf.start("pull", "--config", config, "--from", "ps:0", "--out", copy) for copy in copies]
    for pull, copy in zip(pulls, copies, strict=True):
        pull.succeeds()
        assert same_bytes(copy, model)


def test_pull_waits_for_the_server_and_does_not_count_the_wait(dtf, model, out):
    address, delay = free_address(), 2
    started = time.monotonic()
    pull = dtf.pull(address, out, "--json")
    # The late start is the stimulus. The bound below is measured, so it holds on a machine of any speed.
    time.sleep(delay)
    dtf.serve(model, address=address)
    assert 0 < pull.result()["seconds"] < time.monotonic() - started - delay
    assert same_bytes(out, model)


def test_without_a_working_plugin_the_payload_falls_back(dtf, model, out):
    pull = dtf.start("pull", "--from", dtf.serve(model).address, "--out", out, "--json")
    result = pull.result()
    assert same_bytes(out, model)
    assert result["transport"] == "grpc"
    assert result["fallback_reason"]
    assert pull.complaints.count("\n") == 1


def test_a_terminal_gets_a_progress_bar(dtf, model, out):
    screen, terminal = pty.openpty()
    pull = dtf.pull(dtf.serve(model).address, out, stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while chunk := reader.read(4096):
            shown += chunk
    pull.succeeds()
    assert b"100% [####" in shown
    assert shown.endswith(b"\r\x1b[K")
