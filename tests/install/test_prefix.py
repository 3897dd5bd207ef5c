"""cmake --install into a prefix of the user's, which is then moved."""

import subprocess

import pytest
from consumers import (
    BUILD,
    assert_both_move_a_tensor,
    assert_commands_copy_a_model,
    build_with_cmake,
    build_with_pkg_config,
    run,
)
from environments import ROOT


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_it_has_the_public_headers_and_two_commands(prefix):
    def names(folder):
        return sorted(path.name for path in folder.iterdir())

    assert names(prefix / "include" / "dtf") == names(ROOT / "include" / "dtf")
    assert names(prefix / "bin") == ["dtf", "dtf-perf"]
    assert names(prefix / "share" / "man" / "man1") == ["dtf-perf.1", "dtf.1"]


def test_everything_has_one_version(prefix):
    (description,) = prefix.rglob("dtf.pc")
    version = run("pkg-config", "--modversion", description).strip()
    for command in ("dtf", "dtf-perf"):
        assert run(prefix / "bin" / command, "--version") == f"{command} {version}\n"
    (library,) = prefix.rglob("libdtf.so")
    assert library.resolve().name == f"libdtf.so.{version}"
    assert f"soname: [libdtf.so.{version.split('.')[0]}]" in run("readelf", "-d", library, LC_ALL="C")


def test_the_commands_use_the_prefixs_library_and_plugins(prefix):
    for command in (prefix / "bin").iterdir():
        assert f"=> {prefix}/" in run("ldd", command)
    assert_commands_copy_a_model(prefix)


def test_check_needs_nothing_outside_the_prefix(prefix):
    command = [prefix / "bin" / "dtf", "check", "--listen", "127.0.0.1:0", "--timeout", "0.1"]
    check = subprocess.run(command, env={"DTF_TOKEN": "token"}, capture_output=True, text=True, timeout=60)
    assert check.returncode == 1 and "FAIL: wait for `dtf check --peer`" in check.stdout, check.stderr
    # Only the RDMA plugin's survey gives this line.
    assert "\nLocked-memory limit: " in check.stdout


@pytest.mark.parametrize("build", [build_with_pkg_config, build_with_cmake])
def test_programs_build_against_it(prefix, tmp_path, build):
    assert_both_move_a_tensor(build(prefix, tmp_path))
