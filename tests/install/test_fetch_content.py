"""dtf as part of a user's project. This one build also tries Clang, and the gRPC in DTF_OTHER_GRPC."""

import os
import shlex

import pytest
from consumers import assert_both_move_a_tensor, assert_commands_copy_a_model, copy_consumers, run
from environments import commit_all, copy_source

OTHER_GRPC = os.environ.get("DTF_OTHER_GRPC")
VARIABLES = {"CC": "clang", "CXX": "clang++", "CFLAGS": "", "CXXFLAGS": "", "LDFLAGS": ""}


def make(source, build, *options, target):
    run("cmake", "-G", "Ninja", "-S", source, "-B", build, *options, **VARIABLES)
    run("ninja", "-C", build, "-j", len(os.sched_getaffinity(0)), *target)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent")
    source = copy_source(folder / "dtf")
    commit_all(source)
    options = [f"-DSOURCE_URL={source.as_uri()}", f"-DDTF_WERROR={os.environ.get('DTF_WERROR', 'OFF')}"]
    if OTHER_GRPC:
        # A C++ program must use the libstdc++ that came with that gRPC, which is newer than the system's.
        runtime = f"-L{OTHER_GRPC}/lib -Wl,-rpath,{OTHER_GRPC}/lib"
        options += [f"-DCMAKE_PREFIX_PATH={OTHER_GRPC}", f"-DCMAKE_CXX_STANDARD_LIBRARIES={runtime}"]
    parent = copy_consumers(folder) / "fetch_content"
    make(parent, folder / "build", *options, target=["consumer_c", "consumer_cc"])
    return folder / "build"


def test_the_parents_programs_move_a_tensor(build):
    assert_both_move_a_tensor(build)


def test_no_flag_or_setting_reaches_the_parent(build):
    commands = run("ninja", "-C", build, "-t", "commands", "consumer_c", "consumer_cc").splitlines()
    own = [shlex.split(command) for command in commands if "CMakeFiles/consumer_" in command]
    assert len(own) == 4
    flags = [word for words in own for word in words if word.startswith(("-D", "-W", "-f", "-O", "-std"))]
    assert not [flag for flag in flags if not flag.startswith(("-Wl,-rpath", "-Wl,--dependency-file"))]
    assert {word for words in own for word in words if word.startswith("-I")} == {
        f"-I{build}/_deps/dtf-src/include"
    }
    assert "\nCMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text()
    assert not [name for name in ("compile_commands.json", "CPackConfig.cmake") if (build / name).exists()]


def test_no_program_test_or_installed_file_reaches_the_parent(build, tmp_path):
    targets = run("ninja", "-C", build, "-t", "targets", "all").splitlines()
    assert sorted(line.split(":")[0] for line in targets if "EXECUTABLE_LINKER" in line) == [
        "consumer_c",
        "consumer_cc",
    ]
    assert "Total Tests: 0" in run("ctest", "--show-only", cwd=build)
    run("cmake", "--install", build, "--prefix", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def prefix(build):
    """This changes the build, so the tests that use it come last."""
    prefix = build.with_name("prefix")
    options = ["-DDTF_COMMANDS=ON", "-DDTF_INSTALL=ON", f"-DCMAKE_INSTALL_PREFIX={prefix}"]
    make(build.with_name("consumers") / "fetch_content", build, *options, target=["install"])
    return prefix


def test_the_parent_can_ask_for_the_commands_and_install_them(prefix):
    assert "clang version" in run("readelf", "--string-dump=.comment", prefix / "bin" / "dtf")
    assert_commands_copy_a_model(prefix)


@pytest.mark.skipif(not OTHER_GRPC, reason="DTF_OTHER_GRPC names no second gRPC; install micromamba")
def test_the_other_grpc_was_the_one_that_ran(build, prefix):
    for program in (build / "consumer_c", prefix / "bin" / "dtf"):
        assert f"=> {OTHER_GRPC}/lib/libgrpc.so" in run("ldd", program)
