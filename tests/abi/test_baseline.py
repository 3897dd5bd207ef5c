"""The build has the baseline's ABI, and the comparison tells a break from an addition."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LIBRARIES = Path(os.environ["DTF_BUILD"]) / "lib"

pytestmark = pytest.mark.skipif(not shutil.which("abidiff"), reason="abigail-tools is not installed")


def interface(action, baselines, headers=ROOT / "include", libraries=LIBRARIES):
    command = [sys.executable, ROOT / "scripts/abi.d/interface.py", action, headers, libraries, baselines]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_the_build_is_compatible_with_the_baseline():
    result = interface("check", HERE)
    assert result.returncode == 0, result.stdout


def test_a_baseline_has_no_path_and_no_private_type():
    for name in ("libdtf", "plugin"):
        text = (HERE / f"{name}.abi").read_text()
        assert not re.findall(r"='[^']*/", text)
        assert not re.findall(r"<class-decl name='(?!dtf_)\w+|<class-decl name='dtf_node' size", text)


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    """The committed baseline may lack additions, and a change to one of those would be no break."""
    folder = tmp_path_factory.mktemp("baselines")
    assert interface("update", folder).returncode == 0
    return folder


def edited_headers(folder, *edits):
    headers = shutil.copytree(ROOT / "include", folder / "include")
    for name, pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, (headers / "dtf" / name).read_text(), count=1)
        assert count == 1, pattern
        (headers / "dtf" / name).write_text(text)
    return headers


GROWTH = [
    ("transfer.h", r"} dtf_recv_args;", r"uint64_t more; \g<0>"),
    ("tensor.h", r"} dtf_tensor;", r"uint64_t more; \g<0>"),
    ("tensor.h", r"DTF_BOOL = 10,", r"\g<0> DTF_MORE = 999,"),
    ("plugin.h", r"} dtf_plugin_ops;", r"void (*more)(dtf_plugin *plugin); \g<0>"),
    ("plugin.h", r"} dtf_plugin_host;", r"void (*more)(void *context); \g<0>"),
    ("plugin.h", r"} dtf_fetch;", r"uint64_t more; \g<0>"),
]


def test_growth_at_the_end_passes(today, tmp_path):
    result = interface("check", today, edited_headers(tmp_path, *GROWTH))
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (("transfer.h", r"uint64_t offset;", r"uint64_t inserted; \g<0>"), "inserted"),
        (("transfer.h", r"(uint64_t offset;)(\s*)(uint64_t length;)", r"\3\2\1"), "offset changed"),
        (("tensor.h", r"uint32_t rank;", "uint16_t rank;"), "rank"),
        (("tensor.h", r"DTF_BOOL = 10", "DTF_BOOL = 11"), "DTF_BOOL"),
        (("tensor.h", r"} dtf_string;", r"uint64_t unsized; \g<0>"), "unsized"),
        (("tensor.h", r"(dtf_tensor_free\(dtf_tensor \*tensor)", r"\1, int how"), "dtf_tensor_free"),
        (("node.h", r"bool fail_fast;", r"\g<0> bool in_padding;"), "in_padding"),
        (("buffer.h", r"} dtf_buffer;", r"uint64_t held_by_value; \g<0>"), "deadline_ns"),
        (("plugin.h", r"(\(\*on_fetch_done\)\()", r"\1int first, "), "on_fetch_done"),
        (("buffer.h", r"DTF_ACCESS_SEND = 1", "DTF_ACCESS_SEND = 4"), "DTF_ACCESS_SEND"),
        (("plugin.h", r"DTF_PLUGIN_MAX_KEY \d+", r"\g<0>0"), "DTF_PLUGIN_MAX_KEY"),
    ],
)
def test_a_break_fails_even_beside_growth(today, tmp_path, edit, named):
    result = interface("check", today, edited_headers(tmp_path, *GROWTH, edit))
    assert result.returncode == 1 and "BROKEN" in result.stdout and named in result.stdout, result.stdout


def test_a_new_function_passes_and_its_removal_fails(tmp_path):
    def library_of(*functions):
        folder = tmp_path / functions[-1]
        folder.mkdir()
        shutil.copy(LIBRARIES / "libdtf_rdma.so", folder)
        (folder / "library.c").write_text("".join(f"void {name}(void) {{}}\n" for name in functions))
        subprocess.run(["cc", "-shared", "-fPIC", "library.c", "-o", "libdtf.so"], cwd=folder, check=True)
        assert interface("update", folder, libraries=folder).returncode == 0
        return folder

    less, more = library_of("dtf_version"), library_of("dtf_version", "dtf_node_stop")
    assert interface("check", less, libraries=more).returncode == 0
    removal = interface("check", more, libraries=less)
    assert removal.returncode == 1 and "dtf_node_stop" in removal.stdout, removal.stdout
