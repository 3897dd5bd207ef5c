"""The commands under a process's limits."""

import contextlib
import socket

import pytest
from checkpoints import MIB, same_bytes
from harness import SHM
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
