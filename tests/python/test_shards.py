"""Shards and relays, as far as Python adds to tests/models/."""

import os
import re
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import ANY_PORT, MIB, ROOT, Program, readers_of, values_in, weights
from safetensors.numpy import save_file
from valve import Valve
from waiting import PATIENCE_SECONDS, wait_until

import dtf

DTF = f"{os.environ['DTF_BUILD']}/bin/dtf"
WHOLE = np.arange(48, dtype=np.float32).reshape(8, 6)


@pytest.fixture
def ranks(cleanup):
    publishers = [dtf.Publisher(ANY_PORT) for _ in range(2)]
    for publisher in publishers:
        cleanup.callback(publisher.close, timeout=0)
    return publishers


@pytest.fixture
def reader(ranks):
    with dtf.Subscriber([rank.address for rank in ranks]) as subscriber:
        yield subscriber


def rows(whole, start, end):
    return dtf.Shard(whole[start:end], offset=(start, 0), shape=whole.shape)


def test_rows_become_columns_or_the_whole(ranks, reader):
    ranks[0].publish({"w": rows(WHOLE, 0, 5), "empty": rows(WHOLE, 8, 8), "step": 7})
    ranks[1].publish({"w": rows(WHOLE, 5, 8), "empty": WHOLE, "step": 7})
    got = reader.pull()
    assert (
        (got.tensors["w"] == WHOLE).all()
        and (got.tensors["empty"] == WHOLE).all()
        and got.tensors["step"] == 7
    )
    around = np.zeros_like(WHOLE)
    got = reader.pull(into={"w": dtf.Shard(around[:, 2:4], (0, 2), WHOLE.shape)}, strict=False)
    assert got.bytes == 64 and (around == WHOLE * [0, 0, 1, 1, 0, 0]).all()


@pytest.mark.parametrize("timeout", [0, None])
def test_a_gap_leaves_the_tensors_unmixed(ranks, reader, timeout):
    ranks[0].publish({"w": rows(WHOLE, 0, 2)})
    ranks[1].publish({"w": rows(WHOLE, 5, 8)})
    reader.pull(into={}, strict=False)
    into = {"w": np.zeros_like(WHOLE)}
    with pytest.raises(dtf.NotFoundError, match=re.escape('[2:5, 0:6] of "w"')) as caught:
        reader.pull(into=into, timeout=timeout)
    assert not caught.value.mixed and values_in(into) == {0}


def test_scalars_of_two_ranks_are_not_taken_for_tied(ranks, reader):
    ranks[0].publish({"a": 1.0})
    ranks[1].publish({"b": 2.0})
    with pytest.raises(dtf.Error, match="share memory here"):
        reader.pull(into=dict.fromkeys("ab", np.zeros(())))


def test_publishers_that_are_slow_to_answer_still_meet(ranks, cleanup):
    for rank in ranks:
        rank.publish({"w": WHOLE})
    slow = cleanup.enter_context(Valve(ranks[1].address, delay=0.5))
    with dtf.Subscriber([ranks[0].address, slow.address], transport="grpc") as subscriber:
        assert subscriber.pull(timeout=PATIENCE_SECONDS).version == 1


def test_one_ranks_failure_leaves_no_hold_on_the_others(ranks, cleanup):
    whole = np.zeros((2, 4 * MIB), np.uint8)
    for index, rank in enumerate(ranks):
        rank.publish({"w": rows(whole, index, index + 1)})
    held = cleanup.enter_context(Valve(ranks[1].address, MIB))
    with dtf.Subscriber([ranks[0].address, held.address], transport="grpc") as subscriber:
        with pytest.raises(TimeoutError, match=held.address):
            subscriber.pull(timeout=5)
        assert readers_of(ranks[0]) == {1: 0}


def test_bad_shards_are_named(publisher):
    with pytest.raises(ValueError, match="differ in length"):
        dtf.Shard(WHOLE, (0,), (8, 6))
    with pytest.raises(ValueError, match=r'"w".*has 2 dimensions, but its shape has 1'):
        publisher.publish({"w": dtf.Shard(WHOLE, (0,), (48,))})
    with pytest.raises(ValueError, match=r'"w".*outside the whole'):
        publisher.publish({"w": dtf.Shard(WHOLE, (1, 0), (8, 6))})
    with pytest.raises(ValueError, match="is empty"):
        dtf.Subscriber([])
    with pytest.raises(ValueError, match="one publisher"):
        dtf.Subscriber([publisher.address] * 2, relay=True)


@pytest.mark.parametrize("copy", [True, False], ids=["snapshots", "lent and retired"])
def test_no_version_is_mixed_while_the_ranks_publish_as_fast_as_they_can(ranks, reader, copy):
    done, in_step = threading.Event(), threading.Barrier(len(ranks))

    def train(index):
        mine = np.zeros((4, 6), np.int64)
        for step in range(1, sys.maxsize):
            mine[...] = step
            ranks[index].publish({"w": dtf.Shard(mine, (4 * index, 0), (8, 6))}, 10 * step, copy=copy)
            if not copy:
                done.wait(0.02)
                ranks[index].retire(10 * step, timeout=PATIENCE_SECONDS)
            if done.is_set():
                in_step.abort()
            try:
                in_step.wait()
            except threading.BrokenBarrierError:
                return

    with ThreadPoolExecutor() as pool:
        trainers = [pool.submit(train, index) for index in range(len(ranks))]
        try:
            have = None
            for _ in range(30):
                got = reader.pull(newer_than=have, timeout=PATIENCE_SECONDS)
                assert values_in(got.tensors) == {got.version // 10} and got.version > (have or 0)
                have = got.version
        finally:
            done.set()
    assert [trainer.result() for trainer in trainers] == [None, None]


def test_a_slice_of_a_served_file_moves_alone(cleanup, tmp_path, publisher):
    path, whole = tmp_path / "model.safetensors", np.arange(2 * MIB, dtype=np.int32).reshape(1024, -1)
    save_file({"w": whole}, path)
    into = {"w": dtf.Shard(np.zeros((1024, 512), np.int32), (0, 700), whole.shape)}
    server = cleanup.enter_context(Program(DTF, "serve", "--listen", ANY_PORT, "--publish", path))
    address = re.search(r"127\.0\.0\.1:\d+", server.line())[0]
    publisher.publish({"w": whole})
    with (
        dtf.Subscriber([address, publisher.address]) as both,
        pytest.raises(dtf.Error, match="read it alone"),
    ):
        both.pull()
    with dtf.Subscriber(address) as subscriber:
        got = subscriber.pull(into=into)
        assert (into["w"].array == whole[:, 700:1212]).all()
        assert subscriber.stats()["peers"][0]["bytes_received"] < 1.02 * got.bytes


def test_a_subscriber_relays_to_the_next(publisher, cleanup):
    publisher.publish(weights(3, 4 * MIB))
    pool = cleanup.enter_context(ThreadPoolExecutor())
    valve = cleanup.enter_context(Valve(publisher.address, 12 * MIB))
    first, second = (
        cleanup.enter_context(dtf.Subscriber(address, relay=True, transport="grpc", listen="127.0.0.2"))
        for address in (valve.address, publisher.address)
    )
    pulls = [pool.submit(first.pull)]
    valve.wait_until_holding()
    (reader,) = publisher.stats()["models"][0]["readers"]
    host, port = reader["relay"].split(":")
    assert host == "127.0.0.2"
    with socket.socket() as elsewhere:
        elsewhere.bind(("127.0.0.3", int(port)))
    pulls.append(pool.submit(second.pull, weights(0, 4 * MIB)))
    wait_until(lambda: sum(peer["bytes_sent"] for peer in first.stats()["peers"]) > 4 * MIB)
    valve.opened.set()
    assert [values_in(pull.result().tensors) for pull in pulls] == [{3}, {3}]


def test_the_benchmark_of_slices_runs():
    with Program(sys.executable, "-B", ROOT / "perf/slices", "--rows", "64", "--rounds", "1") as benchmark:
        assert "columns" in benchmark.finish()
