"""Makes checkpoints for the tests. Only the standard library is used, since imports are slow in the guest."""

import json
import math
import os
import stat
import struct
import zlib

MIB = 1 << 20

DTYPE_BITS = {
    "F4": 4,
    **dict.fromkeys(["F6_E2M3", "F6_E3M2"], 6),
    **dict.fromkeys(["BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"], 8),
    **dict.fromkeys(["I16", "U16", "F16", "BF16"], 16),
    **dict.fromkeys(["I32", "U32", "F32"], 32),
    **dict.fromkeys(["C64", "F64", "I64", "U64"], 64),
}

EVERY_KIND = {
    **{f"of.{dtype}": (dtype, [3, 4]) for dtype in DTYPE_BITS},
    "scalar": ("F64", []),
    "empty": ("F32", [0]),
    "empty.matrix": ("I16", [5, 0, 7]),
    "in.pieces": ("U8", [5 * MIB + 1]),
}


def size_of(dtype, shape):
    return math.prod(shape) * DTYPE_BITS[dtype] // 8


def payload_size(tensors):
    return sum(size_of(*tensor) for tensor in tensors.values())


def write_model(path, tensors, sparse=False):
    """`tensors` maps a name to (dtype, shape). The bytes are random, or with `sparse` zeros."""
    header, end = {"__metadata__": {"format": "pt", "note": "é"}}, 0
    for name, (dtype, shape) in tensors.items():
        begin, end = end, end + size_of(dtype, shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode() + b"  "
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        if sparse:
            file.truncate(file.tell() + end)
        else:
            file.write(os.urandom(end))
    return path


def write_sharded(folder, shard_size=1000):
    weight_map = {f"layer.{i}": f"model-0000{i}-of-00002.safetensors" for i in (1, 2)}
    for name, shard in weight_map.items():
        write_model(folder / shard, {name: ("U8", [shard_size])})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "config.json").write_text('{"layers": 2}')
    return folder


def write_folder(folder, files):
    """`files` is as `contents` gives it, but needs no entries for the folders that hold something."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if data is None:
            (folder / name).mkdir(exist_ok=True)
        else:
            (folder / name).write_bytes(data)
    return folder


def overwrite(path, offset, data, keep_times=True):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
    if keep_times:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def point(link, target):
    """Makes the link, or changes it in one step."""
    newer = link.with_name(f"{link.name}.new")
    newer.symlink_to(target)
    newer.rename(link)


def contents(folder):
    """Everything under the folder, hidden or not: a file's bytes, or None for a folder."""
    return {str(p.relative_to(folder)): None if p.is_dir() else p.read_bytes() for p in folder.rglob("*")}


def files_in(folder):
    return {name: data for name, data in contents(folder).items() if data is not None}


def identities(folder):
    """What is the same afterwards if nothing under the folder was touched, or all of it was put back."""

    def identity(path):
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode):
            return status.st_mode
        return status.st_mode, status.st_ino, status.st_mtime_ns, zlib.crc32(path.read_bytes())

    return {str(path.relative_to(folder)): identity(path) for path in folder.rglob("*")}


def same_contents(a, b):
    """For folders, as `same_bytes` is for files."""
    return contents(a) == contents(b)


def same_bytes(a, b):
    """A function, so that pytest doesn't try to show the difference between megabytes."""
    return a.read_bytes() == b.read_bytes()
