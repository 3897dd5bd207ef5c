"""Moves a tensor between two TensorFlow tasks over grpc+shm and to a Subscriber, whole and off gRPC."""

import socket
import subprocess
import sys

ELEMENTS = 1 << 20


def free_addresses():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in (a, b)]


def run_task(index, addresses):
    import numpy as np
    import tensorflow as tf

    import dtf.tensorflow

    assert dtf.tensorflow.__file__.startswith(sys.prefix), dtf.tensorflow.__file__
    server = tf.distribute.Server({"worker": addresses}, "worker", index, protocol="grpc+shm")
    if index == 1:
        sys.stdin.read()
        return

    with tf.Graph().as_default():
        count = tf.compat.v1.placeholder(tf.int64, [])
        with tf.device("/job:worker/task:1"):
            there = tf.range(count)
        with tf.device("/job:worker/task:0"):
            here = there + 1
        with tf.compat.v1.Session(server.target) as session:
            np.testing.assert_array_equal(session.run(here, {count: ELEMENTS}), np.arange(ELEMENTS) + 1)

    (peer,) = dtf.tensorflow.stats()["peers"]
    assert (peer["transport"], peer["grpc_payload_bytes"]) == ("shm", 0), peer
    assert peer["bytes_received"] >= 8 * ELEMENTS, peer

    with dtf.Subscriber(addresses[0], admit="anyone") as subscriber:
        have = None
        for value in (1, 2):
            dtf.tensorflow.publish_all({"w": tf.fill([ELEMENTS], tf.constant(value, tf.bfloat16))})
            got = subscriber.pull(newer_than=have)
            assert got.transport == "shm" and (got.tensors["w"] == value).all(), got
            have = got.version
    print("moved over shm")


def main():
    if len(sys.argv) > 1:
        run_task(1, sys.argv[1:])
        return
    addresses = free_addresses()
    # The other task ends when its input does.
    with subprocess.Popen([sys.executable, __file__, *addresses], stdin=subprocess.PIPE) as other:
        run_task(0, addresses)
    assert other.returncode == 0


if __name__ == "__main__":
    main()
