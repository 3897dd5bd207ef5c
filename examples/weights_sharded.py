"""Two ranks hold DistilGPT2 in FSDP2's shards, and three others pull it in a tensor-parallel layout.

pip install torch transformers && torchrun --standalone --nproc-per-node 5 examples/weights_sharded.py
"""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from transformers import AutoModelForCausalLM

import dtf

MODEL = "distilbert/distilgpt2"
TRAINERS, READERS = [0, 1], [2, 3, 4]
# The dimension by which each kind of tensor is split. Every reader has all of the others.
SPLITS = {
    "c_attn.weight": 1,
    "c_attn.bias": 0,
    "c_fc.weight": 1,
    "c_fc.bias": 0,
    "c_proj.weight": 0,
    "wte.weight": 0,
    "lm_head.weight": 0,
}


def gather(address: str | None) -> list[str]:
    addresses: list[str | None] = [None] * dist.get_world_size()
    dist.all_gather_object(addresses, address)
    return [each for each in addresses if each]


def train(model: Any, mesh: DeviceMesh) -> None:
    for block in model.transformer.h:
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    with dtf.Publisher("127.0.0.1:0") as publisher:
        gather(publisher.address)
        publisher.publish(model.state_dict())
        dist.barrier()


def tensor_parallel(name: str, whole: torch.Tensor, mesh: DeviceMesh) -> Any:
    dimension = SPLITS.get(".".join(name.split(".")[-2:]))
    placement = Replicate() if dimension is None else Shard(dimension)
    return distribute_tensor(whole, mesh, [placement], src_data_rank=None)


def read(original: Any, mesh: DeviceMesh) -> None:
    wanted = {name: tensor_parallel(name, whole, mesh) for name, whole in original.state_dict().items()}
    mine = {name: torch.zeros_like(tensor) for name, tensor in wanted.items()}
    with dtf.Subscriber(gather(None)) as subscriber:
        got = subscriber.pull(into=mine)
        received = sum(peer["bytes_received"] for peer in subscriber.stats()["peers"])
    assert all(torch.equal(mine[name].to_local(), wanted[name].to_local()) for name in wanted)
    print(f"rank {dist.get_rank()} equals the original; received {received / got.bytes:.4f} times its bytes")
    dist.barrier()


def main() -> None:
    dist.init_process_group("gloo")
    trainers, readers = DeviceMesh("cpu", TRAINERS), DeviceMesh("cpu", READERS)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    if dist.get_rank() in TRAINERS:
        train(model, trainers)
    else:
        read(model, readers)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
