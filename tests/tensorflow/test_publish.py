"""C nodes and `dtf pull` fetch what a TensorFlow task publishes, over the plugin and over gRPC."""

import contextlib
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from c_nodes import (
    DtfError,
    Receiver,
    ask_dtf,
    config_of,
    digest,
    needs_c_nodes,
    read_safetensors,
    run_dtf,
    serving,
    write_safetensors,
)
from clusters import KIB, MIB, PLAIN, total
from processes import TaskError, wait_until

pytestmark = needs_c_nodes

INVALID_ARGUMENT, DEADLINE_EXCEEDED, NOT_FOUND = 3, 4, 5
FAILED_PRECONDITION, ABORTED, OUT_OF_RANGE, UNAVAILABLE = 9, 10, 11, 14
UINT8 = 4
ABOVE_A_MESSAGE = 17 * MIB + 1


@contextlib.contextmanager
def failing(code, text=None):
    with pytest.raises(DtfError, match=text) as caught:
        yield
    assert caught.value.code == code


@pytest.fixture(scope="module")
def cluster(new_cluster):
    with new_cluster(worker=1) as running:
        running.serve(DTF_FALLBACK="1")
        yield running


@pytest.fixture
def job(cluster):
    yield cluster["worker:0"]
    cluster["worker:0"].call("mixed.unpublish_all")


@pytest.fixture(scope="module", params=["plugin", "grpc"])
def config(request, cluster, protocol):
    return config_of(cluster, protocol if request.param == "plugin" else PLAIN)


@pytest.fixture(scope="module")
def receiver(config):
    with contextlib.closing(Receiver(config, "worker:0")) as running:
        yield running


@pytest.mark.native
def test_a_receive_over_grpc_waits_longer_than_tensorflow_puts_up_with_pings(job, cluster):
    receiver = Receiver(config_of(cluster, PLAIN), "worker:0")
    with contextlib.closing(receiver), failing(DEADLINE_EXCEEDED):
        receiver.tensor("never", timeout_ms=25_000)


@pytest.mark.native
def test_a_pull_takes_nothing_from_tensorflow_unless_it_admits_anyone(job, cluster, tmp_path):
    job.call("mixed.publish_bytes", "w", b"abcd")
    pull = "pull", "--from", cluster.jobs["worker"][0], "--out", tmp_path / "out"
    status, _, message = run_dtf(None, *pull)
    assert status == 1 and '"admit": "anyone"' in message
    assert ask_dtf(None, *pull, "--admit", "anyone")["bytes"] == 4


@pytest.mark.native
def test_a_node_that_takes_a_tasks_name_supplies_nothing(new_cluster, protocol, tmp_path):
    model = write_safetensors(tmp_path / "model", {"w": ("U8", [4], b"real")})
    with new_cluster(worker=1, ps=1, other=1) as cluster, serving(cluster, "ps:0", protocol, model):
        jobs = {job: cluster.jobs[job] for job in ("worker", "ps")}
        worker = cluster.serve("worker:0", jobs=jobs)
        worker.call("mixed.publish_bytes", "x", b"x")
        stray = config_of(cluster, protocol) | {"cluster": jobs | {"ps": cluster.jobs["other"]}}
        stray["task"] = {"type": "ps", "index": 0}
        with contextlib.closing(Receiver(stray, "worker:0", listening=True)) as receiver:
            assert receiver.tensor("x")[2] == b"x"
            assert worker.call("mixed.read_in_session", {"w": "U8"}) == read_safetensors(model)


@pytest.mark.native
class TestOneJob:
    @pytest.mark.parametrize("via", ["recv-tensor", "recv-buf"])
    def test_a_pull_gets_every_kind_of_value(self, job, cluster, config, via, tmp_path):
        expected = job.call("mixed.publish_every_kind", 5 * MIB + 1)
        source = "worker:0" if via == "recv-tensor" else cluster.jobs["worker"][0]
        before = total(job.call("node.stats"), "grpc_payload_bytes")
        result = ask_dtf(config, "pull", "--from", source, "--via", via, "--out", tmp_path / "out")
        assert read_safetensors(tmp_path / "out") == expected
        assert total(job.call("node.stats"), "grpc_payload_bytes") - before == result["grpc_payload_bytes"]
        assert (result["grpc_payload_bytes"] > 5 * MIB) == (config["rpc_layer"] == PLAIN)
        assert (result["grpc_payload_bytes"] == 0) == (config["rpc_layer"] != PLAIN)

    def test_a_node_receives_tensors_buffers_and_ranges(self, job, receiver):
        expected = job.call("mixed.publish_every_kind", ABOVE_A_MESSAGE)
        for name, (_, shape, content) in expected.items():
            _, got_shape, data = receiver.tensor(name)
            assert (got_shape, digest(data)) == (shape, content)
            assert receiver.buffer(name, len(data)) == data
        whole = receiver.tensor("large")[2]
        part = {"offset": 3, "length": 3 * MIB}
        assert receiver.tensor("large", **part) == (UINT8, [ABOVE_A_MESSAGE], whole[3:][: 3 * MIB])
        assert receiver.buffer("large", 3 * MIB, **part) == whole[3:][: 3 * MIB]

    def test_a_wrong_request_fails(self, job, receiver):
        job.call("mixed.publish_bytes", "w", b"abcd")
        with failing(OUT_OF_RANGE):
            receiver.tensor("w", offset=2, length=3)
        with failing(INVALID_ARGUMENT, "has 4 bytes"):
            receiver.buffer("w", 5)
        with failing(NOT_FOUND):
            receiver.tensor("other", published_only=True)
        (incarnation,) = job.call("mixed.incarnations").values()
        with failing(ABORTED, "restarted"):
            receiver.tensor("w", incarnation=incarnation ^ 2)
        assert receiver.tensor("w", incarnation=incarnation) == (UINT8, [4], b"abcd")

    def test_a_receive_waits_for_its_name(self, job, receiver):
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(receiver.tensor, "late")
            with failing(DEADLINE_EXCEEDED):
                receiver.tensor("late", timeout_ms=200)
            assert not waiting.done()
            job.call("mixed.publish_bytes", "late", b"here")
            assert waiting.result() == (UINT8, [4], b"here")

    def test_a_name_is_replaced_and_withdrawn(self, job, receiver):
        for value in (b"first", b"other", b"longer"):
            job.call("mixed.publish_bytes", "w", value)
            assert receiver.tensor("w") == (UINT8, [len(value)], value)
        job.call("mixed.unpublish", "w")
        with failing(NOT_FOUND):
            receiver.tensor("w", published_only=True)
        with pytest.raises(TaskError, match="KeyError"):
            job.call("mixed.unpublish", "w")

    def test_later_writes_do_not_reach_what_is_published(self, job, receiver):
        job.call("mixed.publish_ones_and_overwrite", 1024)
        for name in ("array", "dense", "sparse"):
            assert receiver.tensor(name)[2] == struct.pack("i", 1) * 1024

    def test_training_tears_neither_a_receive_nor_a_pull(self, job, receiver, config, tmp_path):
        size, steps = 2 * MIB, set()
        job.call("mixed.start_training", size)

        def three_steps_seen():
            data = receiver.tensor("a")[2]
            assert digest(data) == digest(data[:4] * size)
            out = tmp_path / "out"
            ask_dtf(config, "pull", "--from", "worker:0", "--out", out)
            step = out.read_bytes()[-4:]
            assert read_safetensors(out) == dict.fromkeys("ab", ("I32", [size], digest(step * size)))
            out.unlink()
            steps.add(step)
            return len(steps) == 3

        try:
            wait_until(three_steps_seen, "three steps were pulled")
        finally:
            job.call("mixed.stop_training")

    def test_the_version_grows_with_each_change_and_the_statistics_show_it(self, job, config, tmp_path):
        def pull():
            result = ask_dtf(config, "pull", "--from", "worker:0", "--out", tmp_path / "out")
            return result["version"], result["transferred_bytes"], sorted(read_safetensors(tmp_path / "out"))

        job.call("mixed.publish_bytes", "w", b"old")
        first = pull()[0]
        assert pull() == (first, 0, ["w"])
        job.call("mixed.publish_bytes", "w", b"new")
        second, moved, _ = pull()
        assert second > first and moved == 3 and (tmp_path / "out").read_bytes().endswith(b"new")
        job.call("mixed.publish_bytes", "added", b"x")
        job.call("mixed.unpublish", "w")
        third, _, names = pull()
        assert third > second and names == ["added"]
        for stats in (job.call("node.stats"), ask_dtf(config, "status", "--of", "worker:0")):
            (newest,) = (model for model in stats["models"] if model["newest"])
            assert (newest["version"], newest["tensors"], newest["bytes"]) == (third, 1, 1)

    def test_a_reader_keeps_its_version_and_hides_no_later_one(self, job, receiver):
        job.call("mixed.publish_bytes", "w", b"old")
        with receiver.model() as old:
            for name in ("w", "added"):
                job.call("mixed.publish_bytes", name, b"new")
            with receiver.model() as new:
                assert new.version > old.version
                assert (old.read("w", 3), new.read("w", 3), new.read("added", 3)) == (b"old", b"new", b"new")
            assert receiver.tensor("w")[2] == b"new"

    def test_a_reader_waits_for_a_newer_version(self, job, receiver):
        def read_after(version):
            with receiver.model(version + 1) as newer:
                return newer.read("w", 3)

        job.call("mixed.publish_bytes", "w", b"old")
        with receiver.model() as old, ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(read_after, old.version)
            assert old.read("w", 3) == b"old"
            job.call("mixed.publish_bytes", "w", b"new")
            assert waiting.result() == b"new"

    def test_a_pull_says_why_there_is_no_file(self, job, config, tmp_path):
        pull = "pull", "--from", "worker:0", "--out", tmp_path / "out"
        status, _, message = run_dtf(config, *pull)
        assert status == 1 and "publishes no model" in message
        job.call("mixed.publish_zeros", "wide", "complex128")
        status, _, message = run_dtf(config, *pull)
        assert status == 1 and 'complex128 tensor "wide"' in message

    def test_a_tensor_is_not_copied_and_is_freed(self, job):
        assert job.call("mixed.snapshot_shares_and_is_freed") == (True, True)

    def test_what_cannot_be_published_is_refused(self, job):
        for name in ("", "x" * 4001, "a\0b", "__metadata__", "__dtf__/manifest"):
            with pytest.raises(TaskError, match="ValueError: publish"):
                job.call("mixed.publish_bytes", name, b"x")
        with pytest.raises(TaskError, match=r"TypeError: .* not string"):
            job.call("mixed.publish_zeros", "text", "string")
        with pytest.raises(TaskError, match=r"TypeError: .* outside tf\.function"):
            job.call("mixed.publish_in_function")


@pytest.mark.native
def test_a_server_that_gives_nothing_over_grpc_says_why(workers, protocol):
    for cluster, spoken, cause in (
        (workers.plain, PLAIN, "plain grpc"),
        (workers.plain, protocol, "plain grpc"),
        (workers.tested, PLAIN, "fallback to gRPC is off"),
    ):
        config = config_of(cluster, spoken) | {"fallback": True}
        with contextlib.closing(Receiver(config, "worker:0")) as node, failing(FAILED_PRECONDITION, cause):
            node.tensor("w")


@pytest.mark.native
@pytest.mark.parametrize("over_grpc", [False, True])
def test_a_task_that_exits_fails_the_receives_that_wait(new_cluster, protocol, over_grpc):
    with new_cluster(worker=1) as cluster, ThreadPoolExecutor(1) as pool:
        worker = cluster.serve(DTF_FALLBACK="1")
        config = config_of(cluster, PLAIN if over_grpc else protocol)
        with contextlib.closing(Receiver(config, "worker:0")) as node:
            waiting = pool.submit(node.tensor, "never")
            with failing(DEADLINE_EXCEEDED):
                node.tensor("never", timeout_ms=200)
            worker.exits_cleanly()
            with failing(UNAVAILABLE):
                waiting.result()
            cluster.serve(DTF_FALLBACK="1").call("mixed.publish_bytes", "w", b"again")
            assert node.tensor("w", wait_for_peer=True)[2] == b"again"


def test_weights_go_to_a_c_node_and_back_through_the_plugin(new_cluster, protocol, tmp_path):
    with new_cluster(worker=1, ps=1) as cluster:
        worker = cluster.serve("worker:0")
        expected = worker.call("mixed.publish_every_kind", 256 * KIB)
        out = tmp_path / "model.safetensors"
        result = ask_dtf(config_of(cluster, protocol), "pull", "--from", "worker:0", "--out", out)
        assert (f"grpc+{result['transport']}", result["grpc_payload_bytes"]) == (protocol, 0)
        with serving(cluster, "ps:0", protocol, out) as status, cluster.moving(256 * KIB):
            dtypes = {name: dtype for name, (dtype, *_) in expected.items()}
            assert worker.call("mixed.read_in_session", dtypes) == expected
            assert total(status(), "grpc_payload_bytes") == 0
