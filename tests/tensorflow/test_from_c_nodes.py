"""TensorFlow reads from `dtf serve`: unmodified on plain grpc, and with the adapter over the plugin."""

import random
import re

import pytest
from c_nodes import needs_c_nodes, read_safetensors, serving, write_safetensors
from clusters import MIB, PLAIN, Cluster, device, total

pytestmark = needs_c_nodes

C_NODE = device(0, "ps")
KINDS = {
    "layer/kernel:0": ("F32", [3, 4], 48),
    "half": ("BF16", [5], 10),
    "scalar": ("I64", [], 8),
    "empty": ("F64", [2, 0], 0),
    "large": ("U8", [5 * MIB + 1], 5 * MIB + 1),
}
MAX_CONTEXTS = 4096
SCALAR = {"scalar": "I64"}
COMPLAINT = re.compile(
    r"^(dtf: (?!info: )|[EW]\d{4} |\S+ \S+: [EW] ).*(job:ps|ps:0|[Rr]emote|C node).*", re.MULTILINE
)


def make_model(path):
    return write_safetensors(path, {n: (*kind, random.randbytes(size)) for n, (*kind, size) in KINDS.items()})


def dtypes_of(tensors):
    return {name: dtype for name, (dtype, *_) in tensors.items()}


class Mixed:
    """A C node as ps:0, a server for sessions, and an eager client that knows only the C node."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.worker = cluster.serve("worker:0", jobs={job: cluster.jobs[job] for job in ("worker", "ps")})
        self.client = cluster.add("client:0")
        self.remote = {"ps": cluster.jobs["ps"]}
        self.client.call("eager.connect", self.remote, True)

    def read(self, how, *arguments):
        task = self.worker if how == "in_session" else self.client
        return task.call(f"mixed.read_{how}", *arguments)

    def failure(self, how, *arguments):
        task = self.worker if how == "in_session" else self.client
        return task.call("mixed.failure", f"read_{how}", *arguments)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model") / "model.safetensors")


@pytest.fixture(scope="module", params=["stock", "adapter"])
def spoken(request, protocol):
    return PLAIN if request.param == "stock" else protocol


@pytest.fixture(scope="module")
def mixed(launcher, protocol, spoken, model):
    """The C node has the plugin either way. It outlives the client, which closes its context as it exits."""
    with (
        Cluster(launcher, spoken, worker=1, ps=1, client=1) as cluster,
        serving(cluster, "ps:0", protocol, model, fallback=spoken == PLAIN) as status,
    ):
        running = Mixed(cluster)
        running.status = status
        yield running
        running.client.exits_cleanly()


@pytest.mark.native
class TestOneCNode:
    def test_its_device_is_listed(self, mixed):
        assert mixed.worker.call("mixed.incarnations")[C_NODE] != 0
        assert C_NODE in mixed.client.call("mixed.logical_devices")

    @pytest.mark.parametrize("how", ["in_session", "eagerly", "in_function"])
    def test_published_tensors_arrive(self, mixed, spoken, model, how):
        expected, size = read_safetensors(model), sum(size for *_, size in KINDS.values())
        before = mixed.status()
        with mixed.cluster.moving(size):
            assert mixed.read(how, dtypes_of(expected)) == expected
        after = mixed.status()
        sent, over_grpc = (total(after, n) - total(before, n) for n in ("bytes_sent", "grpc_payload_bytes"))
        assert (sent, over_grpc) == (size, size if spoken == PLAIN else 0)

    def test_a_client_registers_functions_and_synchronises_in_silence(self, mixed):
        mixed.read("in_function", SCALAR)
        mixed.client.call("mixed.synchronise")
        assert mixed.client.call("mixed.c_node_is_alive")
        assert not COMPLAINT.search(mixed.client.output() + mixed.worker.output())

    def test_a_client_updates_its_cluster(self, mixed, model):
        for _ in range(2):
            mixed.client.call("eager.update_cluster", mixed.remote)
            assert mixed.read("eagerly", SCALAR)["scalar"] == read_safetensors(model)["scalar"]

    @pytest.mark.parametrize("how", ["eagerly", "function", "session"])
    def test_it_runs_no_op(self, mixed, how):
        task = mixed.worker if how == "session" else mixed.client
        error = task.call("mixed.failure", "run_on_c_node", how)
        assert error["type"] == "UnimplementedError" and "C node" in error["message"]
        assert mixed.read("in_session" if how == "session" else "eagerly", SCALAR)

    @pytest.mark.parametrize("how", ["in_session", "eagerly"])
    def test_an_unknown_device_is_named(self, mixed, how):
        unknown = C_NODE.replace("CPU:0", "CPU:7")
        error = mixed.failure(how, SCALAR, unknown)
        assert error["type"] == "InvalidArgumentError" and unknown in error["message"]
        assert mixed.read(how, SCALAR)


@pytest.mark.native
def test_a_restarted_c_node_is_noticed(launcher, spoken, model, tmp_path):
    with Cluster(launcher, spoken, worker=1, ps=1, client=1) as cluster:
        with serving(cluster, "ps:0", spoken, model):
            mixed = Mixed(cluster)
            old = mixed.worker.call("mixed.incarnations")[C_NODE]
            for how in ("in_session", "eagerly"):
                assert mixed.read(how, SCALAR, C_NODE, old)
        other = make_model(tmp_path / "other.safetensors")
        expected = {"scalar": read_safetensors(other)["scalar"]}
        with serving(cluster, "ps:0", spoken, other):
            mixed.client.call("eager.update_cluster", mixed.remote)
            new = mixed.worker.call("mixed.incarnations")[C_NODE]
            for how in ("in_session", "eagerly"):
                error = mixed.failure(how, SCALAR, C_NODE, old)
                assert error["type"] == "AbortedError" and "restarted" in error["message"]
                assert mixed.read(how, SCALAR, C_NODE, new) == mixed.read(how, SCALAR) == expected
            mixed.client.exits_cleanly()


@pytest.mark.native
def test_a_c_node_remembers_the_latest_contexts(launcher, model):
    with Cluster(launcher, PLAIN, ps=1, client=1) as cluster, serving(cluster, "ps:0", PLAIN, model):
        client = cluster.add("client:0")

        def views(*contexts):
            return client.call("contexts.views", contexts)

        client.call("contexts.create", [1, 2, 3], 5)
        client.call("contexts.update", 2, 6)
        for context in (2, 3):
            client.call("contexts.close", context, 5)
        assert views(1, 2, 3) == [5, 6, "ABORTED"]
        client.call("contexts.create", range(10, 10 + MAX_CONTEXTS - 2), 7)
        assert views(1) == [5]
        client.call("contexts.create", [9], 7)
        assert views(1, 2, 9, 10) == [5, "ABORTED", 7, 7]
        assert client.call("contexts.enqueue_two_functions_and_wait") == b"\x0a\x00" * 2


@pytest.mark.models
def test_an_unmodified_tensorflow_reads_a_real_checkpoint(launcher):
    from huggingface_hub import hf_hub_download

    # The demo's test downloads it too, into the same cache.
    model = hf_hub_download("microsoft/resnet-50", "model.safetensors")
    expected = read_safetensors(model)
    assert len(expected) == 320
    with (
        Cluster(launcher, PLAIN, worker=1, ps=1, client=1) as cluster,
        serving(cluster, "ps:0", PLAIN, model),
    ):
        mixed = Mixed(cluster)
        for how in ("in_session", "eagerly"):
            assert mixed.read(how, dtypes_of(expected)) == expected
