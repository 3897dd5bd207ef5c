"""Checks the tree's includes against the tables of docs/architecture.md.

    layers.py ROOT

A table's row gives a level and the folders on it. A file may include its own folder, and those on a lower
level of the same table. A folder's state.h is reached from no other folder, not even through another header.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PAGE = "docs/architecture.md"
ROW = re.compile(r"^\| (\d+) \| ([^|]*) \|", re.MULTILINE)
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
SOURCES = (".c", ".cc", ".h")
NOT_THE_PRODUCT = ("tests", "examples")
# These are programs of our users' kind, so they get only what a user gets, and base/.
ON_THE_PUBLIC_HEADERS = ("cli/", "perf/", "python/")
# Headers that only some of the folders above them may include. A host reaches a plugin through its ABI alone.
RESERVED = {
    "verbs/": ("verbs/", "plugin/rdma/"),
    "plugin/": ("plugin/",),
    "plugin/rdma/": ("plugin/rdma/",),
    "plugin/shm/": ("plugin/shm/",),
    "host/router/": ("host/router/",),
}
NOT_RESERVED = ("host/router/router.h", "host/router/probe.h")


def read_levels(root: Path) -> dict[str, int]:
    """By folder, such as "control/rpc/". One that ends in "*.h" stands for the headers beside the folders."""
    rows = ROW.findall((root / PAGE).read_text())
    return {name: int(level) for level, names in rows for name in re.findall(r"`([^`]+)`", names)}


def read_includes(root: Path) -> dict[str, list[str]]:
    includes = {}
    for folder in sorted(root.iterdir()):
        # A build folder has no CMakeLists.txt, and neither has include/.
        is_source = (folder / "CMakeLists.txt").exists() or folder.name == "include"
        if not is_source or folder.name in NOT_THE_PRODUCT:
            continue
        for file in sorted(path for path in folder.rglob("*") if path.suffix in SOURCES):
            names = INCLUDE.findall(file.read_text())
            places = (place / name for name in names for place in (file.parent, root, root / "include"))
            includes[str(file.relative_to(root))] = [
                os.path.relpath(place, root) for place in places if place.is_file()
            ]
    return includes


def place_of(file: str, levels: dict[str, int]) -> list[str]:
    """Its layer, and its part too if the layer has a table of its own."""
    layer, *rest = file.split("/")
    if not any(name.startswith(f"{layer}/") and name != f"{layer}/" for name in levels):
        return [f"{layer}/"]
    return [f"{layer}/", f"{layer}/{rest[0]}/" if len(rest) > 1 else f"{layer}/*{Path(file).suffix}"]


def check_include(file: str, header: str, levels: dict[str, int]) -> str | None:
    for ours, theirs in zip(place_of(file, levels), place_of(header, levels), strict=False):
        if ours == theirs:
            continue
        if theirs not in levels or levels[theirs] >= levels[ours]:
            way = "sideways" if levels.get(theirs) == levels[ours] else "upwards"
            return f"{file} includes {header}, which runs {way} from {ours} to {theirs}"
        if ours in ON_THE_PUBLIC_HEADERS and theirs not in ("base/", "include/"):
            return f"{file} includes {header}, but {ours} may use only base/ and the public headers"
        break
    for folder, users in RESERVED.items():
        if header.startswith(folder) and header not in NOT_RESERVED and not file.startswith(users):
            return f"{file} includes {header}, which is only for {' and '.join(users)}"
    return None


def reached_from(file: str, includes: dict[str, list[str]]) -> set[str]:
    reached: set[str] = set()
    waiting = [file]
    while waiting:
        fresh = set(includes.get(waiting.pop(), [])) - reached
        reached |= fresh
        waiting += fresh
    return reached


def find_faults(root: Path) -> Iterator[str]:
    levels, includes = read_levels(root), read_includes(root)
    places = {place for file in includes for place in place_of(file, levels)}
    yield from (f"{PAGE} lacks a row for {place}" for place in sorted(places - levels.keys()))
    yield from (f"{PAGE} lists {place}, which has no code" for place in sorted(levels.keys() - places))
    if places != levels.keys():
        return
    for file, headers in includes.items():
        yield from filter(None, (check_include(file, header, levels) for header in headers))
        for header in sorted(reached_from(file, includes)):
            if Path(header).name == "state.h" and not Path(file).is_relative_to(Path(header).parent):
                yield f"{file} reaches {header}, which is private to its folder"


def main() -> int:
    faults = list(find_faults(Path(sys.argv[1]).resolve()))
    print("".join(f"{fault}\n" for fault in faults), end="", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
