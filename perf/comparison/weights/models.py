"""The tensors that are moved, all of float32."""

import itertools

ELEMENT_BYTES = 4
GPT2, MANY_SMALL = "gpt2", "many-small"
SMALL_BYTES, SMALL_COUNT = 1024, 37_000


def _gpt2() -> list[int]:
    width, layers, vocabulary, positions = 768, 12, 50257, 1024
    norm = [width, width]
    linear = [
        size
        for ins, outs in ((1, 3), (1, 1), (1, 4), (4, 1))
        for size in (ins * outs * width**2, outs * width)
    ]
    return [vocabulary * width, positions * width, *(2 * norm + linear) * layers, *norm]


def sizes_of(model: str, most_bytes: int | None) -> list[int]:
    """In elements. With a limit, they are the smallest tensors that fit in it, and at least one."""
    sizes = _gpt2() if model == GPT2 else [SMALL_BYTES // ELEMENT_BYTES] * SMALL_COUNT
    if most_bytes is None:
        return sizes
    sizes.sort()
    return sizes[: max(sum(total * ELEMENT_BYTES <= most_bytes for total in itertools.accumulate(sizes)), 1)]
