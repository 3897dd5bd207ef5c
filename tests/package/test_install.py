"""pip install, in each way that a user would, into fresh environments with and without TensorFlow."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from environments import (
    ROOT,
    commit_all,
    copy_source,
    make_environment,
    refusal,
    remedy,
    run,
    site_packages,
    tensorflow_python,
)

FRAMEWORKS_PYTHON = os.environ.get("DTF_FRAMEWORKS_PYTHON", "")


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
        "PIP_COMPILE": "no",
    }


@pytest.fixture
def source(tmp_path):
    return copy_source(tmp_path / "source")


@pytest.fixture
def python(tmp_path):
    return make_environment(tmp_path / "environment")


@pytest.fixture
def bare_python(tmp_path):
    return make_environment(tmp_path / "environment", with_tensorflow=False)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, variables):
    folder = tmp_path_factory.mktemp("wheel")
    cache = {name: os.environ[name] for name in ["DTF_CACHE"] if name in os.environ}
    run(copy_source(folder / "source") / "scripts/build-wheel", folder / "dist", **variables, **cache)
    (folder / "source").rename(folder / "gone")
    (wheel,) = (folder / "dist").iterdir()
    return wheel


def assert_the_readme_and_the_commands_work(python):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert run(python, "-I", "-c", example, DTF_FALLBACK=0).stdout.startswith("1 shm")
    assert "0.1.0" in run(python.with_name("dtf"), "--version").stdout
    assert "--plugin" in run(python.with_name("dtf-perf"), "--help").stdout


def assert_moves_a_tensor(python):
    script = Path(__file__).with_name("move_tensor.py")
    assert "moved over shm" in run(python, "-I", script, DTF_FALLBACK=0).stdout


def test_from_the_source_tree_with_tensorflow(python, source, variables):
    run(python, "-m", "pip", "install", source, **variables)

    # The package must need nothing that the build left behind.
    source.rename(source.with_name("gone"))
    assert_moves_a_tensor(python)
    assert_the_readme_and_the_commands_work(python)
    for name in ("rdma", "shm", "tensorflow"):
        dynamic = run("readelf", "--dynamic", site_packages(python) / "dtf" / f"libdtf_{name}.so").stdout
        assert not [word for word in ("RPATH", "RUNPATH", "grpc", "protobuf", "jansson") if word in dynamic]


def test_from_an_sdist_without_tensorflow(bare_python, source, variables, tmp_path):
    run(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path / "dist", source, **variables)
    (sdist,) = (tmp_path / "dist").glob("dtf_rdma-*.tar.gz")

    run(bare_python, "-m", "pip", "install", sdist, **variables)

    assert_the_readme_and_the_commands_work(bare_python)
    assert "has no adapter" in refusal(bare_python)


def test_from_a_git_url_without_tensorflow(bare_python, source, variables):
    run(bare_python, "-m", "pip", "install", f"git+{source.as_uri()}@{commit_all(source)}", **variables)
    assert_the_readme_and_the_commands_work(bare_python)


def test_the_binary_wheel_needs_only_the_c_and_cxx_runtimes(bare_python, wheel, variables):
    assert "-cp310-abi3-manylinux" in wheel.name and wheel.stat().st_size < 40e6
    run(bare_python, "-m", "pip", "install", "--only-binary=:all:", wheel, **variables)
    assert_the_readme_and_the_commands_work(bare_python)

    site = site_packages(bare_python)
    from_the_system = set()
    for binary in [*site.glob("dtf/*.so*"), *site.glob("dtf/bin/*")]:
        found = re.findall(r"(\S+?)\.so\S* => (\S+)", run("ldd", binary).stdout)
        from_the_system |= {name for name, path in found if not path.startswith(str(site))}
    rdma_core = {"libibverbs", "librdmacm", "libnl-3", "libnl-route-3"}
    assert from_the_system == {"libc", "libm", "libstdc++", "libgcc_s", *rdma_core}

    # To the loader, this is a machine without rdma-core.
    patchelf = Path(sys.executable).with_name("patchelf")
    run(patchelf, "--replace-needed", "libibverbs.so.1", "libibverbs.so.0", site / "dtf/libdtf_rdma.so")
    assert_the_readme_and_the_commands_work(bare_python)
    assert "no_rdma_core" in run(bare_python.with_name("dtf"), "doctor", check=False).stdout
    script = """
import dtf
publisher = dtf.Publisher("127.0.0.1:0", transport="rdma")
publisher.publish({})
print("over", dtf.Subscriber(publisher.address, transport="rdma").pull().transport)
"""
    output = run(bare_python, "-I", "-c", script).stdout
    assert "over grpc" in output and "lacks libibverbs" in output


@pytest.mark.skipif(not Path(FRAMEWORKS_PYTHON).is_file(), reason="DTF_FRAMEWORKS_PYTHON names no Python")
@pytest.mark.parametrize("order", ["dtf grpc jax torch tensorflow", "torch jax grpc tensorflow dtf"])
def test_the_binary_wheel_shares_a_process(wheel, order, tmp_path):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, wheel)
    script = [
        Path(__file__).with_name("share_process.py"),
        site_packages(tensorflow_python()),
        *order.split(),
    ]
    assert "shared" in run(FRAMEWORKS_PYTHON, "-B", *script, PYTHONPATH=tmp_path).stdout


def test_from_a_git_url_and_again_by_the_errors_command(python, source, variables):
    commit = commit_all(source)

    # pip keeps the wheel of a commit in its cache.
    run(python, "-m", "pip", "install", f"git+{source.as_uri()}@{commit}", **variables)
    assert list(variables["PIP_CACHE_DIR"].rglob("dtf_rdma-*.whl"))

    record = site_packages(python) / "dtf" / "built_for.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": "2.0.0"}))
    message = refusal(python)
    assert "built for TensorFlow 2.0.0" in message

    output = run("sh", "-c", remedy(message), **variables).stdout
    assert "Building wheel for dtf-rdma" in output.replace("_", "-")
    run(python, "-c", "import dtf.tensorflow")
