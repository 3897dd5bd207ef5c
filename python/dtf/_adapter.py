"""Loads libdtf_tensorflow.so into the TensorFlow that it was built for, and no other."""

import ctypes
import json
from pathlib import Path
from types import ModuleType
from typing import Any

import dtf
from dtf._identity import describe, identify
from dtf._rebuild import rebuild_command

RECORD = "built_for.json"
# An editable install keeps what was built apart from the Python files.
PACKAGE = next((Path(p) for p in dtf.__path__ if Path(p, RECORD).exists()), Path(__file__).parent).absolute()


def load() -> ctypes.CDLL:
    """Imports TensorFlow and returns the adapter, with its functions declared. Raises ImportError."""
    # Before the library is opened: in another TensorFlow, even its static constructors may crash.
    _check_build(_import_tensorflow())
    try:
        library = ctypes.CDLL(str(PACKAGE / "libdtf_tensorflow.so"))
    except OSError as error:
        raise _needs_rebuild(f"dtf's adapter could not be loaded: {error}") from error

    signatures: tuple[tuple[Any, list[Any], Any], ...] = (
        (library.dtf_tensorflow_register, [], ctypes.c_char_p),
        (library.dtf_tensorflow_configure, [ctypes.c_bool, ctypes.c_int], None),
        (library.dtf_tensorflow_shutdown, [], None),
        (library.dtf_tensorflow_stats, [], ctypes.c_void_p),
        (library.dtf_tensorflow_free, [ctypes.c_void_p], None),
        (library.dtf_tensorflow_publish, [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p], ctypes.c_int),
        (library.dtf_tensorflow_unpublish, [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_bool),
        (library.dtf_tensorflow_next_released, [], ctypes.c_uint64),
    )
    for function, arguments, result in signatures:
        function.argtypes, function.restype = arguments, result
    return library


def _import_tensorflow() -> ModuleType:
    try:
        import tensorflow
    except ModuleNotFoundError as error:
        if error.name != "tensorflow":
            raise
        built_for = _built_for()
        install = "conda install -c conda-forge" if built_for["origin"] == "conda" else "pip install"
        raise ImportError(
            f"dtf's adapter was built for {describe(built_for, {})}, but there is no TensorFlow here. "
            f"Install it with:\n    {install} tensorflow-cpu=={built_for['version']}"
        ) from error
    module: ModuleType = tensorflow
    return module


def _built_for() -> dict[str, str]:
    try:
        identity: dict[str, str] = json.loads((PACKAGE / RECORD).read_text())
    except FileNotFoundError as error:
        raise _needs_rebuild(
            "this dtf-rdma has no adapter, which is compiled only when dtf is installed from source "
            "into an environment that has TensorFlow"
        ) from error
    except (OSError, ValueError) as error:
        raise _needs_rebuild(f"dtf's adapter is damaged: {error}") from error
    return identity


def _check_build(tf: ModuleType) -> None:
    built_for = _built_for()
    try:
        running = identify(tf)
    except AttributeError as error:
        raise _needs_rebuild(
            f"dtf's adapter was built for {describe(built_for, {})}, but {tf!r} is something else: {error}"
        ) from error
    if running != built_for:
        raise _needs_rebuild(
            f"dtf's adapter was built for {describe(built_for, running)}, "
            f"but this is {describe(running, built_for)}"
        )


def _needs_rebuild(cause: str) -> ImportError:
    return ImportError(f"{cause}. Rebuild it with:\n    {rebuild_command(PACKAGE)}")
