"""Large tensors move without a copy where TensorFlow's regions are registered, and still move where not."""

import pytest
from clusters import MIB, total
from processes import wait_until

SIZE = 16 * MIB
LOCK_LIMIT = 8 * MIB


def pull(cluster, steps):
    count = SIZE // 8
    with cluster.moving(SIZE * steps):
        checks = cluster["worker:0"].call("graphs.pull", SIZE, steps)
    assert checks == [(count * (count - 1) // 2, count - 1)] * steps


def statistics(cluster):
    return cluster.together(cluster.living(), "node.stats")


def test_dtf_is_imported_after_the_first_op(new_cluster):
    with new_cluster(worker=2) as cluster:
        cluster.serve(first=["node.run_an_op"])
        pull(cluster, 2)


@pytest.mark.rdma
def test_registered_regions_need_no_copy_and_no_further_registration(new_cluster):
    def costs():
        return [
            (total(stats, "copied_bytes") // MIB, stats["registrations"]) for stats in statistics(cluster)
        ]

    def steps_cost_nothing():
        before = costs()
        pull(cluster, 3)
        return costs() == before

    with new_cluster(worker=2) as cluster:
        cluster.serve()
        # A new region is registered in the background, so the first steps may be ahead of it.
        wait_until(steps_cost_nothing, "steps copy and register nothing")
        assert all(stats["registered_bytes"] >= SIZE for stats in statistics(cluster))


@pytest.mark.guest
def test_a_tensor_larger_than_the_locked_memory_limit(new_cluster):
    with new_cluster(worker=2) as cluster:
        cluster.serve(first=["node.limit_locked_memory", LOCK_LIMIT])
        pull(cluster, 2)
        assert all(0 < stats["registered_bytes"] <= LOCK_LIMIT for stats in statistics(cluster))
