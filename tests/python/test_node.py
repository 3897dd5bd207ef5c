"""dtf.Node: sends, receives and collectives."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from programs import reserved_address
from waiting import PATIENCE_SECONDS

import dtf

TASKS = 3


@pytest.fixture
def config(cleanup):
    return {"cluster": {"worker": [cleanup.enter_context(reserved_address()) for _ in range(TASKS)]}}


def on_each(config, work, tasks=TASKS):
    """Each closes its node as soon as it is done."""

    def run(index):
        with dtf.Node(config, task=f"worker:{index}") as node:
            return work(node, index)

    with ThreadPoolExecutor(tasks) as pool:
        return list(pool.map(run, range(tasks), timeout=PATIENCE_SECONDS))


def test_tensors_are_sent_and_outlive_their_node(config):
    sent = [np.arange(1 << 20).reshape(1024, -1).T, np.ones((), ml_dtypes.bfloat16), np.ones((0, 2), np.int8)]
    into = np.zeros((3, 2), np.float32)

    def work(node, index):
        if index == 0:
            for step, array in enumerate(sent):
                node.send("worker:1", "x", array, step=step)
            return node.send("worker:1", "y", np.arange(6, dtype=np.float32).reshape(2, 3))
        got = [node.recv("worker:0", "x", step=step) for step in range(len(sent))]
        node.recv("worker:0", "y", into=into.T)
        (peer,) = node.stats()["peers"]
        assert (peer["transport"], peer["tensors_received"]) == ("shm", 4)
        return got

    got = on_each(config, work, 2)[1]
    gc.collect()
    for received, array in zip(got, sent, strict=True):
        np.testing.assert_array_equal(received, array, strict=True)
    np.testing.assert_array_equal(into.T.ravel(), np.arange(6))


def test_collectives_work_in_place(config):
    def work(node, index):
        assert (node.rank, node.size, node.task) == (index, TASKS, f"worker:{index}")
        table = np.full((4, 2), index + 1, np.float32)
        node.all_reduce(table[:, 0])
        largest = node.all_reduce(np.full(3, index, ml_dtypes.bfloat16), "max")
        with pytest.raises(ValueError, match="can't sum uint8"):
            node.all_reduce(np.zeros(1, np.uint8))
        text = node.broadcast(b"root" if index == 1 else bytearray(4), root=1)
        large = node.all_reduce(np.ones(1 << 20, np.int32))
        return table[0].tolist(), float(largest[0]), bytes(text), int(large.min())

    assert on_each(config, work) == [([6, index + 1], 2, b"root", TASKS) for index in range(TASKS)]


def test_the_task_that_finishes_first_may_close_at_once(config):
    for _ in range(10):
        sums = on_each(config, lambda node, _: node.all_reduce(np.ones(1 << 18, np.int32)).min())
        assert sums == [TASKS] * TASKS


def test_a_config_comes_from_a_file_text_or_the_environment(config, tmp_path, monkeypatch):
    text = json.dumps(config | {"task": "worker:1"})
    (tmp_path / "config.json").write_text(text, encoding="utf-16")
    monkeypatch.setenv("TF_CONFIG", text)
    for given in (tmp_path / "config.json", str(tmp_path / "config.json"), text, None):
        with dtf.Node(given) as node:
            assert (node.task, node.address) == ("worker:1", config["cluster"]["worker"][1])


def test_every_wait_has_a_timeout(config):
    with dtf.Node(config, task="worker:0") as node:
        with pytest.raises(TimeoutError):
            node.send("worker:1", "x", np.ones(1), timeout=0.05)
        with pytest.raises(TimeoutError):
            node.recv("worker:1", "x", timeout=0.05)
        with pytest.raises(TimeoutError):
            node.all_reduce(np.ones(1), timeout=0.05)


def test_ctrl_c_ends_every_wait(config, start):
    program = start(
        """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)

        def interrupt(call, *arguments):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                call(*arguments, timeout=None)
            except KeyboardInterrupt:
                print("interrupted")

        node = dtf.Node(sys.argv[1], task="worker:0")
        interrupt(node.send, "worker:1", "x", np.ones(1))
        interrupt(node.recv, "worker:1", "x")
        interrupt(node.all_reduce, np.ones(1))
        others = [dtf.Node(sys.argv[1], task=f"worker:{index}") for index in (1, 2)]
        for other in others:
            threading.Thread(target=getattr, args=(other, "rank"), daemon=True).start()
        assert node.rank == 0
        interrupt(node.all_reduce, np.ones(1))
        """,
        json.dumps(config),
    )
    assert program.finish().split() == ["interrupted"] * 4
