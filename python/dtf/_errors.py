"""The exceptions. Each is a dtf.Error, and the built-in exception that fits it."""

import threading


class Error(Exception):
    """The base of what dtf raises."""

    code = 2
    """The dtf_code of <dtf/error.h>, which is a gRPC status code."""
    mixed = False
    """Whether this pull, or one since the last that filled its `into`, has left tensors half written."""


class ClosedError(Error, ValueError):
    """The object has been closed, or belongs to the parent of this forked process."""

    code = 1


class InvalidArgumentError(Error, ValueError):
    code = 3


class InvalidTypeError(Error, TypeError):
    code = 3


class MismatchError(InvalidArgumentError):
    """The version's tensors are not those of `into`, to which nothing was written."""

    names: tuple[str, ...] = ()
    """All that differ, of which the message may list only some."""


class DeadlineExceededError(Error, TimeoutError):
    code = 4


class NotFoundError(Error, LookupError):
    code = 5


class PermissionDeniedError(Error, PermissionError):
    code = 7


class ResourceExhaustedError(Error, MemoryError):
    """Memory has run out, or one of the node's limits has been reached."""

    code = 8


class AbortedError(Error, ConnectionAbortedError):
    """The peer has restarted, has dropped the version, or has left the group; or a pull has timed out
    with its tensors mixed."""

    code = 10


class UnavailableError(Error, ConnectionError):
    code = 14


class DataLossError(Error, OSError):
    """What arrived doesn't match the publisher's hashes."""

    code = 15


_OUT_OF_RANGE, _UNAUTHENTICATED = 11, 16
_BY_CODE: dict[int, type[Error]] = {
    _OUT_OF_RANGE: InvalidArgumentError,
    _UNAUTHENTICATED: PermissionDeniedError,
    **{
        kind.code: kind
        for kind in (
            InvalidArgumentError,
            DeadlineExceededError,
            NotFoundError,
            PermissionDeniedError,
            ResourceExhaustedError,
            AbortedError,
            UnavailableError,
            DataLossError,
        )
    },
}

exiting = threading.Event()


def _unless_exiting(error: Error) -> BaseException:
    """A daemon thread whose node, or whose peer in this process, stops at exit ends without a traceback."""
    is_daemon = threading.current_thread() is not threading.main_thread()
    return SystemExit() if exiting.is_set() and is_daemon else error


def closed(message: str) -> BaseException:
    return _unless_exiting(ClosedError(message))


def from_library(code: int, message: bytes) -> BaseException:
    """dtf._native calls this and the next."""
    error = _BY_CODE.get(code, Error)(message.decode(errors="replace"))
    error.code = code
    return _unless_exiting(error)


def from_closing(_code: int, message: bytes) -> BaseException:
    return closed(f"closed during the call: {message.decode(errors='replace')}")
