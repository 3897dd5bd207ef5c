"""Pulls in the Soft-RoCE guest, where the kernel's counters can be trusted and faults can be made."""

import os
import signal
from pathlib import Path

import pytest
from checkpoints import MIB, payload_size, same_bytes, write_model
from harness import VIAS, as_nobody
from waiting import PATIENCE_SECONDS, wait_until

MTU = 4096
LOCK_LIMIT = 8 * MIB
AS_NOBODY = as_nobody(LOCK_LIMIT)
LAYERS = {f"layer.{i}": ("F32", [4**i]) for i in range(12)}

COUNTERS = {
    "packets sent": "infiniband/rxe0/ports/1/hw_counters/sent_pkts",
    "packets received": "infiniband/rxe1/ports/1/hw_counters/rcvd_pkts",
    "bytes on the rail": "net/rail0b/statistics/rx_bytes",
    "bytes over TCP": "net/lo/statistics/tx_bytes",
    **{
        f"{device} {name}": f"infiniband/{device}/ports/1/hw_counters/{name}"
        for device in ("rxe0", "rxe1")
        for name in ("rcvd_rnr_err", "send_rnr_err")
    },
}


def counter(name):
    return int(Path("/sys/class", COUNTERS[name]).read_text())


def test_the_payload_crosses_the_devices_and_not_tcp(rdma, tmp_path, out):
    model = write_model(tmp_path / "model", LAYERS)
    payload = payload_size(LAYERS)
    server = rdma.serve(model)
    for via in VIAS:
        before = {name: counter(name) for name in COUNTERS}
        result = rdma.pull(server.address, out, "--via", via, "--json").result()
        rise = {name: counter(name) - before[name] for name in COUNTERS}
        assert same_bytes(out, model)
        assert (result["transport"], result["grpc_payload_bytes"], result["bytes"]) == ("rdma", 0, payload)
        assert min(rise["packets sent"], rise["packets received"]) >= payload // MTU
        assert rise["bytes on the rail"] >= payload
        assert 0 < rise["bytes over TCP"] < payload / 100
        assert not any(count for name, count in rise.items() if "rnr" in name), rise
        out.unlink()


@pytest.fixture
def long_pull(rdma, tmp_path, precious):
    """Starts a pull, and returns when the first tenth or so has crossed."""
    model = write_model(tmp_path / "large.safetensors", {"t": ("U8", [128 * MIB])}, sparse=True)
    server = rdma.serve(model)

    def start(*arguments):
        under_way = counter("bytes on the rail") + 8 * MIB
        pull = rdma.pull(server.address, precious, *arguments)
        wait_until(lambda: counter("bytes on the rail") > under_way or pull.poll() is not None)
        assert pull.poll() is None, pull.stderr.read()
        return model, server, pull

    return start


def test_a_killed_server_is_noticed_well_before_the_timeout(long_pull):
    _, server, pull = long_pull("--timeout", 10 * PATIENCE_SECONDS, "--reconnect", 0)
    server.kill()
    server.wait()
    pull.fails("ps:0")


def test_a_frozen_server_runs_out_the_timeout(long_pull):
    _, server, pull = long_pull("--timeout", 4, "--via", "recv-buf")
    server.send_signal(signal.SIGSTOP)
    pull.fails("ps:0")
    server.send_signal(signal.SIGCONT)


def test_a_server_outlives_a_killed_puller_and_a_truncated_file(long_pull):
    _, _, pull = long_pull()
    pull.kill()
    pull.wait()
    model, server, pull = long_pull()
    os.truncate(model, MIB)
    pull.fails(model.name)
    assert server.poll() is None


def test_a_file_larger_than_the_lock_limit_as_an_ordinary_user(rdma, public_folder):
    assert payload_size(LAYERS) > 2 * LOCK_LIMIT
    model = write_model(public_folder / "model", LAYERS)
    server = rdma.serve(model, prefix=AS_NOBODY)
    for via in VIAS:
        result = rdma.pull(
            server.address, public_folder / via, "--via", via, "--json", prefix=AS_NOBODY
        ).result()
        assert (result["transport"], result["grpc_payload_bytes"]) == ("rdma", 0)
        assert same_bytes(public_folder / via, model)


def test_a_server_pins_no_more_than_its_control_group_has_left(rdma, tmp_path, out):
    group = Path("/sys/fs/cgroup", tmp_path.name)
    (group.parent / "cgroup.subtree_control").write_text("+memory")
    group.mkdir()
    (group / "memory.max").write_text(str(100 * MIB))
    # Files here are in memory. A sparse one has no pages until they are pinned, at the server's cost.
    model = write_model(tmp_path / "model", {"weights": ("U8", [45 * MIB])}, sparse=True)
    ballast = tmp_path / "ballast"
    script = f'echo $$ >{group}/cgroup.procs && head -c {65 * MIB} /dev/zero >{ballast} && exec "$@"'
    server = rdma.serve(model, prefix=["sh", "-c", script, "sh"])
    assert rdma.pull(server.address, out, "--json").result()["transport"] == "rdma"
    assert same_bytes(out, model)
    assert server.poll() is None
    assert "oom_kill 0" in (group / "memory.events").read_text()
