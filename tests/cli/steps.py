"""Runs a pull one change to a folder at a time, to look at each moment, and to fail or kill it there."""

import errno
import os
import socket
from typing import NamedTuple

from harness import BUILD
from waiting import PATIENCE_SECONDS

SHIM = BUILD / "tests" / "bin" / "libfile_steps.so"
# How a file system answers a call that it lacks.
UNSUPPORTED = {"exchange": errno.EINVAL, "link": errno.EPERM, "unnamed": errno.EOPNOTSUPP}


class Step(NamedTuple):
    call: str
    path: str


class Steps:
    """Iterating gives each call before it happens. The pull waits there until the next is asked for."""

    def __init__(self, pull, *arguments, lacking=(), prefix=(), **options):
        self.lacking = lacking
        self.verdict = None
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.channel.settimeout(PATIENCE_SECONDS)
        # ASan otherwise insists on being the first library.
        asan = f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"
        preload = ["env", f"LD_PRELOAD={SHIM}", f"FILE_STEPS_FD={theirs.fileno()}", asan]
        with theirs:
            self.process = pull(*arguments, prefix=[*prefix, *preload], pass_fds=[theirs.fileno()], **options)

    def __iter__(self):
        return self

    def __next__(self):
        while True:
            if self.verdict is not None:
                self.channel.send(bytes([self.verdict]))
            self.verdict = None
            if not (message := self.channel.recv(4096)):
                raise StopIteration
            step = Step(*os.fsdecode(message).split(" ", 1))
            self.verdict = UNSUPPORTED[step.call] if step.call in self.lacking else 0
            if not self.verdict:
                return step

    def until(self, call, path=None):
        reached = any(step.call == call and path in (None, step.path) for step in self)
        assert reached, f"the pull ended before any {call}: {self.process.stderr.read()}"
        return self

    def fail(self):
        """Makes the call that waits fail."""
        self.verdict = errno.EIO

    def kill(self):
        self.process.kill()
        self.process.communicate()
        self.channel.close()

    def finish(self):
        """Gives the process."""
        with self.channel:
            for _ in self:
                pass
        return self.process
