import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "check", "doctor", "steps")

import checkpoints  # noqa: E402
import harness  # noqa: E402
from waiting import wait_until  # noqa: E402


@pytest.fixture
def dtf(tmp_path):
    """Nodes that use gRPC on loopback."""
    runner = harness.Dtf(tmp_path)
    yield runner
    runner.close()


@pytest.fixture
def rdma(dtf):
    """Nodes that use the plugin and nothing else: the server on end A, and pullers on end B."""
    dtf.host = os.environ["DTF_TEST_ADDRESS_A"]
    dtf.server_config, dtf.puller_config = harness.rdma_config("A"), harness.rdma_config("B")
    return dtf


@pytest.fixture
def model(tmp_path):
    return checkpoints.write_model(tmp_path / "model.safetensors", checkpoints.EVERY_KIND)


@pytest.fixture
def stuck(dtf, model):
    """A node that waits for ODD_NAMES from its `server`, once both have their session."""
    node = dtf.stick(dtf.serve(model, config=harness.SHM), harness.ODD_NAMES)
    for each in (node, node.server):
        wait_until(lambda address=each.address: dtf.statistics(address)["peers"])
    return node


@pytest.fixture
def out(tmp_path):
    """A path in a folder of its own, so that litter shows."""
    (tmp_path / "destination").mkdir()
    return tmp_path / "destination" / "copy"


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """It publishes its `link`, so each test can have it serve something else without starting a server."""
    runner = harness.Dtf(tmp_path_factory.mktemp("server"))
    link = runner.folder / "served"
    link.symlink_to(tmp_path_factory.mktemp("nothing"))
    try:
        server = runner.serve(link)
        server.link = link
        yield server
    finally:
        runner.close()


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def pull(dtf, shared_server, source, out):
    """Starts a pull of `source` into `out`, or of and into other paths."""

    def start(*arguments, of=source, into=out, **options):
        checkpoints.point(shared_server.link, of)
        return dtf.pull(shared_server.address, into, *arguments, **options)

    return start


@pytest.fixture
def precious(out):
    """An existing output, which must be as it was, and alone, when the test ends."""
    out.write_bytes(b"precious")
    yield out
    assert os.listdir(out.parent) == [out.name]
    assert out.read_bytes()[:100] == b"precious"


@pytest.fixture
def public_folder(rdma):
    """A folder, with a copy of the build in it, that an ordinary user can reach."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        for pattern in ("bin/dtf", "lib/libdtf.so*", "lib/libdtf_*.so"):
            for path in harness.BUILD.glob(pattern):
                (folder / path.parent.name).mkdir(exist_ok=True)
                shutil.copy(path, folder / path.parent.name)
        rdma.folder, rdma.program = folder, folder / "bin" / "dtf"
        yield folder
