"""Builds and runs a user's programs, outside the checkout and without LD_LIBRARY_PATH."""

import os
import shlex
import shutil
from pathlib import Path

import environments

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ["DTF_BUILD"])
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def run(*command, **variables):
    return environments.run("env", "-u", "LD_LIBRARY_PATH", *command, **variables).stdout


def copy_consumers(folder):
    return shutil.copytree(HERE, folder / "consumers")


def assert_both_move_a_tensor(folder):
    for program in ("consumer_c", "consumer_cc"):
        assert "moved a tensor" in run(folder / program)


def build_with_pkg_config(prefix, folder):
    """Returns the folder of the programs."""
    (description,) = prefix.rglob("dtf.pc")
    sources = copy_consumers(folder)

    def ask(*question):
        return shlex.split(run("pkg-config", *question, "dtf", PKG_CONFIG_LIBDIR=description.parent))

    flags = [*STRICT, *ask("--cflags", "--libs"), f"-Wl,-rpath,{ask('--variable=libdir')[0]}"]
    run("cc", "-std=c11", sources / "consumer.c", "-o", folder / "consumer_c", *flags)
    run("c++", "-std=c++11", sources / "consumer.cc", "-o", folder / "consumer_cc", *flags)
    return folder


def build_with_cmake(prefix, folder):
    """Returns the folder of the programs."""
    build = folder / "build"
    run("cmake", "-S", copy_consumers(folder) / "find_package", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert f"dtf_DIR:PATH={prefix}/" in (build / "CMakeCache.txt").read_text()
    run("cmake", "--build", build)
    return build


def assert_commands_copy_a_model(prefix):
    """Over gRPC, where the RDMA plugin loads and finds no device, and over shared memory."""
    path = f"{prefix}/bin:{os.environ['PATH']}"
    run(HERE / "serve-and-pull", "grpc+rdma", "grpc", PATH=path, DTF_DEVICES="absent")
    run(HERE / "serve-and-pull", "grpc+shm", "shm", PATH=path)
