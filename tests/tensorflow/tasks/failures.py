"""Steps that fail while a receive is waiting. Each function gives the error that its caller saw."""

from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf
from results import error_of
from sessions import device, incarnation, new_session, on, open_session, via

v1 = tf.compat.v1
DEADLINE_MS = 2000

background = ThreadPoolExecutor(1)
held = {}


def never_produced(index):
    with on(index):
        return tf.queue.FIFOQueue(1, tf.int32, shapes=[[]]).dequeue()


def round_trip(peer):
    """A receive that nothing holds back has been issued by the time that this is computed."""
    with tf.device(peer):
        there = tf.identity(via(0, 1))
    return via(0, there)


def deadline():
    """The step succeeds once first: TensorFlow misses a deadline that passes while it prepares a graph."""
    with open_session() as session:
        with on(1):
            queue = tf.queue.FIFOQueue(1, tf.int32, shapes=[[]])
            produce, item = queue.enqueue(1), queue.dequeue()
        received = via(0, item)
        session.run(produce)
        session.run(received)
        return error_of(session.run, received, options=v1.RunOptions(timeout_in_ms=DEADLINE_MS))


def abort(failing):
    """Task 0 waits for task 1, and then an op fails on the task that is named."""
    with open_session() as session:
        waiting = via(0, never_produced(1))
        under_way = round_trip(device(1))
        with on(failing):
            check = tf.raw_ops.Assert(condition=under_way < 0, data=["the root cause"])
        return error_of(session.run, [waiting, check])


def start_waiting(session, tensor, peer):
    """Returns the step's future once its receive has been issued."""
    signals = tf.queue.FIFOQueue(1, tf.int32, shapes=[[]])
    signal, wait = signals.enqueue(peer), signals.dequeue()
    step = background.submit(error_of, session.run, [tensor, signal])
    session.run(wait)
    return step


def cancel():
    with open_session() as session:
        step = start_waiting(session, via(0, never_produced(1)), round_trip(device(1)))
        session.close()
        return step.result()


def bare_receive(source, source_incarnation):
    """No part of the step runs on the source, so only the receive itself can find that something is wrong."""
    return tf.raw_ops.Recv(
        tensor_type=tf.int32,
        tensor_name="never_sent",
        send_device=source,
        send_device_incarnation=source_incarnation,
        recv_device=device(0),
    )


def receive_from(source, source_incarnation):
    with open_session() as session:
        return error_of(session.run, bare_receive(source, source_incarnation))


def start_bare_receive(source):
    source_incarnation = incarnation(source)
    session = held["session"] = new_session()
    with session.graph.as_default(), on(0):
        held["receive"] = bare_receive(source, source_incarnation)
        echo = round_trip(source)
        session.run(echo)
        held["step"] = start_waiting(session, held["receive"], 1)
        session.run(echo)


def finish_bare_receive():
    return held["step"].result()


def repeat_bare_receive():
    return error_of(held["session"].run, held["receive"])


def end_bare_receive(how):
    """Nothing is cancelled on the source, so the step ends only if the receive itself is."""
    source = device(1)
    source_incarnation = incarnation(source)
    with open_session() as session:
        receive, echo = bare_receive(source, source_incarnation), round_trip(source)
        session.run(echo)
        if how == "deadline":
            return error_of(session.run, receive, options=v1.RunOptions(timeout_in_ms=DEADLINE_MS))
        gate = tf.queue.FIFOQueue(1, tf.bool, shapes=[[]])
        check = tf.raw_ops.Assert(condition=gate.dequeue(), data=["the root cause"])
        fail = gate.enqueue(False)
        step = start_waiting(session, [receive, check], 1)
        session.run(echo)
        if how == "close":
            session.close()
        else:
            session.run(fail)
        return step.result()
