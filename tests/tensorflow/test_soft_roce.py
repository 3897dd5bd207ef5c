"""What the guest's kernel sees of the traffic, and the RDMA_* variables."""

import contextlib
import socket
from pathlib import Path

import pytest
from c_nodes import ask_dtf, config_of
from clusters import KIB, MIB
from processes import TaskError

pytestmark = pytest.mark.guest

MTU = 4096
COUNTERS = {
    "packets sent": "infiniband/rxe1/ports/1/hw_counters/sent_pkts",
    "packets received": "infiniband/rxe0/ports/1/hw_counters/rcvd_pkts",
    "bytes on the rail": "net/rail0a/statistics/rx_bytes",
    "bytes over TCP": "net/lo/statistics/tx_bytes",
}
IPV4 = 0x0800
TYPE_OF_SERVICE = 1  # Its offset in the IP header.
OUT_OF_RANGE = {
    "RDMA_DEVICE": "no_such_device",
    "RDMA_DEVICE_PORT": "99",
    "RDMA_GID_INDEX": "200",
    "RDMA_QP_PKEY_INDEX": "99999",
    "RDMA_QP_QUEUE_DEPTH": "99999",
    "RDMA_QP_TIMEOUT": "99",
    "RDMA_QP_RETRY_COUNT": "99",
    "RDMA_QP_SL": "99",
    "RDMA_QP_MTU": "999",
    "RDMA_TRAFFIC_CLASS": "999",
}


def counters():
    return {name: int(Path("/sys/class", path).read_text()) for name, path in COUNTERS.items()}


@contextlib.contextmanager
def crossing_the_rail(payload):
    """From the task on end B to the one on end A."""
    before = counters()
    yield
    rise = {name: count - before[name] for name, count in counters().items()}
    assert min(rise["packets sent"], rise["packets received"]) >= payload // MTU
    assert rise["bytes on the rail"] >= payload
    assert rise["bytes over TCP"] < payload / 100


def test_recv_tensor_crosses_the_devices_and_not_tcp(workers):
    with crossing_the_rail(2 * 8 * MIB):
        workers.tested["worker:0"].call("graphs.pull", 8 * MIB, 2)


def test_recv_buf_crosses_the_devices_and_not_tcp(new_cluster):
    with new_cluster(worker=2) as cluster:
        tasks = [cluster.add(name) for name in cluster.ends]
        cluster.together(tasks, "collectives.join")
        with crossing_the_rail(8 * MIB):
            first, second = cluster.together(tasks, "collectives.all_reduce", 2 * MIB)
        assert first == second


def test_doctor_makes_a_transfer_from_a_task(new_cluster, protocol):
    with new_cluster(worker=1) as cluster:
        cluster.serve()
        report = ask_dtf(config_of(cluster, protocol), "doctor", "--peer", "worker:0")
        assert [rail["works"] for rail in report["peer"]["rails"]] == [True]


def test_the_variables_of_grpc_verbs_choose_the_path(new_cluster):
    settings = {
        "RDMA_DEVICE_PORT": "1",
        "RDMA_GID_INDEX": "1",
        "RDMA_QP_PKEY_INDEX": "0",
        "RDMA_QP_QUEUE_DEPTH": "64",
        "RDMA_QP_TIMEOUT": "18",
        "RDMA_QP_RETRY_COUNT": "5",
        "RDMA_QP_SL": "3",
        "RDMA_MTU": "1024",
        "RDMA_TRAFFIC_CLASS": "104",
    }
    with new_cluster(worker=2) as cluster, socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as tap:
        # Each gets the device that its address would not have chosen.
        master = cluster.serve("worker:0", RDMA_DEVICE="rxe1", **settings)
        cluster.serve("worker:1", RDMA_DEVICE="rxe0", **settings)
        tap.bind(("rail0b", IPV4))
        tap.settimeout(1)
        with cluster.moving(16 * KIB):
            master.call("graphs.pull", 16 * KIB, 1)
        (peer,) = master.call("node.stats")["peers"]
        assert peer["path"].startswith("rxe1 port 1, RoCE v2 GID 1, 192.0.2.2 to 192.0.2.1, MTU 1024,")
        packets = (tap.recv(2 * MTU) for _ in range(1000))
        payload = next(packet for packet in packets if len(packet) > 1024)
        assert len(payload) < 2048 and payload[TYPE_OF_SERVICE] == 104


@pytest.mark.slow
@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_a_variable_that_is_out_of_range_is_refused(new_cluster, name):
    value = OUT_OF_RANGE[name]
    with new_cluster(worker=1) as cluster, pytest.raises(TaskError, match=f"{name}={value}"):
        cluster.serve("worker:0", **{"RDMA_DEVICE": "rxe0", name: value})
