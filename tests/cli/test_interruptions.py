"""Pulls that something happens to halfway."""

import mmap
import os
import signal
import time

import pytest
from checkpoints import MIB, contents, overwrite, same_bytes, write_model, write_sharded
from harness import GRPC, VIAS
from valve import Valve
from waiting import PATIENCE_SECONDS, wait_until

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


def test_a_killed_puller_of_one_file_leaves_no_trace(dtf, valve, precious):
    try:
        os.close(os.open(precious.parent, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    pull = pull_halfway(dtf, valve, precious)
    pull.kill()
    assert pull.wait() == -signal.SIGKILL


def test_a_signal_leaves_no_trace_in_or_beside_a_folder(dtf, tmp_path, out):
    before = contents(write_sharded(out).parent)
    with Valve(dtf.serve(write_sharded(tmp_path / "source", 12 * MIB)).address, 20 * MIB) as valve:
        pull = pull_halfway(dtf, valve, out)
        wait_until(lambda: len(os.listdir(out.parent)) > 1, "the first file is being written")
        pull.terminate()
        pull.fails("interrupted")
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


def ends_whole(pull, out, source, *versions):
    """`out` must become one of the versions, or else stay absent, with an error that names the source."""
    message = pull.communicate(timeout=PATIENCE_SECONDS)[1]
    if pull.returncode == 0:
        is_whole = out.read_bytes() in versions
        assert is_whole and os.listdir(out.parent) == [out.name]
    else:
        assert (pull.returncode, os.listdir(out.parent)) == (1, []) and source.name in message, message


def test_a_server_that_restarts_on_a_file_that_only_looks_the_same(dtf, long_pull, large, out):
    server, valve, pull = long_pull(out)
    server.kill()
    server.wait()
    for offset in (MIB, 23 * MIB):
        overwrite(large, offset, b"other bytes")
    replace_server(server, valve, dtf.serve(large))
    ends_whole(pull, out, large, large.read_bytes())


def test_a_server_that_is_replaced_by_one_with_other_bytes(dtf, long_pull, tmp_path, precious):
    server, valve, pull = long_pull(precious)
    other = write_model(tmp_path / "other", {"t": ("U8", [24 * MIB])}, sparse=True)
    replace_server(server, valve, dtf.serve(other))
    pull.fails("ps:0", "restarted with other contents")


def test_a_source_that_is_truncated(long_pull, large, precious):
    _, valve, pull = long_pull(precious)
    os.truncate(large, MIB)
    valve.opened.set()
    pull.fails(large.name)


@pytest.mark.parametrize("how", ["write", "write and restore the time", "mapping"])
def test_a_source_that_changes_behind_and_ahead_of_the_pull(dtf, large, out, how):
    with large.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        places, old = (MIB, 23 * MIB), mapping[:]
        # Only the first write to a page changes the file's times.
        for place in places:
            mapping[place] = old[place]
        with Valve(dtf.serve(large).address, HALFWAY) as valve:
            pull = pull_halfway(dtf, valve, out)
            for place in places:
                if how == "mapping":
                    mapping[place] ^= 1
                else:
                    overwrite(large, place, bytes([old[place] ^ 1]), keep_times=how != "write")
            valve.opened.set()
            ends_whole(pull, out, large, old, mapping[:])


def test_a_source_that_is_rewritten_after_its_last_piece_was_requested(dtf, valve, model, out):
    old = model.read_bytes()
    pull = pull_halfway(dtf, valve, out)
    for offset in (MIB, 5 * MIB):
        overwrite(model, offset, b"other bytes")
    valve.opened.set()
    ends_whole(pull, out, model, old, model.read_bytes())


def test_a_source_that_is_replaced_by_a_rename_is_copied_as_it_was(long_pull, large, model, tmp_path, out):
    original = tmp_path / "original"
    original.write_bytes(large.read_bytes())
    _, valve, pull = long_pull(out)
    model.rename(large)
    valve.opened.set()
    pull.succeeds()
    assert same_bytes(out, original)


def test_chmod_and_ln_disturb_nothing(long_pull, large, tmp_path, out):
    _, valve, pull = long_pull(out)
    large.chmod(0o400)
    os.link(large, tmp_path / "kept")
    # This one leaves no trace but the time of the last change.
    os.link(large, tmp_path / "passing")
    os.unlink(tmp_path / "passing")
    valve.opened.set()
    pull.succeeds()
    assert same_bytes(out, large)


@pytest.mark.parametrize("via", VIAS)
def test_a_byte_that_is_damaged_on_its_way(dtf, tmp_path, precious, via):
    source = tmp_path / "optimizer.pt"
    source.write_bytes(b"payload." * 10_000)
    # With a token, TLS would notice first.
    dtf.server_config = dtf.puller_config = GRPC | {"admit": "anyone"}
    with Valve(dtf.serve(source).address, damage=(b"payload.payload.", b"payload.paylaad.")) as valve:
        dtf.pull(valve.address, precious, "--via", via).fails(source.name, "damaged on its way")
