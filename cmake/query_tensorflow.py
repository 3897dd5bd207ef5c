"""Writes what FindTensorFlow.cmake needs to know of this interpreter's TensorFlow.

    python query_tensorflow.py OUTPUT.cmake

The answer goes to a file, since TensorFlow and its dependencies print what they like.
"""

import json
import runpy
import sys
from pathlib import Path

NOT_INSTALLED = 3
# Run by its path: with its folder in sys.path, dtf's tensorflow.py would hide TensorFlow.
IDENTITY_MODULE = Path(__file__).resolve().parents[1] / "python" / "dtf" / "_identity.py"
# TensorFlow's headers include these projects' headers by paths that its own flags don't cover.
BUNDLED_HEADERS = ("external/farmhash_archive/src", "external/grpc/include")


def main(output: Path) -> int:
    try:
        import tensorflow as tf
    except ModuleNotFoundError as error:
        if error.name != "tensorflow":
            raise
        return NOT_INSTALLED

    identity = runpy.run_path(str(IDENTITY_MODULE))
    headers = Path(tf.sysconfig.get_include())
    folders = [headers, *(headers / name for name in BUNDLED_HEADERS)]
    if prefix := identity["conda_prefix"](tf):
        # There Abseil, gRPC and protobuf are packages of their own.
        folders.append(prefix / "include")
    framework, cc = identity["libraries"](tf)
    values = {
        "VERSION": tf.__version__,
        "IDENTITY": json.dumps(identity["identify"](tf)),
        "INCLUDE_DIRS": ";".join(str(folder) for folder in folders if folder.is_dir()),
        "COMPILE_OPTIONS": ";".join(f for f in tf.sysconfig.get_compile_flags() if not f.startswith("-I")),
        "FRAMEWORK_LIBRARY": framework if framework.exists() else "",
        "CC_LIBRARY": cc if cc.exists() else "",
    }
    output.write_text("".join(f"set(TensorFlow_{name} [=[{value}]=])\n" for name, value in values.items()))
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
