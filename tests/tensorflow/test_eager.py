"""Remote eager execution. The client is a member of the cluster, and runs the same protocol."""

import pytest
from clusters import device
from processes import IN_GUEST, TaskError

SQUARE = [[7, 10], [15, 22]]
SQUARE_BYTES = 16
MODES = [pytest.param(True, id="sync", marks=pytest.mark.slow), pytest.param(False, id="async")]


def connect(cluster, synchronous, jobs, **environment):
    client = cluster.add("client:0", **environment)
    client.call("eager.connect", jobs, synchronous)
    return client


def squares(cluster, job, index):
    with cluster.moving(SQUARE_BYTES):
        return cluster["client:0"].call("eager.square", job, index) == (SQUARE, device(index, job))


@pytest.fixture(scope="module", params=MODES)
def connected(request, new_twins):
    with new_twins(worker=3, client=1) as twins:
        twins.serve("worker:0", "worker:1", "worker:2")
        twins.same(lambda cluster: connect(cluster, request.param, cluster.jobs).name)
        yield twins


def test_an_op_runs_on_a_remote_task(connected):
    assert connected.same(lambda cluster: squares(cluster, "worker", 1))


@pytest.mark.slow
@pytest.mark.parametrize("remotely", [True, False], ids=["remote", "local"])
@pytest.mark.parametrize("as_function", [False, True], ids=["op", "function"])
def test_inputs_on_other_tasks_are_copied_unasked(connected, as_function, remotely):
    size = 128
    function = "eager.multiply_inputs_from_elsewhere"
    result = connected.call(function, size, as_function, remotely, task="client:0", moving=2 * 4 * size**2)
    assert result == ([6 * size], [size, size], device(0, "worker" if remotely else "client"))


@pytest.mark.slow
@pytest.mark.parametrize("synchronous", MODES)
def test_the_context_is_torn_down_under_a_large_op(new_twins, synchronous):
    def scenario(cluster):
        workers = {"worker": cluster.jobs["worker"]}
        cluster.serve("worker:0", "worker:1", jobs=workers)
        client = connect(cluster, synchronous, workers)
        # Under emulation a larger op outlasts the test, and even a stock worker then crashes as it exits.
        client.call("eager.tear_down_under_a_large_op", 128 if IN_GUEST else 1024)
        client.exits_cleanly()
        with cluster.moving(32):
            return cluster["worker:0"].call("graphs.pull", 32, 1)

    with new_twins(worker=2, client=1) as twins:
        assert twins.same(scenario) == [(6, 3)]


@pytest.mark.slow
@pytest.mark.parametrize("synchronous", MODES)
def test_the_cluster_is_replaced_by_one_with_other_names(new_twins, synchronous):
    def scenario(cluster):
        old, new = ({job: cluster.jobs[job]} for job in ("old", "new"))
        cluster.serve("old:0", jobs=old)
        cluster.serve("new:0", jobs=new)
        client = connect(cluster, synchronous, old)
        before = squares(cluster, "old", 0)
        client.call("eager.replace_cluster", new, cluster.reserve("client:0"))
        error = client.call("eager.square_fails", "old", 0)
        return before, error["type"], "/job:old" in error["message"], squares(cluster, "new", 0)

    with new_twins(client=1, old=1, new=1) as twins:
        assert twins.same(scenario) == (True, "InvalidArgumentError", True, True)


@pytest.mark.slow
@pytest.mark.parametrize("synchronous", MODES)
def test_the_cluster_is_updated_in_place(new_twins, synchronous):
    def scenario(cluster):
        first, second, absent = cluster.jobs["worker"]
        cluster.serve("worker:0", "worker:1", jobs={"worker": [first, second]})
        client = connect(cluster, synchronous, {"worker": [first]}, GRPC_FAIL_FAST="TRUE")
        before = squares(cluster, "worker", 0)
        client.call("eager.update_cluster", {"worker": [first]})
        unchanged = squares(cluster, "worker", 0)
        with pytest.raises(TaskError) as refusal:
            client.call("eager.update_cluster", {"worker": {0: first, 2: absent}})
        client.call("eager.update_cluster", {"worker": [first, second]})
        return (
            refusal.value.type,
            before,
            unchanged,
            squares(cluster, "worker", 0),
            squares(cluster, "worker", 1),
        )

    with new_twins(client=1, worker=3) as twins:
        assert twins.same(scenario) == ("UnavailableError", True, True, True, True)
