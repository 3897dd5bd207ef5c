"""Graphs that span tasks. Feeds and fetches are on task 0, the master."""

import contextlib

import numpy as np
import tensorflow as tf
from sessions import device, on, open_session, via

v1 = tf.compat.v1


@contextlib.contextmanager
def dataflow_control_flow():
    """Switch and Merge nodes, which can be placed on different tasks, and make dead tensors."""
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def chain_of_three(size):
    with open_session() as session:
        x = v1.placeholder(tf.int32, [size])
        with on(1):
            doubled = x * 2
        with on(2):
            total = doubled + x
        return session.run(total, {x: np.arange(size)}).tolist()


def partial_run():
    with open_session() as session:
        a, b, c = (v1.placeholder(tf.float32, []) for _ in range(3))
        with on(1):
            total = a + b
        with on(2):
            product = total * c
        handle = session.partial_run_setup([total, product], [a, b, c])
        first = session.partial_run(handle, total, {a: 1, b: 2})
        return float(first), float(session.partial_run(handle, product, {c: first + 4}))


def cond(choices):
    def branch(index, factor):
        with on(index):
            return x * factor

    with dataflow_control_flow(), open_session() as session:
        choice, x = v1.placeholder(tf.bool, []), v1.placeholder(tf.int32, [2])
        result = tf.cond(choice, lambda: branch(1, 10), lambda: branch(2, -1))
        return [session.run(result, {choice: value, x: [1, 2]}).tolist() for value in choices]


def while_loop(iterations):
    def body(i, grown):
        with on(1):
            square = i * i
        with on(2):
            return i + 1, tf.concat([grown, [square]], 0)

    with dataflow_control_flow(), open_session() as session:
        limit = v1.placeholder(tf.int32, [])
        shapes = [tf.TensorShape([]), tf.TensorShape([None])]
        _, squares = tf.while_loop(lambda i, _: i < limit, body, [0, tf.zeros([0], tf.int32)], shapes)
        return session.run(squares, {limit: iterations}).tolist()


def dead_tensors(choices):
    """Both sides of a switch go to task 1, which tells which of them was alive."""
    with open_session() as session:
        choice = v1.placeholder(tf.bool, [])
        sides = tf.raw_ops.Switch(data=tf.range(1 << 16), pred=choice)
        with on(1):
            value, alive = tf.raw_ops.Merge(inputs=[via(1, side) for side in sides])
            fetches = alive, tf.size(value)
        return [tuple(map(int, session.run(fetches, {choice: value}))) for value in choices]


def fan_out(count):
    """Many tensors of one step are in flight at once, in both directions."""
    with open_session() as session:
        x = v1.placeholder(tf.int32, [])
        echoes = [via(1, tf.fill([1 + i * 37], x + i)) for i in range(count)]
        return [[sorted(set(echo.tolist())) for echo in session.run(echoes, {x: step})] for step in range(2)]


def pull(size, steps, source=None):
    """Task 0 receives `size` bytes in each step, by default from task 1, and sends nothing."""
    with open_session() as session:
        with tf.device(source or device(1)):
            numbers = tf.range(size // 8, dtype=tf.int64)
        received = via(0, numbers)
        checks = tf.reduce_sum(received), received[-1]
        return [tuple(map(int, session.run(checks))) for _ in range(steps)]


def pull_between(source, destination, size):
    """`size` bytes go from a device of another task to one of task 0."""
    with open_session() as session:
        with tf.device(source.replace("XLA_CPU", "CPU")):
            numbers = tf.range(size // 8, dtype=tf.int64)
        for name in (source, destination):
            with tf.device(name):
                numbers = tf.identity(numbers)
        return int(session.run(tf.reduce_sum(numbers)))
