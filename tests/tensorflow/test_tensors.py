"""Every kind of tensor arrives as it was sent."""

import math

import pytest
from clusters import MIB, device

SHAPES = {
    "scalar": [(), ()],
    "empty": [(0,), (3, 0, 2), (0, 5), (0,)],
    "same size": [(6, 4), (4, 6), (24,), (2, 3, 4), (1,) * 20 + (24,), (6, 4)],
    "changing": [(3,), (MIB,), (MIB,), (), (MIB + 1,), (0,), (257, 255), (1025,), (MIB // 2,), (3,)],
}


def intact(pairs):
    return all(went == came for went, came in pairs)


@pytest.mark.parametrize("kind", SHAPES)
def test_shapes(workers, kind):
    size = 4 * sum(map(math.prod, SHAPES[kind]))
    pairs = workers.call("tensors.shapes", SHAPES[kind], moving=2 * size)
    assert [came[1] for _, came in pairs] == SHAPES[kind]
    assert intact(pairs)


@pytest.mark.parametrize("count", [3, 20_001])
def test_every_numeric_dtype(workers, count):
    pairs = workers.call("tensors.every_dtype", count, moving=2 * 64 * count)
    assert {"bool", "bfloat16", "complex128", "float8_e5m2", "int4", "qint8", "uint64"} <= set(pairs)
    assert intact(pairs.values())


def test_strings(workers):
    assert intact(workers.call("tensors.strings", moving=4 * MIB))


def test_variants(workers):
    assert workers.call("tensors.variants", moving=64) == [[[1, 2], [3, 4], [5, 6]], [7, 8]]


def test_a_resource_handle(workers):
    assert workers.call("tensors.resource", moving=2 * len(device(0))) == [4, 5, 6]


@pytest.mark.native
def test_a_tensor_over_2_gib(new_cluster):
    """Plain gRPC gives no reference: it fails."""
    count = (1 << 28) + 1000
    with new_cluster(worker=2) as cluster:
        master = cluster.serve()
        with cluster.moving(8 * count):
            assert master.call("graphs.pull", 8 * count, 1) == [(count * (count - 1) // 2, count - 1)]
