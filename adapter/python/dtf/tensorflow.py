"""Importing this module registers the protocols "grpc+rdma" and "grpc+shm" with TensorFlow.

    import dtf.tensorflow
    server = tf.distribute.Server(cluster, job_name="worker", task_index=0, protocol="grpc+rdma")

Import it before TensorFlow runs its first op, so that large tensors can move without a copy.
"""

import atexit
import ctypes
import json
import os
from collections.abc import Mapping
from typing import Any

from dtf import _adapter, _publications, _stats

__all__ = ["publish", "publish_all", "stats", "unpublish"]


def publish(name: str, tensor: Any) -> None:
    """Lets C nodes and `dtf pull` fetch the present value of a tensor, variable or array by `name`.

    Every server of this process that has one of dtf's protocols offers it, even one that starts later.
    Publishing a name again replaces it; a reader that has begun keeps the old value. Call it outside
    `tf.function`.
    """
    _publications.publish(_library, {name: tensor})


def publish_all(tensors: Mapping[str, Any]) -> None:
    """Publishes them at one instant, so that a pull gets all of the new values or none."""
    _publications.publish(_library, tensors)


def unpublish(name: str) -> None:
    """Does not wait for the readers that have begun, which keep the value. Raises KeyError."""
    _publications.unpublish(_library, name)


def stats() -> dict[str, Any]:
    """What this process has moved, and which way, in the shape of `dtf status --json`.

    `peers` has an entry for each task that a server of this process has exchanged tensors with. With several
    servers, the counters are their sums, and `task` lists their names with commas between.
    """
    text = _library.dtf_tensorflow_stats()
    if not text:
        raise MemoryError("there is no memory for dtf's statistics")
    try:
        return _stats.merge(json.loads(ctypes.string_at(text)))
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
