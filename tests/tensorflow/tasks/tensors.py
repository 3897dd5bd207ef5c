"""Tensors of every kind, from task 0 to task 1 and back. Each function gives what went and what came."""

import numpy as np
import tensorflow as tf
from results import fingerprint
from sessions import device, incarnation, on, open_session, via
from tensorflow.core.framework import types_pb2

v1 = tf.compat.v1
NOT_NUMBERS = (tf.string, tf.variant, tf.resource)


def echo(dtype, values):
    """One edge carries them all, a step each."""
    with open_session() as session:
        x = v1.placeholder(dtype)
        back = via(1, x)
        return [(fingerprint(value), fingerprint(session.run(back, {x: value}))) for value in values]


def shapes(sequence):
    random = np.random.default_rng(0)
    return echo(tf.float32, [random.random(shape, np.float32) for shape in sequence])


def strings():
    values = [
        b"",
        b"scalar",
        [],
        [b"", b"\0\xff", "\u00e9".encode()],
        [[b"a"], [b"bc"]],
        [b"x" * (1 << 20)] * 2,
    ]
    values.append([str(i).encode() for i in range(5000)])
    with open_session() as session:
        x = v1.placeholder(tf.string)
        back = via(1, x)
        arrays = [np.array(value, object) for value in values]
        return [(fingerprint(a), fingerprint(np.array(session.run(back, {x: a}), object))) for a in arrays]


def numeric_dtypes():
    for name, number in types_pb2.DataType.items():
        if name != "DT_INVALID" and not name.endswith("_REF"):
            try:
                dtype = tf.as_dtype(number)
            except TypeError:  # The enum is ahead of Python.
                continue
            if dtype not in NOT_NUMBERS:
                yield dtype


def every_dtype(count):
    random = np.random.default_rng(0)
    with open_session() as session:
        feeds, echoes = {}, {}
        for dtype in numeric_dtypes():
            x = v1.placeholder(dtype)
            width = np.dtype(dtype.as_numpy_dtype).itemsize
            feeds[x] = random.integers(2, size=count * width, dtype=np.uint8).view(dtype.as_numpy_dtype)
            echoes[dtype.name] = via(1, x)
        came = session.run(echoes, feeds)
        return {
            x.dtype.name: (fingerprint(went), fingerprint(came[x.dtype.name])) for x, went in feeds.items()
        }


def variants():
    """Task 0 packs them and task 1 unpacks them."""
    with open_session() as session:
        rows = tf.constant([[1, 2], [3, 4], [5, 6]])
        as_list = tf.raw_ops.TensorListFromTensor(tensor=rows, element_shape=[2])
        optional = tf.raw_ops.OptionalFromValue(components=[tf.constant([7, 8])])
        with on(1):
            stacked = tf.raw_ops.TensorListStack(
                input_handle=as_list, element_shape=[2], element_dtype=tf.int32
            )
            (value,) = tf.raw_ops.OptionalGetValue(
                optional=optional, output_types=[tf.int32], output_shapes=[[2]]
            )
        return [result.tolist() for result in session.run([stacked, value])]


def resource():
    """The placer keeps a resource's users beside it, so the handle travels by explicit sends and receives."""

    def carry(tensor, source, destination):
        edge = {
            "tensor_name": f"handle_{source}",
            "send_device": device(source),
            "send_device_incarnation": incarnation(device(source)),
            "recv_device": device(destination),
        }
        with on(source):
            send = tf.raw_ops.Send(tensor=tensor, **edge)
        with on(destination):
            return send, tf.raw_ops.Recv(tensor_type=tf.resource, **edge)

    with open_session() as session:
        handle = tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[3], container="box", shared_name="thing")
        session.run(tf.raw_ops.AssignVariableOp(resource=handle, value=[4, 5, 6]))
        there, away = carry(handle, 0, 1)
        back, returned = carry(away, 1, 0)
        value = tf.raw_ops.ReadVariableOp(resource=returned, dtype=tf.int32)
        return session.run([value, there, back])[0].tolist()
