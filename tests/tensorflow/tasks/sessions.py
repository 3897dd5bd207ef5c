"""Sessions whose master is this task, and whose graphs run as they are written."""

import contextlib

import node
import tensorflow as tf


def device(index, job="worker"):
    return f"/job:{job}/replica:0/task:{index}/device:CPU:0"


def on(index):
    return tf.device(device(index))


def via(index, tensor):
    with on(index):
        return tf.identity(tensor)


def new_session():
    """An optimiser would fold constants and drop identities, and with them the edges between tasks."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return tf.compat.v1.Session(node.server.target, graph=tf.Graph(), config=config)


@contextlib.contextmanager
def open_session():
    with new_session() as session, on(0):
        yield session


def incarnation(name):
    with open_session() as session:
        (found,) = (entry.incarnation for entry in session.list_devices() if entry.name == name)
        return found
