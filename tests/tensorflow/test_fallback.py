"""A peer that can't use the transport: gRPC after one warning, or an error where fallback is off."""

import os

import pytest
from clusters import AUTO, KIB, PLAIN, RDMA, total
from processes import TaskError, wait_until

SIZE = 256 * KIB
STEPS = 3
PULLED = [(sum(range(SIZE // 8)), SIZE // 8 - 1)] * STEPS
WARNING = "dtf: warning: "
NO_DEVICE = {"protocol": RDMA, "first": ("node.hide_devices",)}
PEERS = {"plain": {"protocol": PLAIN}, "device-less": {**NO_DEVICE, "DTF_FALLBACK": "1"}}


needs_hiding = pytest.mark.skipif(
    os.path.exists("/dev/infiniband") and os.geteuid() != 0, reason="only root can hide this host's devices"
)
each_peer = pytest.mark.parametrize(
    "peer", ["plain", pytest.param("device-less", marks=[needs_hiding, pytest.mark.slow])]
)


def warnings(task):
    return [line for line in task.output().splitlines() if WARNING in line]


def only_warning(task):
    """Another thread writes the log, perhaps after the step has ended."""
    wait_until(lambda: warnings(task), f"{task.name} warns")
    (warning,) = warnings(task)
    return warning


@each_peer
def test_payloads_go_over_grpc_after_one_warning(new_cluster, peer):
    with new_cluster(worker=2) as cluster:
        master = cluster.serve("worker:0", DTF_FALLBACK="1")
        other = cluster.serve("worker:1", **PEERS[peer])
        assert master.call("graphs.pull", SIZE, STEPS) == PULLED
        (entry,) = master.call("node.stats")["peers"]
        assert entry["transport"] == "grpc" and entry["fallback_reason"]
        assert entry["grpc_payload_bytes"] == entry["bytes_received"] == SIZE * STEPS

        ((went, came),) = master.call("tensors.shapes", [(SIZE,)])
        assert went == came
        assert entry["task"] in only_warning(master)
        assert not warnings(other) if peer == "plain" else only_warning(other)


@each_peer
def test_it_is_an_error_where_fallback_is_off(new_cluster, peer):
    with new_cluster(worker=2) as cluster:
        master = cluster.serve("worker:0")
        cluster.serve("worker:1", **PEERS[peer])
        with pytest.raises(TaskError, match=r"FailedPreconditionError(?s:.*)fallback to gRPC is off"):
            master.call("graphs.pull", SIZE, 1)
        assert total(master.call("node.stats"), "bytes_received") == 0


@needs_hiding
def test_a_server_without_a_device_is_refused_where_fallback_is_off(new_cluster):
    with new_cluster(worker=1) as cluster, pytest.raises(TaskError, match="no RDMA device"):
        cluster.serve("worker:0", **NO_DEVICE)


@pytest.mark.slow
def test_an_all_reduce_with_a_plain_peer(new_cluster):
    with new_cluster(worker=2) as cluster:
        tasks = [cluster.add("worker:0", DTF_FALLBACK="1"), cluster.add("worker:1", protocol=PLAIN)]
        cluster.together(tasks, "collectives.join")
        ours, theirs = cluster.together(tasks, "collectives.all_reduce", SIZE // 4)
        assert ours == theirs
        assert total(tasks[0].call("node.stats"), "grpc_payload_bytes") >= SIZE
        assert only_warning(tasks[0])


@pytest.mark.slow
def test_one_plain_peer_leaves_the_others_on_the_transport(new_cluster, protocol):
    with new_cluster(worker=3) as cluster:
        master = cluster.serve("worker:0", "worker:1", DTF_FALLBACK="1")
        cluster.serve("worker:2", protocol=PLAIN)
        assert master.call("graphs.chain_of_three", 3) == [0, 3, 6]
        assert master.call("graphs.pull", SIZE, STEPS) == PULLED
        peers = {entry["transport"]: entry for entry in master.call("node.stats")["peers"]}
        entry = peers[protocol.removeprefix("grpc+")]
        assert (entry["bytes_received"], entry["grpc_payload_bytes"]) == (SIZE * STEPS, 0)
        assert peers["grpc"]["bytes_received"] == 12


@pytest.mark.native
@pytest.mark.parametrize("peer", [AUTO, "grpc+shm"])
def test_auto_uses_shared_memory_on_one_host_without_a_warning(new_cluster, peer):
    with new_cluster(worker=2) as cluster:
        tasks = [cluster.serve("worker:0", protocol=AUTO), cluster.serve("worker:1", protocol=peer)]
        with cluster.moving(SIZE * STEPS):
            assert tasks[0].call("graphs.pull", SIZE, STEPS) == PULLED
    assert not any(map(warnings, tasks))


@pytest.mark.rdma
def test_auto_goes_on_to_rdma_with_its_variables(new_cluster):
    with new_cluster(worker=2) as cluster:
        master = cluster.serve("worker:0", protocol=AUTO, RDMA_QP_MTU="512")
        cluster.serve("worker:1")
        with cluster.moving(SIZE * STEPS):
            assert master.call("graphs.pull", SIZE, STEPS) == PULLED
        assert all("MTU 512" in entry["path"] for entry in master.call("node.stats")["peers"])
