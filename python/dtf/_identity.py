"""Tells one build of TensorFlow from another.

TensorFlow's C++ classes have no stable ABI, so the adapter works only in the build that it was compiled for.
The build runs this file too, on its own, so it imports nothing from the package.
"""

from pathlib import Path
from types import ModuleType

Identity = dict[str, str]


def libraries(tf: ModuleType) -> tuple[Path, Path]:
    """libtensorflow_framework and libtensorflow_cc."""
    folder = Path(tf.sysconfig.get_lib())
    return folder / "libtensorflow_framework.so.2", folder / "libtensorflow_cc.so.2"


def conda_prefix(tf: ModuleType) -> Path | None:
    """The environment that holds conda's package, or None for a wheel, even one in a conda environment."""
    _, cc = libraries(tf)
    prefix = cc.resolve().parents[1]
    return prefix if (prefix / "conda-meta").is_dir() else None


def identify(tf: ModuleType) -> Identity:
    # The sizes tell apart what the names don't: tensorflow from tensorflow-cpu, and conda's rebuilds of one
    # version against a newer Abseil or protobuf. The libraries have no build id, and are too large to hash.
    sizes = (str(path.stat().st_size) if path.exists() else "none" for path in libraries(tf))
    return {
        "version": tf.__version__,
        "origin": "conda" if conda_prefix(tf) else "PyPI",
        "git version": tf.version.GIT_VERSION,
        "compiler": tf.version.COMPILER_VERSION,
        "C++11 ABI flag": str(tf.sysconfig.CXX11_ABI_FLAG),
        "library sizes": " and ".join(sizes),
    }


def describe(identity: Identity, other: Identity) -> str:
    """Names a build, in as much detail as tells it from the other."""
    name = f"TensorFlow {identity.get('version')} from {identity.get('origin')}"
    if any(identity.get(key) != other.get(key) for key in ("version", "origin")):
        return name
    details = ", ".join(f"{key} {value}" for key, value in identity.items() if other.get(key) != value)
    return f"{name} ({details})" if details else name
