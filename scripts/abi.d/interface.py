"""Compares the exported interface with its baseline, or replaces the baseline.

    interface.py check|update HEADERS LIBRARIES BASELINES

A library's own debug information also has the insides of its opaque handles, and differs with the compiler's
options. So libabigail reads a stand-in, made of the library's exported symbols and the public headers alone.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

# The baseline's name: the library that exports it, and the header that declares it.
INTERFACES = {"libdtf": ("libdtf.so", "dtf/dtf.h"), "plugin": ("libdtf_rdma.so", "dtf/plugin.h")}
PORTABLE = (
    "--no-architecture",
    "--no-corpus-path",
    "--no-comp-dir-path",
    "--no-elf-needed",
    "--no-show-locs",
)


def run(*command: str | Path, folder: Path | None = None) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def stand_in_source(library: Path, header: str, headers: Path, folder: Path) -> str:
    """A variable for each exported symbol, with its version in the name, and for each enum and constant."""
    lines = [f"#include <{header}>"]
    for line in run("nm", "--dynamic", "--defined-only", "--format=posix", library).splitlines():
        symbol, kind = line.split()[:2]
        name, _, version = symbol.partition("@@")
        if kind != "A":
            lines.append(f"__typeof__({name}) *{name}_in_{re.sub(r'[^A-Za-z0-9]', '_', version) or 'base'};")
    text = run("cc", "-E", "-dD", "-I", headers, headers / header, folder=folder)
    lines += [f"enum {name} {name}_values;" for name in re.findall(r"\benum (dtf_\w+)\s*{", text)]
    for name in re.findall(r"^#define (DTF_\w+) [\d(][\d ()<]*$", text, re.MULTILINE):
        lines.append(f"enum {name}_constant {{ {name}_is = {name} }} {name}_value;")
    return "\n".join(lines) + "\n"


def describe(library: Path, header: str, headers: Path, folder: Path) -> str:
    (folder / "interface.c").write_text(stand_in_source(library, header, headers, folder))
    soname = [f"-Wl,-soname,{name}" for name in re.findall(r"SONAME +(\S+)", run("objdump", "-p", library))]
    compiler = ["cc", "-std=c11", "-g", "-shared", "-fPIC", *soname]
    run(*compiler, "-I", headers, "interface.c", "-o", "interface.so", folder=folder)
    return run("abidw", *PORTABLE, "--short-locs", "--type-id-style", "hash", "interface.so", folder=folder)


def growing_structs(description: ElementTree.Element) -> list[ElementTree.Element]:
    return [
        s
        for s in description.iter("class-decl")
        if s.find("data-member[1]/*[@name='struct_size']") is not None
    ]


def without_growth(description: str, baseline: str) -> str:
    """Cuts each struct that begins with struct_size back to its size in the baseline.

    libabigail's own rule for members at the end would also hide other changes to such a struct. A member in
    what was padding stays, and is a break: an old program's struct_size covers it, but nothing set it.
    """
    sizes = {
        s.get("name"): s.attrib["size-in-bits"] for s in growing_structs(ElementTree.fromstring(baseline))
    }
    root = ElementTree.fromstring(description)
    for struct in growing_structs(root):
        size = sizes.get(struct.get("name"))
        if size is None or int(struct.attrib["size-in-bits"]) <= int(size):
            continue
        struct.set("size-in-bits", size)
        for member in struct.findall("data-member"):
            if int(member.attrib["layout-offset-in-bits"]) >= int(size):
                struct.remove(member)
    return ElementTree.tostring(root, encoding="unicode")


def is_compatible(description: str, baseline: Path, folder: Path) -> bool:
    current = folder / "current.abi"
    current.write_text(without_growth(description, baseline.read_text()))
    command = ["abidiff", "--no-default-suppression", "--no-added-syms", str(baseline), str(current)]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(f"{baseline.stem}: " + (f"BROKEN\n{result.stdout}" if result.returncode else "compatible"))
    return result.returncode == 0


def main(action: str, headers: Path, libraries: Path, baselines: Path) -> int:
    status = 0
    for name, (library, header) in INTERFACES.items():
        with tempfile.TemporaryDirectory() as folder:
            description = describe(libraries / library, header, headers, Path(folder))
            if action == "update":
                (baselines / f"{name}.abi").write_text(description)
            elif not is_compatible(description, baselines / f"{name}.abi", Path(folder)):
                status = 1
    if status:
        print("Undo the change, or raise that ABI's version and run: scripts/abi update")
    return status


if __name__ == "__main__":
    if len(sys.argv) != 5 or sys.argv[1] not in ("check", "update"):
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], *(Path(word).resolve() for word in sys.argv[2:])))
