"""One of the ranks of test_dtensor.py."""

import itertools

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import dtf

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
pair = DeviceMesh("cpu", [1, 2])
torch.manual_seed(0)
# Their shards are uneven, and some are empty.
wholes = {"tall": torch.randn(7, 1), "wide": torch.randn(3, 5).bfloat16()}
placements = list(itertools.product([Replicate(), Shard(0), Shard(1)], repeat=2))
layouts = [(mesh, placement) for placement in placements] + [(pair, [Shard(0)])]


def laid_out(tensors, layout):
    return {name: distribute_tensor(tensor, *layout, src_data_rank=None) for name, tensor in tensors.items()}


with dtf.Publisher("127.0.0.1:0") as publisher:
    addresses = [None] * dist.get_world_size()
    dist.all_gather_object(addresses, publisher.address)
    with dtf.Subscriber(addresses) as subscriber:
        for theirs in layouts:
            version = publisher.publish(laid_out(wholes, theirs))
            for ours in layouts:
                into = laid_out({name: torch.zeros_like(whole) for name, whole in wholes.items()}, ours)
                subscriber.pull(into=into, version=version)
                for name, wanted in laid_out(wholes, ours).items():
                    assert torch.equal(into[name].to_local(), wanted.to_local()), (name, theirs, ours)
            dist.barrier()

        layer = torch.nn.Linear(3, 12)
        original = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
        fully_shard(parallelize_module(layer, mesh["tensor"], ColwiseParallel()), mesh=mesh["data"])
        got = subscriber.pull(version=publisher.publish(dict(layer.named_parameters()))).tensors
        assert all((got[name] == tensor.numpy()).all() for name, tensor in original.items())
        dist.barrier()

    with pytest.raises(ValueError, match="partial sum"):
        publisher.publish({"w": DTensor.from_local(torch.ones(2), mesh, [Partial(), Replicate()])})
dist.destroy_process_group()
print("checked")
