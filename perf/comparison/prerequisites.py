"""The programs that rows need, which are installed or built before anything is timed."""

import os
import subprocess
import sys
from pathlib import Path

from .errors import ComparisonError
from .invocation import ROOT, build_folder, install
from .steps.workers import ADAPTER_FOLDER, adapter_build


def _cache() -> Path:
    """As in scripts/lib.sh."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dtf"
    return Path(os.environ.get("DTF_CACHE") or default)


def default_ucx() -> Path:
    return _cache() / "ucx" / "bin" / "ucx_perftest"


def find_program(name: str) -> Path:
    program = build_folder() / "bin" / name
    if not program.is_file():
        raise ComparisonError(f"{program} is missing; build it with `cmake -B build && cmake --build build`")
    return program


def provide_ucx(program: Path) -> None:
    if program == default_ucx():
        install("ucx")
    if not program.is_file():
        raise ComparisonError(f"{program} is missing; give --ucx the path of a ucx_perftest")


def provide_adapter() -> None:
    if adapter_build():
        return
    install("tensorflow")
    folder = build_folder() / ADAPTER_FOLDER
    python = os.environ.get("DTF_PYPI_PYTHON") or _cache() / "tensorflow-pypi" / "bin" / "python"
    options = ["-DDTF_ADAPTER_ONLY=ON", f"-DDTF_TENSORFLOW_PYTHON={python}"]
    for arguments in (["-S", str(ROOT), "-B", str(folder), *options], ["--build", str(folder)]):
        if subprocess.call(["cmake", *arguments], stdout=sys.stderr):
            raise ComparisonError(f"the adapter's build in {folder} failed; see its message above")
