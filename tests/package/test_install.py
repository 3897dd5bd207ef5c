"""pip install, in each way that a user would, into a fresh environment that has TensorFlow."""

import json
import sys
from pathlib import Path

import pytest
from environments import commit_all, copy_source, make_environment, refusal, remedy, run, site_packages


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """Lets the builds share their objects: each then names its sources by the same relative paths.

    They are not optimised, which takes most of a build's time. TensorFlow's tests run the optimised code.
    """
    folder = tmp_path_factory.mktemp("shared")
    return {
        "CMAKE_C_COMPILER_LAUNCHER": "ccache",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CCACHE_DIR": folder / "ccache",
        "CCACHE_BASEDIR": tmp_path_factory.getbasetemp(),
        "CCACHE_NOHASHDIR": 1,
        "SKBUILD_BUILD_DIR": "build",
        "SKBUILD_CMAKE_BUILD_TYPE": "None",
        "TMPDIR": folder,
        "PIP_CACHE_DIR": folder / "pip",
    }


@pytest.fixture
def source(tmp_path):
    return copy_source(tmp_path / "source")


@pytest.fixture
def python(tmp_path):
    return make_environment(tmp_path / "environment")


def assert_moves_a_tensor(python):
    script = Path(__file__).with_name("move_tensor.py")
    assert "moved over shm" in run(python, "-I", script, DTF_FALLBACK=0).stdout


def test_from_the_source_tree(python, source, variables):
    run(python, "-m", "pip", "install", source, **variables)

    # The package must need nothing that the build left behind.
    source.rename(source.with_name("gone"))
    assert_moves_a_tensor(python)
    libraries = {path.name: path for path in (site_packages(python) / "dtf").glob("*.so")}
    assert sorted(libraries) == ["libdtf_rdma.so", "libdtf_shm.so", "libdtf_tensorflow.so"]
    for library in libraries.values():
        dynamic = run("readelf", "--dynamic", library).stdout
        assert not [word for word in ("RPATH", "RUNPATH", "grpc", "protobuf", "jansson") if word in dynamic]
    cache = (source.with_name("gone") / "build" / "CMakeCache.txt").read_text()
    assert not [word for word in ("GRPC_", "PROTOBUF", "JANSSON") if word in cache]


def test_from_an_sdist(python, source, variables, tmp_path):
    run(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path / "dist", source, **variables)
    (sdist,) = (tmp_path / "dist").glob("dtf_rdma-*.tar.gz")

    run(python, "-m", "pip", "install", sdist, **variables)

    assert_moves_a_tensor(python)


def test_from_a_git_url_and_again_by_the_errors_command(python, source, variables):
    commit = commit_all(source)

    # pip keeps the wheel of a commit in its cache.
    run(python, "-m", "pip", "install", f"git+{source.as_uri()}@{commit}", **variables)
    assert list(variables["PIP_CACHE_DIR"].rglob("dtf_rdma-*.whl"))
    assert_moves_a_tensor(python)

    record = site_packages(python) / "dtf" / "built_for.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": "2.0.0"}))
    message = refusal(python)
    assert "built for TensorFlow 2.0.0" in message

    output = run("sh", "-c", remedy(message), **variables).stdout
    assert "Building wheel for dtf-rdma" in output.replace("_", "-")
    run(python, "-c", "import dtf.tensorflow")
