"""Collectives and training under MultiWorkerMirroredStrategy, whose payloads go by RecvBuf."""

import pytest
from clusters import MIB
from processes import PATIENCE_SECONDS, wait_until

# A ring that is still starting when its timeout passes uses the op's freed context, so this is ample for a
# loaded machine to get it as far as waiting for the peer.
TIMEOUT_SECONDS = 3


def join(cluster, *arguments):
    return cluster.together([cluster.add(name) for name in cluster.ends], "collectives.join", *arguments)


def kill_all(cluster):
    """Nothing shows when TensorFlow has unwound a ring that timed out, and an exit before that can crash."""
    for task in cluster.living():
        task.kill()


def on_all(twins, function, *arguments, moving):
    """Gives the result, which every worker must agree on."""

    def scenario(cluster):
        with cluster.moving(moving):
            return cluster.together(cluster.living(), function, *arguments)

    first, *others = twins.same(scenario)
    assert all(other == first for other in others)
    return first


@pytest.fixture(scope="module", params=[2, pytest.param(3, marks=pytest.mark.slow)])
def group(request, new_twins):
    with new_twins(worker=request.param) as twins:
        twins.same(join)
        yield twins


@pytest.mark.parametrize(
    ("count", "dtype", "width"),
    [(1, "float32", 4), (1001, "float16", 2), (7, "int64", 8), (MIB + 3, "float32", 4)],
)
def test_all_reduce(group, count, dtype, width):
    result = on_all(group, "collectives.all_reduce", count, dtype, moving=2 * count * width)
    assert result[:2] == (dtype, (count,))


@pytest.mark.slow
def test_all_gather_of_unequal_parts(group):
    expected = [[i, i] for i in range(len(group.tested.ends)) for _ in range(i + 1)]
    assert on_all(group, "collectives.gather", moving=8 * len(expected)) == expected


def test_training_gives_the_same_weights(group):
    width, steps = 256, 5
    losses, _ = on_all(group, "training.mirrored", width, steps, moving=2 * steps * 4 * width**2)
    assert losses == sorted(losses, reverse=True) and losses[-1] < 0.9 * losses[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "expected"), [("absent", "DeadlineExceededError"), ("killed", "UnavailableError")]
)
def test_an_all_reduce_fails_without_its_peer(new_twins, fault, expected):
    def scenario(cluster):
        join(cluster)
        cluster.together(cluster.living(), "collectives.all_reduce", 1000)
        if fault == "killed":
            cluster["worker:1"].kill()
        timeout = TIMEOUT_SECONDS if fault == "absent" else 0
        error = cluster["worker:0"].call("collectives.all_reduce_fails", 1000, timeout)
        if timeout:
            kill_all(cluster)
        return error["type"]

    with new_twins(worker=2) as twins:
        assert twins.same(scenario) == expected


@pytest.mark.slow
@pytest.mark.native
def test_an_all_reduce_is_over_when_it_times_out_on_a_frozen_peer(new_cluster):
    """The timeout frees the op's context, so the ring must be aborted before the op returns.

    That includes its send, though the frozen peer has asked for the chunk and will never acknowledge it.
    """

    def pending_receives(task):
        return task.call("node.stats")["pending_receives"]

    with new_cluster(worker=2) as cluster:
        join(cluster, 1000 * PATIENCE_SECONDS)
        cluster.together(cluster.living(), "collectives.all_reduce", MIB)
        survivor, peer = cluster["worker:0"], cluster["worker:1"]
        peer.call("collectives.start_all_reduce", MIB)
        wait_until(lambda: pending_receives(peer) > 0, "the peer asks for its first chunk")
        with peer.frozen():
            error = survivor.call("collectives.all_reduce_fails", MIB, TIMEOUT_SECONDS)
            assert error["type"] == "DeadlineExceededError"
            assert "Aborting RingReduce" in survivor.output()
            wait_until(lambda: pending_receives(survivor) == 0, "the survivor's receives have ended")
            peer.kill()
        assert survivor.call("node.run_an_op") == MIB
        kill_all(cluster)
