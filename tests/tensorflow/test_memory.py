"""Large tensors move without a copy where TensorFlow's regions are registered, and still move where not."""

import pytest
from clusters import MIB, total
from processes import TaskError, wait_until

SIZE = 16 * MIB
LOCK_LIMIT = 8 * MIB


def pull(cluster, steps):
    count = SIZE // 8
    with cluster.moving(SIZE * steps):
        checks = cluster["worker:0"].call("graphs.pull", SIZE, steps)
    assert checks == [(count * (count - 1) // 2, count - 1)] * steps


def statistics(cluster):
    return cluster.together(cluster.living(), "node.stats")


@pytest.mark.slow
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


@pytest.mark.rdma
def test_without_a_writable_heap_payloads_land_in_slices(new_cluster):
    """One task is told by `configure`, and the other by the variable, which overrides that."""
    size = 2 * MIB

    def only_what_arrives_is_copied():
        before = [total(stats, "copied_bytes") for stats in statistics(cluster)]
        master.call("steps.start", size)
        wait_until(lambda: master.call("steps.count") > 0, "a step has run")
        arrived = size * master.call("steps.stop")
        after = [total(stats, "copied_bytes") for stats in statistics(cluster)]
        copied = [now - then for now, then in zip(after, before, strict=True)]
        assert min(copied) >= arrived
        return copied == [arrived] * 2

    with new_cluster(worker=2) as cluster:
        master, other = cluster.add("worker:0"), cluster.add("worker:1", DTF_WRITABLE_HEAP="0")
        master.call("node.configure_dtf", {"writable_heap": False})
        other.call("node.configure_dtf", {"writable_heap": True})
        cluster.together([master, other], "node.start_server")
        wait_until(only_what_arrives_is_copied, "the heap is registered for sending")


@pytest.mark.native
def test_a_setting_that_would_have_no_effect_is_refused(new_cluster):
    with new_cluster(worker=1) as cluster:
        task = cluster.add("worker:0")
        for name, value in (("writable_heap", "no"), ("peer_timeout_ms", 99), ("peer_timeout_ms", 1 << 32)):
            with pytest.raises(TaskError, match=f"configure: {name} is"):
                task.call("node.configure_dtf", {name: value})
        for variable in ("DTF_WRITABLE_HEAP", "DTF_PEER_TIMEOUT_MS"):
            task.call("node.set_environment", {variable: "never"})
            with pytest.raises(TaskError, match=f'read {variable}: "never"'):
                task.call("node.start_server")
            task.call("node.set_environment", {variable: ""})
        task.call("node.start_server")
        with pytest.raises(TaskError, match="call this earlier"):
            task.call("node.configure_dtf", {"writable_heap": False})


@pytest.mark.guest
def test_a_tensor_larger_than_the_locked_memory_limit(new_cluster):
    with new_cluster(worker=2) as cluster:
        cluster.serve(first=["node.limit_locked_memory", LOCK_LIMIT])
        pull(cluster, 2)
        assert all(0 < stats["registered_bytes"] <= LOCK_LIMIT for stats in statistics(cluster))
