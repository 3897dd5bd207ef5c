"""Writes a safetensors file of random weights with ResNet-50's shapes: make_resnet50.py FILE"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # The bottleneck's width, and the number of blocks.
STEM_WIDTH = 64
EXPANSION = 4
CLASSES = 1000

Layout = Iterator[tuple[str, tuple[int, ...]]]


def convolution(name: str, inputs: int, outputs: int, kernel: int) -> Layout:
    yield f"{name}.convolution.weight", (outputs, inputs, kernel, kernel)
    for part in ("weight", "bias", "running_mean", "running_var"):
        yield f"{name}.normalization.{part}", (outputs,)
    yield f"{name}.normalization.num_batches_tracked", ()


def layout() -> Layout:
    yield from convolution("resnet.embedder.embedder", 3, STEM_WIDTH, 7)
    inputs = STEM_WIDTH
    for stage, (width, blocks) in enumerate(STAGES):
        outputs = width * EXPANSION
        for block in range(blocks):
            name = f"resnet.encoder.stages.{stage}.layers.{block}"
            if block == 0:
                yield from convolution(f"{name}.shortcut", inputs, outputs, 1)
            yield from convolution(f"{name}.layer.0", inputs, width, 1)
            yield from convolution(f"{name}.layer.1", width, width, 3)
            yield from convolution(f"{name}.layer.2", width, outputs, 1)
            inputs = outputs
    yield "classifier.1.weight", (CLASSES, inputs)
    yield "classifier.1.bias", (CLASSES,)


def main() -> None:
    random = np.random.default_rng(0)
    tensors: dict[str, NDArray[Any]] = {}
    for index, (name, shape) in enumerate(layout()):
        tensors[name] = random.random(shape, dtype=np.float32) if shape else np.array(index, dtype=np.int64)
    save_file(tensors, sys.argv[1], metadata={"format": "pt"})


if __name__ == "__main__":
    main()
