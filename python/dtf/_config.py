"""A node's config, from the arguments that Python takes."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from dtf import _native
from dtf._errors import InvalidArgumentError, InvalidTypeError

Transport = Literal["auto", "rdma", "shm", "grpc"]
Config = Mapping[str, Any] | str | os.PathLike[str] | None

RPC_LAYERS = {"auto": "grpc+auto", "rdma": "grpc+rdma", "shm": "grpc+shm", "grpc": "grpc"}


def read(config: Config) -> dict[str, Any]:
    """Takes a mapping, JSON, a file's path, or None for TF_CONFIG."""
    if isinstance(config, Mapping):
        return dict(config)
    if config is None and not (config := os.environ.get("TF_CONFIG")):
        raise InvalidArgumentError("there is no config; give one, or set TF_CONFIG")
    if not isinstance(config, str | os.PathLike):
        raise InvalidTypeError(f"config must be a mapping, JSON or a path, not {type(config).__name__}")
    try:
        is_json = isinstance(config, str) and config.lstrip().startswith("{")
        content = os.fsencode(config) if is_json else Path(config).read_bytes()
    except OSError as error:
        raise InvalidArgumentError(f"read the config {config}: {error.strerror}") from error
    # libdtf's parser is the stricter one, and explains more.
    _native.check_config(content)
    keys: dict[str, Any] = json.loads(content)
    return keys


def to_json(keys: Mapping[str, Any], transport: Transport | None) -> str:
    names_one = keys.get("rpc_layer") is not None or keys.get("transports") is not None
    if names_one and transport is not None:
        raise InvalidArgumentError('give either `transport`, or "rpc_layer" or "transports" in the config')
    if transport is not None and transport not in list(RPC_LAYERS):
        raise InvalidArgumentError(f"transport is {transport!r}, but must be one of {', '.join(RPC_LAYERS)}")
    if not names_one:
        keys = {**keys, "rpc_layer": RPC_LAYERS[transport or _default_transport(keys)]}
    try:
        return json.dumps(keys, default=os.fspath)
    except (TypeError, ValueError) as error:
        raise InvalidTypeError(f"the config can't be written as JSON: {error}") from error


def _default_transport(keys: Mapping[str, Any]) -> Transport:
    # A plugin's payloads are not encrypted, so one who asks for TLS gets a plugin only by name.
    if keys.get("tls"):
        return "grpc"
    return "rdma" if os.environ.get("DTF_DEVICES") else "auto"
