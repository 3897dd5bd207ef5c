"""Tensors with an accelerator at one end. XLA_CPU stands for one: its memory is a device's to TensorFlow."""

import pytest
from clusters import KIB, PLAIN, device, total

pytestmark = pytest.mark.slow

SIZE = 64 * KIB
COUNTERS = ("device_tensors", "device_bytes")


def accelerator(index):
    return device(index).replace("CPU", "XLA_CPU")


def test_they_go_over_grpc_with_fallback_off_and_are_counted(new_twins):
    def scenario(cluster):
        master = cluster.serve(TF_XLA_FLAGS="--tf_xla_enable_xla_devices")
        sums = [
            master.call("graphs.pull_between", source, destination, SIZE)
            for source, destination in [(accelerator(1), device(0)), (device(1), accelerator(0))]
        ]
        if cluster.protocol != PLAIN:
            for stats in cluster.together(cluster.living(), "node.stats"):
                assert [stats[counter] for counter in COUNTERS] == [2, 2 * SIZE], stats
                assert total(stats, "grpc_payload_bytes") == 2 * SIZE, stats
        return sums

    with new_twins(worker=2) as twins:
        assert twins.same(scenario) == [sum(range(SIZE // 8))] * 2
