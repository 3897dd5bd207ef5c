"""The end that offers versions of a model."""

import contextlib
from collections.abc import Mapping
from typing import Any, SupportsIndex

from dtf import _arrays, _native
from dtf._arguments import DEFAULT_TIMEOUT, MAX_INT64, milliseconds, text, whole_number
from dtf._config import Transport
from dtf._endpoint import Endpoint
from dtf._errors import ClosedError, DeadlineExceededError, InvalidArgumentError

CLOSE_TIMEOUT = 10.0
NEXT = -1
JOB = "server"  # As for `dtf serve --listen`.


class Publisher(Endpoint):
    """Listens at "HOST:PORT", where port 0 picks a free one.

    At most `max_versions` versions take memory at once: the latest two, and those that are still being read.
    Other keywords are keys of the config, such as `token_file` and `fallback`.
    """

    def __init__(
        self,
        address: str,
        *,
        model: str = "",
        transport: Transport | None = None,
        max_versions: int = 4,
        **config: Any,
    ) -> None:
        self._model = text("model", model)
        self._max_versions = whole_number("max_versions", max_versions, least=2)
        own = {"cluster": {JOB: [text("address", address)]}, "task": f"{JOB}:0"}
        if taken := own.keys() & config.keys():
            raise InvalidArgumentError(f"a Publisher has only its address, and takes no {min(taken)}")
        super().__init__(config | own, transport, listening=True)

    @property
    def address(self) -> str:
        """With the port that was really bound."""
        return str(self._address)

    def publish(
        self,
        tensors: Mapping[str, Any],
        version: SupportsIndex | None = None,
        *,
        copy: bool = True,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> int:
        """Makes a snapshot of the tensors the newest version, and returns its number.

        The number must be above the earlier ones, and is by default the next from 1. With `copy=False` the
        tensors are lent instead: leave them unchanged until `retire` has returned for this version.
        Moving their memory changes them too, as PyTorch's `share_memory_` and `resize_` do.
        The timeout is for the wait for a reader to finish, if all of `max_versions` are in use.
        """
        number = NEXT if version is None else whole_number("version", version)
        timeout_ms = milliseconds(timeout)
        with self._alone("publish", timeout_ms) as node:
            arrays = _arrays.view(tensors, to_write=False, shards=True)
            return _native.publish(node, self._model, arrays, number, copy, self._max_versions, timeout_ms)

    def retire(self, version: SupportsIndex, *, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Withdraws the versions up to this one, and waits for their readers.

        If it raises, memory that was lent for them may still be in use.
        """
        _native.retire(self._live(), self._model, whole_number("version", version), milliseconds(timeout))

    def close(self, *, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Gives the pulls that are under way that long to finish, and stops."""
        try:
            with contextlib.suppress(ClosedError, DeadlineExceededError):
                self.retire(MAX_INT64, timeout=timeout)
        finally:
            self._stop()
