"""A real model from the Hugging Face Hub is copied from the cache, and then updated from one file to shards.

transformers needs PyTorch, which is too large to install for one test. So the shards are laid out by
huggingface_hub's function, as transformers has them laid out, and `load` looks for files in its order.
"""

import json
import shutil
from pathlib import Path

import numpy as np
from checkpoints import same_contents
from huggingface_hub import constants, snapshot_download, split_state_dict_into_shards_factory
from safetensors.numpy import load_file, save_file

SINGLE, INDEX = constants.SAFETENSORS_SINGLE_FILE, constants.SAFETENSORS_INDEX_FILE


def load(folder):
    """A single file hides an index."""
    if (folder / SINGLE).exists():
        return load_file(folder / SINGLE)
    shards = set(json.loads((folder / INDEX).read_text())["weight_map"].values())
    return {name: tensor for shard in shards for name, tensor in load_file(folder / shard).items()}


def save_in_shards(weights, folder):
    split = split_state_dict_into_shards_factory(
        weights,
        get_storage_size=lambda tensor: tensor.nbytes,
        filename_pattern=constants.SAFETENSORS_WEIGHTS_FILE_PATTERN,
        max_shard_size="40MB",
    )
    assert split.is_sharded
    for shard, names in split.filename_to_tensors.items():
        save_file({name: weights[name] for name in names}, folder / shard, {"format": "pt"})
    (folder / INDEX).write_text(
        json.dumps({"metadata": split.metadata, "weight_map": split.tensor_to_filename})
    )


def are_equal(a, b):
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


def test_the_copy_loads_with_the_new_weights(pull, source, out):
    snapshot = Path(snapshot_download("microsoft/resnet-50", allow_patterns=["config.json", SINGLE]))
    assert pull("--json", of=snapshot).result()["tensors"] == 320
    assert same_contents(out, snapshot)

    newer = {name: np.asarray(tensor + 1) for name, tensor in load(out).items()}
    save_in_shards(newer, source)
    shutil.copy(snapshot / "config.json", source)
    pull().fails(SINGLE, "--delete")
    assert same_contents(out, snapshot)
    pull("--delete").succeeds()
    assert are_equal(load(out), newer)
