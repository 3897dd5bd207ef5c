"""What only RDMA has: registered memory. scripts/with-rdma names the devices."""

import ctypes
import mmap
import os
import sys
import weakref

import numpy as np
import pytest
from programs import MIB, ROOT, Program, values_in, weights
from waiting import PATIENCE_SECONDS

import dtf

SIZE = MIB // 4
libc = ctypes.CDLL(None)
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
libc.mmap.restype = ctypes.c_void_p
MAP_FIXED = 0x10


def settings(end):
    plugin = {"plugin": "libdtf_rdma.so", "devices": [os.environ[f"DTF_TEST_DEVICE_{end}"]]}
    return {"transports": [plugin], "fallback": False}


@pytest.fixture(scope="module")
def publisher():
    with dtf.Publisher(f"{os.environ['DTF_TEST_ADDRESS_A']}:0", max_versions=2, **settings("A")) as publisher:
        yield publisher


@pytest.fixture(scope="module")
def subscriber(publisher):
    with dtf.Subscriber(publisher.address, **settings("B")) as subscriber:
        yield subscriber


def counts(node):
    stats = node.stats()
    return np.array([stats["registrations"], sum(peer["copied_bytes"] for peer in stats["peers"])])


def replace_pages(array):
    """As when a library frees a live array's memory, and then gets the same address again."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED
    address = array.ctypes.data
    assert libc.mmap(address, array.nbytes, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0) == address


def test_later_versions_are_neither_registered_nor_copied(publisher, subscriber):
    into = weights(0, SIZE)

    def update(step):
        publisher.publish(weights(step, SIZE))
        # New views of the same memory, as each call of state_dict() gives.
        got = subscriber.pull(into={name: array[...] for name, array in into.items()})
        assert (got.transport, values_in(into)) == ("rdma", {step})

    for step in (1, 2):
        update(step)
    before = [counts(publisher), counts(subscriber)]
    for step in (3, 4, 5):
        update(step)
    for node, earlier in zip((publisher, subscriber), before, strict=True):
        registrations, copied_bytes = counts(node) - earlier
        assert registrations == 0 and copied_bytes < 4096  # Small tensors and the manifest are inline.


def test_freed_tensors_give_way_to_new_ones(publisher, subscriber):
    publisher.publish(weights(6, SIZE))
    subscriber.pull(into=weights(0, SIZE))
    registered = subscriber.stats()["registered_bytes"]
    for _ in range(3):
        into = weights(0, SIZE)
        into_bytes = into["a"].nbytes
        assert values_in(subscriber.pull(into=into).tensors) == {6}
        last = weakref.ref(into["a"])
        del into
        assert last() is not None and subscriber.stats()["registered_bytes"] < registered + into_bytes
    assert values_in(subscriber.pull().tensors) == {6}
    assert last() is None


@pytest.mark.parametrize("part", [slice(None), slice(3 * 1024, 4 * 1024)], ids=["all", "one page"])
def test_a_tensor_whose_pages_were_replaced_is_filled_all_the_same(publisher, subscriber, part):
    into = weights(0, SIZE) | {"a": np.frombuffer(mmap.mmap(-1, 4 * SIZE, mmap.MAP_PRIVATE), np.int32)}
    for step in (7, 8, 9):
        publisher.publish(weights(step, SIZE))
        assert values_in(subscriber.pull(into=into).tensors) == {step}
        replace_pages(into["a"][part])


def test_lent_memory_and_a_fork(publisher, subscriber):
    into = weights(0, SIZE)
    for step in (10, 11):
        version = publisher.publish(weights(step, SIZE), copy=False)
        assert values_in(subscriber.pull(into=into).tensors) == {step}
        publisher.retire(version)
        if (child := os.fork()) == 0:
            os._exit(values_in(into) != {step})
        assert os.waitpid(child, 0)[1] == 0


def test_the_numpy_example_with_fallback_off():
    variables = {"DTF_FALLBACK": "0", "DTF_DEVICES": os.environ["DTF_TEST_DEVICE_A"]}
    command = [sys.executable, "-B", ROOT / "examples/weights_numpy.py", os.environ["DTF_TEST_ADDRESS_A"]]
    with Program(*command, **variables) as example:
        assert example.finish(10 * PATIENCE_SECONDS).count("over rdma: the same predictions") == 6
