"""Hands libdtf's log to the logger "dtf". The lines come through a pipe, each after a digit for its level."""

import contextlib
import logging
import os
import select
import threading

from dtf import _native

LEVELS = {"1": logging.WARNING, "2": logging.INFO, "3": logging.DEBUG}
READ_BYTES = 1 << 20  # More than the pipe holds, so no line is cut.

_logger = logging.getLogger("dtf")
_lock = threading.RLock()
_pipes: list[int] = []


def start() -> None:
    if _pipes:  # Without the lock, which a forked child may find taken.
        return
    with _lock:
        if not _pipes:
            reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            _pipes.append(reading)
            _native.log_to(writing)
            threading.Thread(target=_follow, name="dtf-log", daemon=True).start()


def flush() -> None:
    with _lock, contextlib.suppress(BlockingIOError):
        for line in os.read(_pipes[0], READ_BYTES).decode(errors="replace").split("\n")[:-1]:
            _logger.log(LEVELS[line[0]], "%s", line[1:])


def _follow() -> None:
    poll = select.poll()
    poll.register(_pipes[0], select.POLLIN)
    while all(events == select.POLLIN for _, events in poll.poll()):
        flush()
