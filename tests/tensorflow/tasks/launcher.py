"""Imports TensorFlow once, and forks a process for each task: an import takes minutes in the guest.

It runs no op and doesn't import dtf, so a task starts as a program does just after `import tensorflow`.
"""

import gc
import os
import signal
import sys
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

import agent


def serve(driver):
    """Returns a task's connection in its new process, and None in this one once the driver has gone."""
    gc.freeze()  # Or else each task copies every page of the import as it collects garbage.
    running = set()
    while True:
        try:
            request, *arguments = driver.recv()
        except EOFError:
            break
        if request == "fork":
            channel = recv_handle(driver)
            pid = os.fork()
            if pid == 0:
                driver.close()
                redirect_output(*arguments)
                return Connection(channel)
            os.close(channel)
            running.add(pid)
            driver.send(pid)
        else:
            (pid,) = arguments
            if request == "kill":
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, 0 if request == "kill" else os.WNOHANG)
            running.discard(ended)
            driver.send(os.waitstatus_to_exitcode(status) if ended else None)
    for pid in running:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    return None


def redirect_output(path):
    with open(path, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


if __name__ == "__main__":
    # A task leaves through the end of this script, so that its interpreter shuts down as any other does.
    if connection := serve(Connection(int(sys.argv[1]))):
        agent.serve(connection)
