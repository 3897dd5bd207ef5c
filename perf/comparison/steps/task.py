"""One of two worker tasks, in TensorFlow's interpreter: task.py PROTOCOL INDEX ADDRESS ADDRESS.

It prints a line of JSON once it serves, and one for each request that it reads. Requests go to task 0, which
is the master and the receiver.
"""

import functools
import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

v1 = tf.compat.v1
FLOAT_BYTES = 4
GROUP_KEY = 1


def _on(index: int) -> Any:
    return tf.device(f"/job:worker/replica:0/task:{index}/device:CPU:0")


def _variable(size: int, value: float) -> Any:
    """Reading a variable copies nothing, and can't be folded into a constant."""
    return v1.Variable(tf.fill([size // FLOAT_BYTES], value))


def _recv_tensor(size: int) -> tuple[list[Any], float]:
    with _on(1):
        source = _variable(size, 2.0).read_value()
    with _on(0):
        return [tf.identity(source)], 2.0


def _all_reduce(size: int) -> tuple[list[Any], float]:
    totals = []
    for index in range(2):
        with _on(index):
            total = tf.raw_ops.CollectiveReduceV2(
                input=_variable(size, index + 1.0),
                group_size=2,
                group_key=GROUP_KEY,
                instance_key=size,
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            )
        totals.append(total)
    return totals, 3.0


GRAPHS = {"RecvTensor": _recv_tensor, "all-reduce": _all_reduce}


def _config() -> Any:
    """An optimiser would drop a transfer whose result isn't used."""
    config = v1.ConfigProto()
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.experimental.collective_group_leader = "/job:worker/replica:0/task:0"
    return config


@functools.cache
def _prepare(target: str, operation: str, size: int) -> Callable[[], object]:
    """Checks the result once, and gives a step that fetches nothing."""
    with tf.Graph().as_default():
        results, expected = GRAPHS[operation](size)
        with _on(0):
            correct = tf.reduce_all(tf.equal(results[0], expected))
        session = v1.Session(target, config=_config())
        session.run(v1.global_variables_initializer())
        operations = [result.op for result in results]
        if not session.run([correct, operations])[0]:
            raise RuntimeError(f"{operation} of {size} bytes gave a wrong result")
        step: Callable[[], object] = session.make_callable(operations)
        return step


def _counters(protocol: str) -> dict[str, Any]:
    if protocol == "grpc":
        with open("/sys/class/net/lo/statistics/rx_bytes") as counter:
            return {"moved": int(counter.read()), "path": "TCP on loopback"}
    (peer,) = sys.modules["dtf.tensorflow"].stats()["peers"]
    return {"moved": peer["bytes_received"] - peer["grpc_payload_bytes"], "path": peer["path"]}


def _measure(target: str, protocol: str, operation: str, size: int, count: int) -> dict[str, Any]:
    step = _prepare(target, operation, size)
    step()
    before = _counters(protocol)
    started = time.perf_counter()
    for _ in range(count):
        step()
    seconds = time.perf_counter() - started
    after = _counters(protocol)
    return {"seconds": seconds, "moved": after["moved"] - before["moved"], "path": after["path"]}


def main() -> None:
    protocol, index, *addresses = sys.argv[1:]
    if protocol != "grpc":
        importlib.import_module("dtf.tensorflow")
    server = tf.distribute.Server({"worker": addresses}, "worker", int(index), protocol, _config())
    print(json.dumps({"version": tf.__version__}), flush=True)
    for line in sys.stdin:
        print(json.dumps(_measure(server.target, protocol, **json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
