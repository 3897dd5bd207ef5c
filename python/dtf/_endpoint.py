"""What a Publisher, a Subscriber and a Node share: the life of their C node."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any, TypeVar

from dtf import _config, _errors, _log, _native

Self = TypeVar("Self", bound="Endpoint")

_open: weakref.WeakSet[Endpoint] = weakref.WeakSet()


class Endpoint:
    def __init__(
        self,
        keys: Mapping[str, Any],
        transport: _config.Transport | None,
        listening: bool,
        relaying: bool = False,
    ) -> None:
        config = _config.to_json(keys, transport)
        _log.start()
        node, self._address, self._task = _native.create(config, listening, relaying)
        self._node: _native.Node | None = node
        self._pid = os.getpid()
        self._turn = threading.Lock()
        _open.add(self)

    def stats(self) -> dict[str, Any]:
        """What this node has moved, and which way, in the shape of `dtf status --json`."""
        stats: dict[str, Any] = json.loads(_native.stats(self._live()))
        return stats

    def close(self) -> None:
        """Ends the calls of other threads with ClosedError. Harmless if it is closed already."""
        self._stop()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._stop()

    def _stop(self) -> None:
        node = self._node
        if node is not None and self._pid == os.getpid():
            # It stays in `_open` until it has stopped, so that an exit meanwhile waits for that.
            _native.stop(node)
            self._node = None
            _log.flush()

    def _live(self) -> _native.Node:
        node, kind = self._node, type(self).__name__
        if self._pid != os.getpid():
            raise _errors.ClosedError(
                f"this {kind} belongs to the parent of a forked process; "
                'a process that uses dtf itself must be started with "spawn"'
            )
        if node is None:
            raise _errors.closed(f"this {kind} is closed")
        return node

    @contextlib.contextmanager
    def _alone(self, action: str, timeout_ms: int) -> Iterator[_native.Node]:
        """For the calls that run one at a time."""
        self._live()
        if not self._turn.acquire(timeout=min(timeout_ms / 1000, threading.TIMEOUT_MAX) or -1):
            raise _errors.DeadlineExceededError(f"{action}: timed out behind another thread's call")
        try:
            yield self._live()
        finally:
            self._turn.release()


def stop_all() -> None:
    """The nodes must not write to arrays, or read them, while the interpreter frees those."""
    _errors.exiting.set()
    for endpoint in list(_open):
        endpoint._stop()
