"""The entry points of `dtf` and `dtf-perf`, whose programs lie in the package, near libdtf."""

import os
import signal
import sys
from pathlib import Path

import dtf


def _run(name: str) -> None:
    # An editable install keeps what was built apart from the Python files.
    for program in (Path(folder, "bin", name) for folder in dtf.__path__):
        if program.exists():
            # Python ignores these, and the program would inherit that.
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            os.execv(program, [str(program), *sys.argv[1:]])
    sys.exit(f"{name}: this dtf-rdma was built with TensorFlow's adapter alone")


def run_dtf() -> None:
    _run("dtf")


def run_dtf_perf() -> None:
    _run("dtf-perf")
