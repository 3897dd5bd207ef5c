"""The commands under a process's limits."""

import contextlib
import os
import re
import socket
from pathlib import Path

import pytest
from checkpoints import MIB, point, same_bytes, same_contents, write_folder, write_model
from harness import SHM
from steps import Steps
from waiting import PATIENCE_SECONDS, wait_until


def test_a_server_that_ran_out_of_descriptors_says_so_and_accepts_again(dtf, tmp_path, model, out):
    log = tmp_path / "log"
    with open(log, "w") as sink:
        server = dtf.serve(model, config=SHM, prefix=["prlimit", "--nofile=128"], stderr=sink)
    waiter = dtf.stick(server, [b"never"])
    wait_until(lambda: dtf.statistics(waiter.address)["peers"])
    host, port = server.address.split(":")
    with contextlib.ExitStack() as crowd:
        for _ in range(140):
            crowd.enter_context(socket.create_connection((host, int(port)), PATIENCE_SECONDS))
        wait_until(lambda: "ulimit -n" in log.read_text())
    dtf.pull(server.address, out, config=SHM).succeeds()
    assert same_bytes(out, model)
    survivor = dtf.statistics(waiter.address)
    assert (survivor["pending_receives"], survivor["peers"][0]["reconnects"]) == (1, 0)


@pytest.mark.parametrize("mib", [96, 128, 160, 192, 256, 384])
def test_a_pull_with_little_address_space_works_or_says_why_not(dtf, model, out, mib):
    server = dtf.serve(model, config=SHM)
    puller = dtf.pull(server.address, out, config=SHM, prefix=["prlimit", f"--as={mib * MIB}"])
    complaints = puller.communicate(timeout=PATIENCE_SECONDS)[1]
    if mib >= 384 or puller.returncode == 0:
        assert puller.returncode == 0 and same_bytes(out, model), complaints
    else:
        assert puller.returncode == 1 and "ulimit -v" in complaints, complaints


def test_a_pull_with_few_descriptors_is_never_aborted(dtf, model, out):
    server = dtf.serve(model, config=SHM)
    for limit in range(6, 26):
        puller = dtf.pull(
            server.address, out, "--timeout", 1, config=SHM, prefix=["prlimit", f"--nofile={limit}"]
        )
        complaints = puller.communicate(timeout=PATIENCE_SECONDS)[1]
        assert puller.returncode in (0, 1, 2), complaints


def test_more_files_than_descriptors_at_both_ends(dtf, source, out):
    few = ["prlimit", "--nofile=64"]
    files = {f"rank{i % 70}/part{i}": os.urandom(i) for i in range(200)}
    server = dtf.serve(write_folder(source, files), config=SHM, prefix=few)
    dtf.pull(server.address, out, config=SHM, prefix=few).succeeds()
    write_folder(source, {"rank0/part0": b"new"})
    assert dtf.pull(server.address, out, "--json", config=SHM, prefix=few).result()["transferred_bytes"] == 3
    assert same_contents(out, source)


def test_a_file_that_is_not_kept_open_cannot_become_a_link_during_a_pull(dtf, source, tmp_path, out):
    # The server keeps only the largest few open, and the pull asks for the last only when it is nearly done.
    write_folder(source, {f"large{i}": bytes(2 * MIB) for i in range(16)} | {"small": b"public"})
    key = write_folder(tmp_path, {"key": b"secret"}) / "key"
    os.utime(key, ns=(0, (source / "small").stat().st_mtime_ns))
    server = dtf.serve(source, prefix=["prlimit", "--nofile=64"])
    steps = Steps(dtf.pull, server.address, out).until("mkdir")
    point(source / "small", key)
    steps.finish().fails("small", "changed")
    assert os.listdir(out.parent) == []


def test_a_server_holds_under_300_bytes_for_a_tensor_besides_its_name(dtf, source):
    def memory_for(names):
        server = dtf.serve(
            write_model(source / f"{len(names)}.safetensors", dict.fromkeys(names, ("F32", [2, 2])))
        )
        wait_until(lambda: dtf.statistics(server.address)["models"][0]["hashed"])
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])

    names = [f"layers.{i:06}.weight" for i in range(100_000)]
    assert (memory_for(names) - memory_for(names[:1])) / len(names) < 300 + len(names[0])


def test_neither_the_start_nor_the_first_byte_nor_the_stop_waits_for_hashing(dtf, source, out):
    with (write_folder(source, {"config": b"small"}) / "weights").open("wb") as file:
        file.truncate(1 << 40)
    server = dtf.serve(source)
    # No disk here need have room for the large one. The folder is made when the first bytes have come.
    Steps(dtf.pull, server.address, out, "--exclude", "weights").until("mkdir").kill()
    assert not dtf.statistics(server.address)["models"][0]["hashed"]
