"""Fails unless COPY equals SOURCE, byte for byte and as safetensors reads them: verify.py SOURCE COPY"""

import filecmp
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors

# The package has no types in some of its releases.
safe_open: Callable[..., Any] = safetensors.safe_open

# The other dtypes can't be loaded without a framework, so their values rest on the comparison of bytes.
NUMPY_DTYPES = {"BOOL", "U8", "I8", "U16", "I16", "F16", "U32", "I32", "F32", "U64", "I64", "F64"}


def tensor_difference(source: Path, copy: Path) -> str | None:
    with safe_open(source, framework="numpy") as wanted, safe_open(copy, framework="numpy") as got:
        if wanted.metadata() != got.metadata():
            return "the metadata differs"
        names = sorted(wanted.keys())
        if names != sorted(got.keys()):
            return "the tensors' names differ"
        for name in names:
            a, b = wanted.get_slice(name), got.get_slice(name)
            if (a.get_dtype(), a.get_shape()) != (b.get_dtype(), b.get_shape()):
                return f"the dtype or shape of {name!r} differs"
            if a.get_dtype() not in NUMPY_DTYPES:
                continue
            if wanted.get_tensor(name).tobytes() != got.get_tensor(name).tobytes():
                return f"the values of {name!r} differ"
    return None


def file_difference(source: Path, copy: Path, has_tensors: bool) -> str | None:
    if not source.is_file() or not copy.is_file():
        return "one of them is missing"
    if has_tensors and (difference := tensor_difference(source, copy)):
        return difference
    return None if filecmp.cmp(source, copy, shallow=False) else "the bytes differ"


def folder_files(source: Path, copy: Path) -> list[Path]:
    """All that the copy holds, and all the source's files that aren't hidden."""
    copied = {path.relative_to(copy) for path in copy.rglob("*") if not path.is_dir()}
    served = {path.relative_to(source) for path in source.rglob("*") if not path.is_dir()}
    return sorted(copied | {path for path in served if not any(part[0] == "." for part in path.parts)})


def main() -> None:
    source, copy = map(Path, sys.argv[1:])
    pairs = [(source, copy, True)]
    if source.is_dir():
        pairs = [(source / p, copy / p, p.match("[!.]*.safetensors")) for p in folder_files(source, copy)]
    for original, copied, has_tensors in pairs:
        try:
            difference = file_difference(original, copied, has_tensors)
        except safetensors.SafetensorError as error:
            difference = str(error)
        if difference:
            sys.exit(f"demo: {copied} is not a true copy of {original}: {difference}")


if __name__ == "__main__":
    main()
