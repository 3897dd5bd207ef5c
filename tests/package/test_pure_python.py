"""The parts of the package that need no TensorFlow."""

import json
import re
import shlex
import sys

import pytest
from environments import ROOT

sys.path.insert(0, str(ROOT / "python"))

from dtf._rebuild import UNKNOWN_SOURCE, rebuild_command
from dtf._stats import merge


def source_in_command(site, origin):
    info = site / "dtf_rdma-1.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: dtf-rdma\nVersion: 1.2\n")
    if origin:
        (info / "direct_url.json").write_text(json.dumps(origin))
    words = shlex.split(rebuild_command(site / "dtf"))
    assert words[:7] == [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--force-reinstall",
        "--no-deps",
        "--no-cache-dir",
    ]
    return words[7:]


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        (None, ["--no-binary", "dtf-rdma", "dtf-rdma==1.2"]),
        ({"url": "file:///a", "vcs_info": {"vcs": "git", "commit_id": "12ab"}}, ["git+file:///a@12ab"]),
        (
            {"url": "https://example.invalid/a.zip", "archive_info": {}, "subdirectory": "dtf"},
            ["https://example.invalid/a.zip#subdirectory=dtf"],
        ),
        (
            {"url": "https://example.invalid/dtf_rdma-1.2-py3-none-any.whl", "archive_info": {}},
            [UNKNOWN_SOURCE],
        ),
        ({"url": "file:///", "dir_info": {"editable": True}}, ["--editable", "/"]),
        ({"url": "file:///removed/since", "dir_info": {}}, [UNKNOWN_SOURCE]),
    ],
)
def test_the_rebuild_uses_the_installations_source_and_never_a_wheel(tmp_path, origin, source):
    assert source_in_command(tmp_path, origin) == source


def test_the_rebuild_quotes_a_folders_name(tmp_path):
    folder = tmp_path / "it's here"
    folder.mkdir()
    assert source_in_command(tmp_path, {"url": folder.as_uri(), "dir_info": {}}) == [str(folder)]


def test_statistics_of_several_servers_add_up():
    merged = merge(
        [
            {"task": "ps:0", "doorbells": 2, "own": 1, "peers": [{"task": "worker:0"}]},
            {"task": "worker:0", "doorbells": 3, "own": 7, "peers": [{"task": "ps:0"}, {"task": "ps:1"}]},
        ]
    )
    assert (merged["task"], merged["doorbells"], merged["own"]) == ("ps:0,worker:0", 5, 8)
    assert [peer["task"] for peer in merged["peers"]] == ["worker:0", "ps:0", "ps:1"]


def test_the_distribution_has_the_projects_version():
    version = re.search(r"project\(dtf VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert f'\nversion = "{version}"\n' in (ROOT / "pyproject.toml").read_text()
