"""An eager client of remote tasks."""

import gc

import node
import numpy as np
import tensorflow as tf
from results import error_of
from sessions import device
from tensorflow.python.eager import context

MATRIX = [[1.0, 2.0], [3.0, 4.0]]


def server_def(jobs):
    cluster = tf.train.ClusterSpec({node.job: node.cluster[node.job], **jobs}).as_cluster_def()
    return tf.train.ServerDef(cluster=cluster, job_name=node.job, task_index=0, protocol=node.protocol)


def connect(jobs, synchronous):
    tf.config.experimental.set_synchronous_execution(synchronous)
    cluster = tf.train.ClusterSpec({node.job: node.cluster[node.job], **jobs})
    tf.config.experimental_connect_to_cluster(
        cluster, job_name=node.job, protocol=node.protocol, make_master_device_default=False
    )


def replace_cluster(jobs, own_address):
    """TensorFlow never frees the port of the server that it replaces."""
    context.set_server_def(server_def({**jobs, node.job: [own_address]}))


def update_cluster(jobs):
    context.update_server_def(server_def(jobs))


def square(job, index):
    with tf.device(device(index, job)):
        product = tf.matmul(MATRIX, MATRIX)
    return product.numpy().tolist(), product.device


def square_fails(job, index):
    tf.config.set_soft_device_placement(False)
    try:
        return error_of(square, job, index)
    finally:
        context.async_clear_error()


def multiply_inputs_from_elsewhere(size, as_function, remotely):
    """The inputs are computed on tasks 1 and 2, and multiplied on task 0 or by the client."""
    with tf.device(device(1)):
        twos = tf.fill([size, size], 2.0)
    with tf.device(device(2)):
        threes = tf.fill([size, size], 3.0)
    multiply = tf.function(lambda a, b: tf.matmul(a, b)) if as_function else tf.matmul
    with tf.device(device(0, "worker" if remotely else node.job)):
        product = multiply(twos, threes)
    return np.unique(product).tolist(), product.shape.as_list(), product.device


def tear_down_under_a_large_op(size):
    with tf.device(device(1)):
        operand = tf.ones([size, size])
    with tf.device(device(0)):
        tf.matmul(operand, operand)
    del operand
    context._reset_context()
    gc.collect()
