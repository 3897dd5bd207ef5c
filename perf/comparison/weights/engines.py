"""The libraries that move the weights, each at its best: memory and transfers are prepared once.

Each end has one engine, and both call its methods in step. Only `move` is timed.
"""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class Side:
    is_sender: bool
    address: str
    device: str
    other: Connection

    def swap(self, ours: object) -> Any:
        if self.is_sender:
            self.other.send(ours)
        theirs = self.other.recv()
        if not self.is_sender:
            self.other.send(ours)
        return theirs


class Engine(Protocol):
    tensors: Tensors
    path: str

    def move(self, mode: str) -> float | None:
        """The seconds that it took, from the end that can tell."""


def _allocate(sizes: list[int]) -> Tensors:
    return {f"layers.{i}.weight": np.full(size, 0.5, np.float32) for i, size in enumerate(sizes)}


def _places(tensors: Tensors) -> list[tuple[int, int]]:
    return [(tensor.ctypes.data, tensor.nbytes) for tensor in tensors.values()]


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


class Dtf:
    """Its modes are "pull", and "publish", which pulls too but times the other half."""

    def __init__(self, side: Side, sizes: list[int]):
        import dtf

        self._side, self.tensors = side, _allocate(sizes)
        self.path = "rdma" if side.device else "shm"
        plugin = {"plugin": f"libdtf_{self.path}.so"} | ({"devices": [side.device]} if side.device else {})
        config: dict[str, Any] = {"transports": [plugin], "fallback": False}
        if side.is_sender:
            host = f"[{side.address}]" if ":" in side.address else side.address
            self._publisher = dtf.Publisher(f"{host}:0", **config)
            self._publisher.publish(self.tensors)  # With the warm-up's, that makes both snapshots.
            side.swap(self._publisher.address)
        else:
            self.source = side.swap(None)
            self._subscriber = dtf.Subscriber(self.source, **config)

    def move(self, mode: str) -> float | None:
        if self._side.is_sender:
            seconds = _timed(lambda: self._publisher.publish(self.tensors))
            self._side.swap(None)
            return seconds if mode == "publish" else None
        self._side.swap(None)
        seconds = _timed(lambda: self._subscriber.pull(into=self.tensors))
        return seconds if mode == "pull" else None


class Gloo:
    """The tensors are views of one buffer, so the mode "flat" is one broadcast with nothing to copy."""

    path = "TCP on loopback"

    def __init__(self, side: Side, sizes: list[int]):
        import torch
        import torch.distributed

        self._side, self._broadcast = side, torch.distributed.broadcast
        flat = np.full(sum(sizes), 0.5, np.float32)
        self.tensors = {str(i): part for i, part in enumerate(np.split(flat, np.cumsum(sizes)[:-1]))}
        self._buffers = {
            "flat": [torch.from_numpy(flat)],
            "tensors": [torch.from_numpy(tensor) for tensor in self.tensors.values()],
        }
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        with tempfile.TemporaryDirectory() as ours:
            theirs = side.swap(ours)
            store = f"file://{ours if side.is_sender else theirs}/store"
            torch.distributed.init_process_group("gloo", store, world_size=2, rank=0 if side.is_sender else 1)
            side.swap(None)

    def move(self, mode: str) -> float | None:
        buffers = self._buffers[mode]
        seconds = _timed(lambda: [w.wait() for w in [self._broadcast(b, 0, async_op=True) for b in buffers]])
        return None if self._side.is_sender else seconds


class Nixl:
    """In the mode "read" the receiver starts the transfer, and in "write" the sender."""

    path = "UCX, rc"

    def __init__(self, side: Side, sizes: list[int]):
        os.environ.update(
            UCX_TLS="rc",
            UCX_NET_DEVICES=f"{side.device}:1",
            UCX_RC_VERBS_PATH_MTU="4096",
            UCX_ZCOPY_THRESH="1024",
        )
        from nixl_cu12._api import nixl_agent, nixl_agent_config

        self._side, self.tensors = side, _allocate(sizes)
        self._mode = "write" if side.is_sender else "read"
        agent = self._agent = nixl_agent(self._mode, nixl_agent_config(enable_prog_thread=False))
        ours = [(*place, 0) for place in _places(self.tensors)]
        agent.register_memory([(*place, "") for place in ours], "DRAM")
        metadata, theirs = side.swap((agent.get_agent_metadata(), ours))
        peer = agent.add_remote_agent(metadata)
        lists = [agent.get_xfer_descs(places, "DRAM") for places in (ours, theirs)]
        self._request = agent.initialize_xfer(self._mode.upper(), *lists, peer)

    def _transfer(self) -> None:
        state = self._agent.transfer(self._request)
        while state == "PROC":
            state = self._agent.check_xfer_state(self._request)
        if state != "DONE":
            raise RuntimeError("NIXL's transfer failed")

    def move(self, mode: str) -> float | None:
        if mode == self._mode:
            seconds = _timed(self._transfer)
            self._side.other.send(None)
            return seconds
        # UCX connects, and flushes, only while the passive end makes progress too.
        while not self._side.other.poll(0.01):
            self._agent.get_new_notifs()
        self._side.other.recv()
        return None


class Mooncake:
    """It has NIXL's modes."""

    path = "rdma"

    def __init__(self, side: Side, sizes: list[int]):
        os.environ["MC_TRANSFER_TIMEOUT"] = "600"  # Its own 30 s are too few on a busy emulator.
        from mooncake.engine import TransferEngine

        self.tensors = _allocate(sizes)
        self._mode = "write" if side.is_sender else "read"
        engine = self._engine = TransferEngine()
        ours, lengths = map(list, zip(*_places(self.tensors), strict=True))
        self._check(engine.initialize(side.address, "P2PHANDSHAKE", "rdma", side.device))
        self._check(engine.batch_register_memory(ours, lengths))
        peer, theirs = side.swap((f"{side.address}:{engine.get_rpc_port()}", ours))
        self._arguments = (peer, ours, theirs, lengths)

    @staticmethod
    def _check(status: int) -> None:
        if status != 0:
            raise RuntimeError(f"Mooncake failed with status {status}")

    def move(self, mode: str) -> float | None:
        transfer = getattr(self._engine, f"batch_transfer_sync_{mode}")
        return _timed(lambda: self._check(transfer(*self._arguments))) if mode == self._mode else None


ENGINES: dict[str, Callable[[Side, list[int]], Engine]] = {
    "dtf": Dtf,
    "Gloo": Gloo,
    "NIXL": Nixl,
    "Mooncake": Mooncake,
}
