"""Pulls that something happens to halfway."""

import os
import signal

import pytest
from checkpoints import MIB, contents, same_bytes, write_model, write_sharded
from harness import VIAS
from valve import Valve

TENSORS = {f"t{i}": ("U8", [3 * MIB]) for i in range(2)}
HALFWAY = 4 * MIB


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.safetensors", TENSORS)


@pytest.fixture
def server(dtf, model):
    return dtf.serve(model)


@pytest.fixture
def valve(server):
    with Valve(server.address, HALFWAY) as valve:
        yield valve


def pull_halfway(dtf, valve, out, *arguments):
    pull = dtf.pull(valve.address, out, *arguments)
    valve.wait_until_holding()
    return pull


def test_the_copy_appears_only_at_the_end(dtf, valve, model, out):
    pull = pull_halfway(dtf, valve, out)
    assert not out.exists()
    valve.opened.set()
    pull.succeeds()
    assert same_bytes(out, model)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("via", VIAS)
def test_a_signal(dtf, valve, precious, number, via):
    pull = pull_halfway(dtf, valve, precious, "--via", via)
    pull.send_signal(number)
    pull.fails("interrupted")


@pytest.mark.parametrize("exists", [False, True])
def test_a_killed_puller_leaves_no_trace_of_a_folder(dtf, tmp_path, out, exists):
    try:
        os.close(os.open(out.parent, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    if exists:
        write_sharded(out)
    before = contents(out.parent)
    with Valve(dtf.serve(write_sharded(tmp_path / "source", 3 * MIB)).address, HALFWAY) as valve:
        pull = pull_halfway(dtf, valve, out)
        pull.kill()
        assert pull.wait() == -signal.SIGKILL
    assert contents(out.parent) == before


@pytest.mark.parametrize("via", VIAS)
def test_a_server_that_stalls(dtf, valve, precious, via):
    pull_halfway(dtf, valve, precious, "--timeout", 3, "--via", via).fails("3 s without progress")


@pytest.fixture
def long_pull(dtf, tmp_path, precious):
    """A pull that is held with most of its requests still to be made."""
    model = write_model(tmp_path / "large.safetensors", {"t": ("U8", [64 * MIB])}, sparse=True)
    server = dtf.serve(model)
    with Valve(server.address, HALFWAY) as valve:
        yield model, server, valve, pull_halfway(dtf, valve, precious)


def test_a_server_that_dies(long_pull):
    _, server, valve, pull = long_pull
    server.kill()
    server.wait()
    valve.opened.set()
    pull.fails("ps:0")


def test_a_server_that_is_replaced_by_one_with_other_bytes(dtf, long_pull, tmp_path):
    _, server, valve, pull = long_pull
    valve.server_address = dtf.serve(write_model(tmp_path / "other", {"t": ("U8", [64 * MIB])})).address
    server.kill()
    server.wait()
    valve.opened.set()
    pull.fails("ps:0")


def test_a_source_that_is_truncated(long_pull):
    model, _, valve, pull = long_pull
    os.truncate(model, MIB)
    valve.opened.set()
    pull.fails(model.name)


def test_a_source_that_is_rewritten_after_its_last_piece_was_requested(dtf, valve, model, precious):
    pull = pull_halfway(dtf, valve, precious)
    with model.open("r+b") as file:
        file.seek(MIB)
        file.write(b"other bytes")
    valve.opened.set()
    pull.fails(model.name)
