"""Tying a program's life to this process's, for when this one is killed and can't clean up."""

import ctypes
import os
import signal
from collections.abc import Callable

PR_SET_PDEATHSIG = 1


def end_with_parent(ending: signal.Signals = signal.SIGKILL) -> Callable[[], None]:
    """For Popen's preexec_fn: the child gets `ending` when this process ends."""
    parent, prctl = os.getpid(), ctypes.CDLL(None).prctl

    def in_child() -> None:
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(ending))
        if os.getppid() != parent:  # It ended before the prctl.
            os._exit(1)

    return in_child
