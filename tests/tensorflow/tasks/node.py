"""This process as a member of a cluster."""

import ctypes
import importlib
import os
import resource
import sys

import tensorflow as tf

NOBODY = 65534
CLONE_NEWNS = 0x20000
MS_REC_PRIVATE = 0x44000

cluster = job = index = protocol = server = None


def set_environment(variables):
    os.environ.update(variables)


def limit_locked_memory(limit):
    """Root is exempt from the limit, so this becomes another user for all but access to files."""
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))
    os.setresuid(NOBODY, NOBODY, 0)
    ctypes.CDLL(None).setfsuid(0)


def hide_devices():
    """As in a container that wasn't given them. Only this thread, and those that it starts, are affected."""
    libc = ctypes.CDLL(None, use_errno=True)
    if os.path.exists("/dev/infiniband") and (
        libc.unshare(CLONE_NEWNS)
        or libc.mount(None, b"/dev", None, MS_REC_PRIVATE, None)
        or libc.mount(b"none", b"/dev/infiniband", b"tmpfs", 0, None)
    ):
        raise OSError(ctypes.get_errno(), "hiding the RDMA devices")


def run_an_op():
    return float(tf.reduce_sum(tf.ones([1024, 1024])))


def configure(*place):
    global cluster, job, index, protocol
    cluster, job, index, protocol = place
    if protocol != "grpc":
        importlib.import_module("dtf.tensorflow")


def start_server():
    global server
    server = tf.distribute.Server(cluster, job_name=job, task_index=index, protocol=protocol)


def resolver():
    return tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(cluster), task_type=job, task_id=index, rpc_layer=protocol
    )


def stats():
    return sys.modules["dtf.tensorflow"].stats()


def configure_dtf(settings):
    sys.modules["dtf.tensorflow"].configure(**settings)
