"""A fault ends in the right tensors, or soon in an error that names the peer, the device and the cause."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time

import pytest
from clusters import KIB, MIB, RDMA, device, total
from processes import IN_GUEST, wait_until

STEP_SIZE = 2 * MIB
PEER_TIMEOUT_SECONDS = 15 if IN_GUEST else 4


def counted(cluster, counter):
    return sum(total(stats, counter) for stats in cluster.together(cluster.living(), "node.stats"))


def await_steps(master, more):
    goal = master.call("steps.count") + more
    wait_until(lambda: master.call("steps.count") >= goal, "the steps go on")


@contextlib.contextmanager
def stepping(cluster):
    """Checks that every step gets the right tensors, and each of them once."""
    master = cluster["worker:0"]
    before = cluster.bytes_received()
    master.call("steps.start", STEP_SIZE)
    try:
        await_steps(master, 1)
        yield master
        await_steps(master, 2)
    finally:
        count = master.call("steps.stop")
    assert cluster.bytes_received() - before == 2 * STEP_SIZE * count


@pytest.mark.slow
def test_fork_and_system_do_not_disturb_steps(workers):
    cluster = workers.tested
    before = counted(cluster, "reconnects")
    with stepping(cluster) as master:
        for _ in range(1 if cluster.protocol == RDMA else 5):
            assert cluster.together([master, cluster["worker:1"]], "steps.run_children") == [[2, 3]] * 2
    assert counted(cluster, "reconnects") == before


@pytest.mark.guest
def test_steps_outlast_a_link_that_flaps(new_cluster):
    with new_cluster(worker=2) as cluster:
        cluster.serve(DTF_PEER_TIMEOUT_MS="60000")
        with stepping(cluster):
            subprocess.run(["ip", "link", "set", "rail0a", "down"], check=True)
            try:
                time.sleep(1)
            finally:
                subprocess.run(["ip", "link", "set", "rail0a", "up"], check=True)
        assert counted(cluster, "reconnects") > 0


@pytest.mark.slow
def test_a_peer_that_is_frozen_or_killed_is_named(new_cluster, protocol):
    source = device(0, "ps")

    def lost():
        error = master.call("failures.finish_bare_receive")
        assert error["type"] == "UnavailableError"
        path = f"rdma ({cluster.rdma_device('worker:0')} port" if protocol == RDMA else "shm ("
        # Earlier errors follow, as part of TensorFlow's recent log.
        line = next(line for line in error["message"].splitlines() if "ps:0" in line)
        assert line.startswith(f"lost ps:0 over {path}")
        return line

    with new_cluster(worker=1, ps=1) as cluster:
        master = cluster.serve(DTF_PEER_TIMEOUT_MS=str(1000 * PEER_TIMEOUT_SECONDS))
        master.call("failures.start_bare_receive", source)
        with cluster["ps:0"].frozen():
            assert f"nothing came from it for {PEER_TIMEOUT_SECONDS} s" in lost()

        assert master.call("graphs.pull", 8 * KIB, 1, source) == [(sum(range(KIB)), KIB - 1)]
        master.call("failures.start_bare_receive", source)
        cluster["ps:0"].kill()
        assert re.search("has died|stopped or died|on reconnecting", lost())


@pytest.mark.slow
def test_a_death_is_noticed_long_before_the_timeout_and_a_child_keeps_no_port(new_cluster):
    with new_cluster(worker=1, ps=1) as cluster:
        master = cluster.serve()
        master.call("failures.start_bare_receive", device(0, "ps"))
        child = cluster["ps:0"].call("steps.fork_a_sleeper")
        try:
            cluster["ps:0"].kill()
            host, port = cluster.jobs["ps"][0].split(":")
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((host, int(port)))
            error = master.call("failures.finish_bare_receive")
        finally:
            os.kill(child, signal.SIGKILL)
        assert error["type"] == "UnavailableError" and "lost ps:0" in error["message"]
        assert "nothing came from it" not in error["message"]
