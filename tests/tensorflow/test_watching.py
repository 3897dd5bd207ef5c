"""A TensorFlow task that is stuck says what it waits for, also to `dtf status`."""

import re

import pytest
from c_nodes import ask_dtf, config_of, needs_c_nodes, run_dtf
from clusters import PLAIN, device
from processes import wait_until

pytestmark = [needs_c_nodes, pytest.mark.native]


def test_a_stuck_task_explains_itself(new_cluster):
    with new_cluster(worker=1, ps=1) as cluster:
        master = cluster.serve()
        master.call("failures.start_bare_receive", device(0, "ps"))
        wait_until(lambda: master.call("node.stats")["pending_receives"] == 1, "one receive is left")
        own = master.call("node.stats")
        asked = ask_dtf(config_of(cluster, PLAIN), "status", "--of", "worker:0")
        assert (asked["task"], asked["grpc_calls"]) == ("worker:0", own["grpc_calls"])
        for stats in (own, asked):
            (receive,) = stats["oldest_pending"]
            assert ";never_sent;" in receive["name"] and receive["peer"] == "ps:0"
            (peer,) = stats["peers"]
            assert sum(peer["latency"]["buckets"]) == peer["tensors_received"] > 0
            assert peer["errors"] == 0

        cluster["ps:0"].kill()
        master.call("failures.finish_bare_receive")
        after = master.call("node.stats")
        (peer,) = after["peers"]
        assert (after["pending_receives"], peer["errors"]) == (0, 1)
        assert "never_sent" in peer["last_error"]
        wait_until(lambda: "dtf: info: worker:0: lost ps:0" in master.output(), "the loss is logged")
        assert len(re.findall("dtf: info: worker:0 connected to ps:0 over shm", master.output())) == 1


def test_a_stock_server_has_no_statistics(new_cluster):
    with new_cluster(worker=1) as cluster:
        cluster.serve(protocol=PLAIN)
        status, _, message = run_dtf(config_of(cluster, PLAIN), "status", "--of", "worker:0")
        assert status == 1 and "nor a TensorFlow server with the protocol" in message
