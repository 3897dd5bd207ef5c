"""A pip install that can't work says what is missing, and how to get it."""

import shutil

import pytest
from environments import copy_source, make_environment, run


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return make_environment(tmp_path_factory.mktemp("prerequisites") / "environment", with_tensorflow=False)


@pytest.fixture(scope="module")
def install(tmp_path_factory, python):
    source = copy_source(tmp_path_factory.mktemp("source"))

    def failing_install(**variables):
        result = run(python, "-m", "pip", "install", "--no-deps", source, check=False, **variables)
        assert result.returncode != 0
        return " ".join(result.stdout.split())

    return failing_install


def test_no_tensorflow_where_it_was_said_to_be(install, python):
    assert "environment/bin/python -m pip install tensorflow-cpu" in install(DTF_TENSORFLOW_PYTHON=python)


def test_no_cxx_compiler_for_the_adapter(install, python, tmp_path):
    output = install(CXX=tmp_path / "absent", DTF_TENSORFLOW_PYTHON=python)
    assert "needs a C++ compiler" in output
    assert "apt-get install g++" in output


def test_no_xxhash(install, tmp_path):
    output = install(PKG_CONFIG_LIBDIR=tmp_path, PKG_CONFIG_PATH="")
    assert "needs xxHash" in output
    assert "apt-get install libxxhash-dev" in output


def test_no_rdma_core(install, tmp_path):
    folder = run("pkg-config", "--variable=pcfiledir", "libxxhash").stdout.strip()
    shutil.copy(f"{folder}/libxxhash.pc", tmp_path)
    output = install(PKG_CONFIG_LIBDIR=tmp_path, PKG_CONFIG_PATH="")
    assert "needs rdma-core" in output
    assert "apt-get install libibverbs-dev librdmacm-dev" in output
