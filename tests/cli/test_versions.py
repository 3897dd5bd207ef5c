"""A new pull gets what the path holds now, and the commands show the version and who is reading it."""

import fcntl
import mmap
import os
import re
import threading

import pytest
from checkpoints import MIB, contents, point, same_bytes, write_folder, write_model, write_sharded
from steps import Steps
from waiting import PATIENCE_SECONDS, wait_until

# More than a pull has in flight, so that one which is held at its first file has requests still to make.
LARGE = 24 * MIB


def models_of(dtf, server):
    return dtf.statistics(server.address)["models"]


def test_all_three_commands_show_the_version_which_grows_with_each_change(dtf, source, out):
    server = dtf.serve(write_sharded(source))
    first = int(re.search(r"version (\d+)", server.greeting)[1])
    assert f"version {first}," in dtf.pull(server.address, out).succeeds()
    assert f"version {first}: 4 files, 2 tensors" in dtf.status(server.address)
    assert dtf.pull(server.address, out, "--json").result()["version"] == first

    (source / "config.json").write_text("rewritten")
    second = dtf.pull(server.address, out, "--json").result()["version"]
    assert second > first and contents(out) == contents(source)
    assert [model["version"] for model in models_of(dtf, server)] == [second]
    server.terminate()
    assert re.findall(r"^now publishing .* version (\d+)", server.succeeds(), re.MULTILINE) == [str(second)]

    (source / "config.json").write_text("while no server ran")
    assert int(re.search(r"version (\d+)", dtf.serve(source).greeting)[1]) > second


def test_a_file_that_is_replaced_while_another_name_keeps_the_old(dtf, source, tmp_path, out):
    model = write_model(source / "model.safetensors", {"w": ("U8", [100])})
    server = dtf.serve(model)
    dtf.pull(server.address, out).succeeds()
    os.link(model, tmp_path / "previous")
    write_model(tmp_path / "next", {"w": ("U8", [100])}).rename(model)
    dtf.pull(server.address, out).succeeds()
    assert same_bytes(out, model) and not same_bytes(out, tmp_path / "previous")


def test_a_latest_link_that_moves_and_a_folder_that_is_renamed(dtf, source, out):
    write_folder(source, {"100/weights": b"100", "200/weights": b"200", "next/weights": b"300"})
    point(source / "latest", "100")
    server = dtf.serve("latest", cwd=source)

    def pulled():
        version = dtf.pull(server.address, out, "--json").result()["version"]
        return version, (out / "weights").read_bytes()

    found = []
    for step in ("200", "100"):
        point(source / "latest", step)
        found.append(pulled())
    (source / "100").rename(source / "retired")
    dtf.pull(server.address, out).fails("latest", "No such file")
    (source / "next").rename(source / "100")
    found.append(pulled())
    versions, weights = zip(*found, strict=True)
    assert weights == (b"200", b"100", b"300") and versions[0] < versions[1] < versions[2]


def test_a_file_that_is_half_written_fails_pulls_until_it_is_whole(pull, source, out):
    model = write_model(source / "model.safetensors", {"w": ("U8", [100])})
    whole = model.read_bytes()
    model.write_bytes(whole[:-1])
    pull().fails(model.name, "truncated")
    model.write_bytes(whole)
    pull().succeeds()
    assert contents(out) == contents(source)


@pytest.mark.parametrize("pipe", ["closed", "full"])
def test_a_server_goes_on_when_nobody_reads_its_output(dtf, source, out, pipe):
    server = dtf.serve(source)
    if pipe == "closed":
        server.stdout.close()
    else:
        with open(f"/proc/{server.pid}/fd/1", "wb") as output:
            output.write(bytes(fcntl.fcntl(output, fcntl.F_GETPIPE_SZ)))
    for name in "ab":
        write_folder(source, {name: b"new"})
        dtf.pull(server.address, out).succeeds()
    server.terminate()
    assert server.wait(PATIENCE_SECONDS) == 0


@pytest.fixture
def mapping(source):
    """Of `source`/weights. Its pages have been written to, so later writes don't change the file's times."""
    with (write_folder(source, {"weights": bytes(5 * MIB)}) / "weights").open("r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    with mapped:
        mapped[:] = bytes(len(mapped))
        yield mapped


@pytest.mark.parametrize("has_copy", [False, True])
def test_a_write_through_a_mapping_before_the_pull(pull, source, mapping, tmp_path, out, has_copy):
    first = pull("--json", into=out if has_copy else tmp_path / "other").result()["version"]
    mapping[-1] = 1
    assert pull("--json").result()["version"] > first
    assert same_bytes(out / "weights", source / "weights")


def test_writes_through_a_mapping_that_never_stop(pull, mapping, out):
    """The writer counts in three blocks in turn, so at any instant none is ahead of the one before it."""
    places, stop = range(0, len(mapping), 2 * MIB), threading.Event()

    def count():
        with memoryview(mapping) as view, view.cast("Q") as counters:
            while not stop.is_set():
                for place in places:
                    counters[place // 8] += 1

    writer = threading.Thread(target=count)
    writer.start()
    try:
        puller = pull()
        message = puller.communicate(timeout=PATIENCE_SECONDS)[1]
    finally:
        stop.set()
        writer.join()
    if puller.returncode == 0:
        counters = memoryview((out / "weights").read_bytes()).cast("Q")
        first, second, third = (counters[place // 8] for place in places)
        assert first >= second >= third >= first - 1
    else:
        assert (puller.returncode, contents(out.parent)) == (1, {}) and "weights" in message, message


@pytest.fixture
def large(source):
    with (source / "weights").open("wb") as file:
        file.truncate(LARGE)
    return source


def replace_weights(source):
    (write_folder(source, {"next": b"new"}) / "next").rename(source / "weights")


def test_status_shows_each_puller_and_one_finishes_a_version_that_was_replaced(dtf, large, tmp_path, out):
    server = dtf.serve(large)
    pulls = [Steps(dtf.pull, server.address, tmp_path / name).until("mkdir") for name in "ab"]

    def both_have_begun():
        (model,) = models_of(dtf, server)
        return [0 < reader["sent_bytes"] < LARGE for reader in model["readers"]] == [True, True]

    wait_until(both_have_begun)
    assert (
        len(re.findall(r"^  \S+: [1-9]\d?%, [\d.]+ MiB sent", dtf.status(server.address), re.MULTILINE)) == 2
    )
    replace_weights(large)
    dtf.pull(server.address, out).succeeds()
    assert contents(out) == {"weights": b"new"}
    assert "no longer the newest" in dtf.status(server.address)
    for steps in pulls:
        steps.finish().succeeds()
    assert [(tmp_path / name / "weights").stat().st_size for name in "ab"] == [LARGE, LARGE]
    wait_until(lambda: [model["readers"] for model in models_of(dtf, server)] == [[]])


def test_a_dead_or_stalled_puller_loses_its_version_and_is_told_so_if_it_wakes(dtf, large, tmp_path, out):
    server = dtf.serve(large, env={"DTF_PEER_TIMEOUT_MS": "1500"})
    dead, stalled = (Steps(dtf.pull, server.address, copy).until("mkdir") for copy in (tmp_path / "a", out))
    dead.kill()
    replace_weights(large)
    dtf.pull(server.address, tmp_path / "b").succeeds()
    wait_until(lambda: [model["readers"] for model in models_of(dtf, server)] == [[]])
    stalled.finish().fails("is gone", "silent")
    assert contents(out.parent) == {}


def test_a_link_within_the_path_counts_towards_the_version_after_a_restart(dtf, source):
    write_folder(source, {"100/model/weights": b"100"})
    link, folder = source / "latest", source / "100/model"
    wait_until(lambda: point(link, "100") or link.lstat().st_ctime_ns > folder.stat().st_ctime_ns + 10**7)
    (model,) = dtf.statistics(dtf.serve(link / "model").address)["models"]
    assert model["version"] == link.lstat().st_ctime_ns // 10**6
