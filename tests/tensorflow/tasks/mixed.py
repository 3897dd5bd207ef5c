"""A task in a cluster that also has C nodes. Tensors are described as safetensors does, with a digest."""

import hashlib
import sys
import threading
import weakref

import node
import numpy as np
import tensorflow as tf
from results import error_of
from sessions import device
from tensorflow.python.eager import context

C_NODE = device(0, "ps")
DTYPES = {
    "BOOL": tf.bool,
    "U8": tf.uint8,
    "I32": tf.int32,
    "I64": tf.int64,
    "F16": tf.float16,
    "BF16": tf.bfloat16,
    "F32": tf.float32,
    "F64": tf.float64,
    "C64": tf.complex64,
}

published = set()
training = None


def describe(value):
    array = np.asarray(value)
    (name,) = (name for name, dtype in DTYPES.items() if dtype == array.dtype)
    return name, list(array.shape), hashlib.sha256(array.tobytes()).hexdigest()


def recv(name, dtype, source=C_NODE, incarnation=0):
    """The recipe of docs/tensorflow.md."""
    here = device(node.index, node.job)
    with tf.device(here):
        return tf.raw_ops.Recv(
            tensor_type=DTYPES[dtype],
            tensor_name=name,
            send_device=source,
            send_device_incarnation=incarnation,
            recv_device=here,
        )


def session():
    return tf.compat.v1.Session(node.server.target, graph=tf.Graph())


def incarnations():
    with session() as opened:
        return {entry.name: entry.incarnation for entry in opened.list_devices()}


def read_in_session(dtypes, source=C_NODE, incarnation=0):
    with session() as opened:
        tensors = {name: recv(name, dtype, source, incarnation) for name, dtype in dtypes.items()}
        return {name: describe(value) for name, value in opened.run(tensors).items()}


def read_eagerly(dtypes, source=C_NODE, incarnation=0):
    return {name: describe(recv(name, dtype, source, incarnation)) for name, dtype in dtypes.items()}


def read_in_function(dtypes):
    function = tf.function(
        lambda: {name: recv(name, dtype) for name, dtype in dtypes.items()}, autograph=False
    )
    return {name: describe(value) for name, value in function().items()}


def failure(function, *arguments):
    return error_of(globals()[function], *arguments)


def logical_devices():
    return [entry.name for entry in tf.config.list_logical_devices()]


def c_node_is_alive():
    return context.check_alive("/job:ps/replica:0/task:0")


def synchronise():
    context.async_wait()


def run_on_c_node(how):
    def add():
        with tf.device(C_NODE):
            return tf.random.uniform([2]) + 1

    if how == "session":
        with session() as opened:
            return opened.run(add())
    return (tf.function(add, autograph=False) if how == "function" else add)().numpy()


def dtf():
    return sys.modules["dtf.tensorflow"]


def publish(name, value):
    dtf().publish(name, value)
    published.add(name)


def publish_all(values):
    dtf().publish_all(values)
    published.update(values)


def publish_every_kind(large_size):
    random = np.random.default_rng(1)
    matrix = random.normal(size=(3, 5)) * 100
    values = {f"of/{name}": tf.cast(matrix, dtype) for name, dtype in DTYPES.items()} | {
        "scalar": tf.constant(2.5),
        "empty": tf.zeros([4, 0, 2]),
        "variable": tf.Variable(matrix),
        'odd "name"\\\né': np.int32(7),
        "transposed": matrix.T,
        "large": tf.constant(random.integers(256, size=large_size, dtype=np.uint8)),
    }
    for name, value in values.items():
        publish(name, value)
    publish("big-endian", matrix.astype(">f4"))
    return {name: describe(value) for name, value in (values | {"big-endian": matrix.astype("f4")}).items()}


def publish_bytes(name, data):
    publish(name, np.frombuffer(data, np.uint8))


def publish_zeros(name, dtype):
    publish(name, tf.zeros([2], dtype))


def publish_in_function():
    tf.function(lambda: publish("traced", tf.ones([2])), autograph=False)()


def unpublish(name):
    published.discard(name)
    dtf().unpublish(name)


def unpublish_all():
    for name in list(published):
        unpublish(name)


def publish_ones_and_overwrite(size):
    array, dense, sparse = np.ones(size, np.int32), *(tf.Variable(tf.ones(size, tf.int32)) for _ in range(2))
    publish_all({"array": array, "dense": dense, "sparse": sparse})
    array += 1
    dense.assign_add(tf.ones_like(dense))
    sparse.scatter_update(tf.IndexedSlices([5], [0]))


def snapshot_shares_and_is_freed():
    tensor = tf.random.uniform([1024])
    publish("shared", tensor)
    snapshot = weakref.ref(next(reversed(sys.modules["dtf._publications"]._arrays.values())))
    shares = np.shares_memory(snapshot(), np.asarray(memoryview(tensor)))
    unpublish("shared")
    return shares, snapshot() is None


def start_training(size):
    """At each step, every element of "a" and "b" is the step's number."""
    global training
    stop = threading.Event()
    weights = {name: tf.Variable(tf.zeros(size, tf.int32)) for name in "ab"}
    publish_all(weights)

    def train():
        ones = tf.ones(size, tf.int32)
        while not stop.is_set():
            for variable in weights.values():
                variable.assign_add(ones)
            publish_all(weights)

    training = stop, threading.Thread(target=train)
    training[1].start()


def stop_training():
    stop, thread = training
    stop.set()
    thread.join()
