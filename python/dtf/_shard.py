"""Parts of larger tensors."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from typing import Any, SupportsIndex

from dtf._arguments import whole_number
from dtf._errors import InvalidArgumentError, InvalidTypeError


class Shard:
    """An array as the rectangular part, at `offset`, of a tensor that has `shape`."""

    __slots__ = ("array", "offset", "shape")

    def __init__(self, array: Any, offset: Iterable[SupportsIndex], shape: Iterable[SupportsIndex]) -> None:
        self.array, self.offset, self.shape = array, _numbers("offset", offset), _numbers("shape", shape)
        if len(self.offset) != len(self.shape):
            raise InvalidArgumentError(
                f"the offset {self.offset} and the shape {self.shape} differ in length"
            )

    def __repr__(self) -> str:
        return f"Shard({self.array!r}, offset={self.offset}, shape={self.shape})"


def _numbers(name: str, values: Iterable[SupportsIndex]) -> tuple[int, ...]:
    if not isinstance(values, Iterable):
        raise InvalidTypeError(f"{name} must have a number for each dimension, as in ({values},)")
    return tuple(whole_number(name, value) for value in values)


def place_of(shard: Shard) -> bytes:
    return struct.pack(f"{2 * len(shard.shape)}q", *shard.offset, *shard.shape)


def of_dtensor(tensor: Any) -> Shard:
    """This rank's part of a DTensor of PyTorch's."""
    mesh, placements = tensor.device_mesh, tensor.placements
    for index, placement in enumerate(placements):
        if placement.is_partial():
            raise ValueError("it is a partial sum, which no rank has the values of; redistribute it first")
        if not hasattr(placement, "split_factor"):
            continue
        # FSDP2 over tensor parallelism interleaves shards, which the later placements make rectangular again.
        later = [mesh.size(i) for i in range(index + 1, mesh.ndim) if placements[i].is_shard(placement.dim)]
        if placement.split_factor != math.prod(later):
            raise ValueError("its part is not a rectangle; redistribute it first")
    local = tensor.detach().to_local()
    if hasattr(local, "wait"):  # The result of a collective that may still be running
        local = local.wait()
    if local.numel() == 0:  # On a rank outside the mesh, it lacks even the dimensions.
        if tensor.ndim == 0:
            raise ValueError("it is a scalar, and this rank is outside its mesh; leave it out")
        zeros = (0,) * tensor.ndim
        return Shard(local.new_empty(zeros), zeros, tensor.shape)
    (chunk,) = tensor.__create_chunk_list__()
    if chunk.sizes != local.shape:
        raise ValueError(
            f"its local shape is {list(local.shape)}, but its placements say {list(chunk.sizes)}"
        )
    return Shard(local, chunk.offsets, tensor.shape)
