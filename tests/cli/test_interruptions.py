"""Pulls that something happens to halfway."""

import os
import signal
import time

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


def test_its_own_suspension_does_not_count_towards_its_timeout(dtf, valve, model, out):
    pull = pull_halfway(dtf, valve, out, "--timeout", "3")
    pull.send_signal(signal.SIGSTOP)
    # The stimulus: a suspension that outlasts the timeout.
    time.sleep(3.2)
    pull.send_signal(signal.SIGCONT)
    # Shows that the pull doesn't give up as it wakes.
    time.sleep(0.2)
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
def large(tmp_path):
    """More than a pull has in flight."""
    return write_model(tmp_path / "large.safetensors", {"t": ("U8", [24 * MIB])})


@pytest.fixture
def long_pull(dtf, large):
    """Starts a pull that is held with requests still to be made."""
    server = dtf.serve(large)
    with Valve(server.address, HALFWAY) as valve:
        yield lambda out, *arguments: (server, valve, pull_halfway(dtf, valve, out, *arguments))


def test_a_server_stops_though_its_replies_are_not_being_read(long_pull, precious):
    server, _, _ = long_pull(precious)
    # The stimulus: a reader that stalls. The server must stop however full the socket's buffers are by then.
    time.sleep(0.5)
    server.terminate()
    server.succeeds()


def replace_server(server, valve, successor=None):
    if successor:
        valve.server_address = successor.address
    server.kill()
    server.wait()
    valve.opened.set()


def overwrite(path, keep_times):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(MIB)
        file.write(b"other bytes")
    if keep_times:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(("patience", "cause"), [(0, "ps:0"), (0.3, "did not come back within 0.3 s")])
def test_a_server_that_dies(long_pull, precious, patience, cause):
    server, valve, pull = long_pull(precious, "--reconnect", patience)
    replace_server(server, valve)
    pull.fails("ps:0", cause)


@pytest.mark.parametrize("via", VIAS)
def test_a_server_that_restarts_on_the_same_file(dtf, long_pull, large, out, via):
    server, valve, pull = long_pull(out, "--via", via)
    replace_server(server, valve, dtf.serve(large))
    pull.succeeds()
    assert same_bytes(out, large)


def test_a_server_that_restarts_on_a_changed_file(dtf, long_pull, large, precious):
    server, valve, pull = long_pull(precious)
    server.kill()
    server.wait()
    overwrite(large, keep_times=True)
    replace_server(server, valve, dtf.serve(large))
    pull.fails("ps:0", "other or changed files")


def test_a_server_that_is_replaced_by_one_with_other_bytes(dtf, long_pull, tmp_path, precious):
    server, valve, pull = long_pull(precious)
    other = write_model(tmp_path / "other", {"t": ("U8", [24 * MIB])}, sparse=True)
    replace_server(server, valve, dtf.serve(other))
    pull.fails("ps:0", "other or changed files")


def test_a_source_that_is_truncated(long_pull, large, precious):
    _, valve, pull = long_pull(precious)
    os.truncate(large, MIB)
    valve.opened.set()
    pull.fails(large.name)


@pytest.mark.parametrize("keep_times", [False, True])
def test_a_source_that_is_rewritten_after_its_last_piece_was_requested(
    dtf, valve, model, precious, keep_times
):
    pull = pull_halfway(dtf, valve, precious)
    overwrite(model, keep_times)
    valve.opened.set()
    pull.fails(model.name)


def test_a_source_that_is_replaced_by_a_rename_is_copied_as_it_was(dtf, valve, model, tmp_path, out):
    original = tmp_path / "original"
    original.write_bytes(model.read_bytes())
    pull = pull_halfway(dtf, valve, out)
    write_model(tmp_path / "newer", TENSORS).rename(model)
    valve.opened.set()
    pull.succeeds()
    assert same_bytes(out, original)
