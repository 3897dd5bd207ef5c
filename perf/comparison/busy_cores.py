"""A compute loop pinned on each core."""

import contextlib
import select
import subprocess
import tempfile
from collections.abc import Iterator

from .errors import ComparisonError
from .hosts import Host

START_SECONDS = 60
LOOP = "echo; while :; do :; done"


@contextlib.contextmanager
def busy_cores(host: Host) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Enters once every loop runs. Leaving fails if one ended early, since its core was idle then."""
    with contextlib.ExitStack() as cleanup, tempfile.TemporaryFile() as log:
        loops = []
        for core in host.ask("cores"):
            loops.append(host.start(["taskset", "-c", str(core), "sh", "-c", LOOP], subprocess.PIPE, log))
            cleanup.callback(host.end, loops[-1])
        if all(map(_has_started, loops)):
            yield loops
            if all(loop.poll() is None for loop in loops):
                return
        log.seek(0)
        said = log.read().decode(errors="replace").strip()
        raise ComparisonError(f"a compute loop did not start, or ended early; it said: {said or 'nothing'}")


def _has_started(loop: subprocess.Popen[bytes]) -> bool:
    assert loop.stdout
    return bool(select.select([loop.stdout], [], [], START_SECONDS)[0] and loop.stdout.read(1))
