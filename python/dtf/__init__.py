"""Moves tensors between processes over RDMA, shared memory or gRPC.

    with dtf.Publisher("trainer:2222") as publisher:
        publisher.publish(model.state_dict(), version=step)

    with dtf.Subscriber("trainer:2222") as subscriber:
        got = subscriber.pull(into=model.state_dict(), newer_than=have)

`import dtf.tensorflow` registers dtf's protocols with TensorFlow.
"""

import atexit
import importlib
import sys
from typing import TYPE_CHECKING

from dtf._errors import (
    AbortedError,
    ClosedError,
    DataLossError,
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    InvalidTypeError,
    MismatchError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
)
from dtf._shard import Shard
from dtf._version import Version

__all__ = [
    "AbortedError",
    "ClosedError",
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "InvalidArgumentError",
    "InvalidTypeError",
    "MismatchError",
    "Node",
    "NotFoundError",
    "PermissionDeniedError",
    "Publisher",
    "Pulled",
    "ResourceExhaustedError",
    "Shard",
    "Subscriber",
    "UnavailableError",
    "Version",
]


@atexit.register
def _stop_all() -> None:
    """It is registered on import, so that it runs after the program's own handlers."""
    if endpoints := sys.modules.get("dtf._endpoint"):
        endpoints.stop_all()


if TYPE_CHECKING:
    from dtf._node import Node
    from dtf._publisher import Publisher
    from dtf._subscriber import Pulled, Subscriber
else:
    # These load NumPy and libdtf, which the commands and TensorFlow's adapter don't need.
    _MODULES = {
        "Node": "_node",
        "Publisher": "_publisher",
        "Pulled": "_subscriber",
        "Subscriber": "_subscriber",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'dtf' has no attribute {name!r}")
        return getattr(importlib.import_module(f"dtf.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
