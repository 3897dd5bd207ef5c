"""Collectives, whose payloads go by RecvBuf. Every worker makes the same calls."""

import node
import numpy as np
import tensorflow as tf
from results import error_of, fingerprint

GROUP_KEY = 1000

strategy = None


def join():
    global strategy
    strategy = tf.distribute.MultiWorkerMirroredStrategy(node.resolver())


def all_reduce(count, dtype="float32", timeout=0):
    """Calls with the same count and dtype are one instance, which only the first has to agree on by gRPC."""
    with tf.device(f"/job:worker/replica:0/task:{node.index}/device:CPU:0"):
        total = tf.raw_ops.CollectiveReduceV2(
            input=((np.arange(count) % 251) * (node.index + 1)).astype(dtype),
            group_size=len(node.cluster["worker"]),
            group_key=GROUP_KEY,
            instance_key=count * 32 + tf.as_dtype(dtype).as_datatype_enum,
            ordering_token=[],
            merge_op="Add",
            final_op="Id",
            timeout_seconds=timeout,
        )
    return fingerprint(total)


def all_reduce_fails(*arguments):
    return error_of(all_reduce, *arguments)


def gather():
    """Workers give different numbers of rows."""
    rows = strategy.experimental_distribute_values_from_function(
        lambda replica: tf.fill([replica.replica_id_in_sync_group + 1, 2], node.index)
    )
    return strategy.gather(rows, axis=0).numpy().tolist()
