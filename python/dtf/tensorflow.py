"""Importing this module registers the protocols "grpc+auto", "grpc+rdma" and "grpc+shm" with TensorFlow.

    import dtf.tensorflow
    server = tf.distribute.Server(cluster, job_name="worker", task_index=0, protocol="grpc+auto")

Import it before TensorFlow runs its first op, so that large tensors can move without a copy.
"""

import atexit
import ctypes
import json
import os
from collections.abc import Mapping
from typing import Any

from dtf import _adapter, _publications, _stats

__all__ = ["configure", "publish", "publish_all", "stats", "unpublish"]

_MIN_PEER_TIMEOUT_MS, _MAX_PEER_TIMEOUT_MS = 100, 2**31 - 1
_settings: dict[str, int] = {"writable_heap": True, "peer_timeout_ms": 0}  # 0 is the default.


def configure(*, writable_heap: bool | None = None, peer_timeout_ms: int | None = None) -> None:
    """Changes the settings that are given. Raises RuntimeError once the process has a server of dtf's.

    With `writable_heap=False`, no memory of TensorFlow's is registered for peers to write to, and what
    arrives over RDMA is copied. `peer_timeout_ms` is the silence after which a peer is given up.
    DTF_WRITABLE_HEAP and DTF_PEER_TIMEOUT_MS override them.
    """
    if writable_heap is not None and not isinstance(writable_heap, bool):
        raise TypeError(f"configure: writable_heap is {writable_heap!r}, but must be True or False")
    if peer_timeout_ms is not None and not (
        isinstance(peer_timeout_ms, int) and _MIN_PEER_TIMEOUT_MS <= peer_timeout_ms <= _MAX_PEER_TIMEOUT_MS
    ):
        raise ValueError(
            f"configure: peer_timeout_ms is {peer_timeout_ms!r}, but must be a whole number "
            f"from {_MIN_PEER_TIMEOUT_MS} to {_MAX_PEER_TIMEOUT_MS}"
        )
    if _statistics_of_servers():
        raise RuntimeError("configure: a server already exists and keeps its settings; call this earlier")
    given = {"writable_heap": writable_heap, "peer_timeout_ms": peer_timeout_ms}
    _settings.update({name: value for name, value in given.items() if value is not None})
    _library.dtf_tensorflow_configure(_settings["writable_heap"], _settings["peer_timeout_ms"])


def publish(name: str, tensor: Any) -> None:
    """Lets C nodes and `dtf pull` fetch the present value of a tensor, variable or array by `name`.

    Every server of this process that has one of dtf's protocols offers it, even one that starts later.
    Publishing a name again replaces it; a reader that has begun keeps the old value. Call it outside
    `tf.function`.
    """
    _publications.publish(_library, {name: tensor})


def publish_all(tensors: Mapping[str, Any]) -> None:
    """Publishes them at one instant, so that a reader of the model gets all of the new values or none."""
    _publications.publish(_library, tensors)


def unpublish(name: str) -> None:
    """Does not wait for the readers that have begun, which keep the value. Raises KeyError."""
    _publications.unpublish(_library, name)


def stats() -> dict[str, Any]:
    """What this process has moved, and which way, in the shape of `dtf status --json`.

    `peers` has an entry for each task that a server of this process has exchanged tensors with. With several
    servers, the counters are their sums, and `task` lists their names with commas between.
    """
    return _stats.merge(_statistics_of_servers())


def _statistics_of_servers() -> Any:
    text = _library.dtf_tensorflow_stats()
    if not text:
        raise MemoryError("stats: out of memory")
    try:
        return json.loads(ctypes.string_at(text))
    finally:
        _library.dtf_tensorflow_free(text)


def _register() -> None:
    if error := _library.dtf_tensorflow_register():
        raise ImportError(f"dtf could not register its protocols: {error.decode(errors='replace')}")
    atexit.register(_shut_down, os.getpid())


def _shut_down(owner: int) -> None:
    # A forked child has none of the threads that this would wait for, and the sessions are its parent's.
    if os.getpid() == owner:
        _library.dtf_tensorflow_shutdown()


_library = _adapter.load()
_register()
