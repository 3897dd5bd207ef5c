"""Steps that go on in the background while the driver, or this task, does something to disturb them."""

import atexit
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf
from sessions import device, open_session, via

background = ThreadPoolExecutor(1)
stopping = threading.Event()
running = None
completed = 0


def exchange(size):
    """Each step sends other numbers to task 1 and back, so a stale or repeated part would show."""
    global completed
    with open_session() as session:
        first = tf.compat.v1.placeholder(tf.int32, [])
        numbers = tf.range(size // 4) + first
        with tf.device(device(1)):
            negated = -numbers
        wrong = tf.math.count_nonzero(via(0, negated) + numbers)
        while not stopping.is_set():
            assert session.run(wrong, {first: completed}) == 0, f"step {completed} got wrong numbers"
            completed += 1


def start(size):
    global running, completed
    stopping.clear()
    completed = 0
    running = background.submit(exchange, size)


def count():
    """Raises what a step has raised."""
    if running.done():
        running.result()
    return completed


def stop():
    stopping.set()
    running.result()
    return completed


def run_children():
    """Gives the exit statuses of a shell, and of a fork that runs the exit handlers."""
    child = os.fork()
    if child == 0:
        try:
            atexit._run_exitfuncs()
            os._exit(3)
        finally:
            os._exit(1)
    return [os.waitstatus_to_exitcode(status) for status in (os.system("exit 2"), os.waitpid(child, 0)[1])]


def fork_a_sleeper():
    """Gives the id of a child that sleeps, and has been through the handlers of a fork."""
    heard, told = os.pipe()
    child = os.fork()
    if child == 0:
        os.write(told, b"x")
        time.sleep(300)
        os._exit(0)
    os.read(heard, 1)
    return child
