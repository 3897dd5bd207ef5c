"""The demo's weights are ResNet-50's in shape, and its verifier tells a bad copy from a good one."""

import math
import shutil
import subprocess
import sys
import tempfile

import pytest
from checkpoints import write_sharded
from harness import ROOT
from safetensors import safe_open


def run(script, *arguments):
    command = [sys.executable, ROOT / "scripts" / "demo.d" / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_made_weights_have_resnet_50s_parameter_count(tmp_path):
    path = tmp_path / "weights"
    assert run("make_resnet50.py", path).returncode == 0
    with safe_open(path, framework="numpy") as weights:
        names = weights.keys()
        learned = [weights.get_slice(name).get_shape() for name in names if name.endswith(("weight", "bias"))]
    path.unlink()
    assert (len(names), sum(map(math.prod, learned))) == (320, 25_557_032)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "values of 'in.pieces'"),
        (lambda data: data.replace(b'"pt"', b'"tf"', 1), "metadata"),
        (lambda data: data.replace(b"[3, 4]", b"[4, 3]", 1), "dtype or shape"),
        (lambda data: data.replace(b"}}  ", b"} } ", 1), "bytes differ"),
        (lambda data: data[:-1], "not a true copy"),
    ],
)
def test_a_damaged_copy_is_noticed(model, out, damage, cause):
    out.write_bytes(damage(model.read_bytes()))
    result = run("verify.py", model, out)
    assert result.returncode == 1
    assert cause in result.stderr


@pytest.mark.parametrize("pattern", ["model*.safetensors", "config.json"])
def test_a_missing_file_is_noticed(tmp_path, out, pattern):
    folder = write_sharded(tmp_path / "source")
    (folder / "._model.safetensors").write_text("attributes from macOS")
    shutil.copytree(folder, out)
    assert run("verify.py", folder, out).returncode == 0
    next(out.glob(pattern)).unlink()
    assert "missing" in run("verify.py", folder, out).stderr


def test_a_model_in_shared_memory_is_known_to_be_hidden_from_the_guest(tmp_path):
    def hidden(path):
        script = 'source "$0"; hidden_from_guest "$1"'
        return subprocess.run(["bash", "-c", script, ROOT / "scripts" / "lib.sh", path]).returncode == 0

    assert not hidden(ROOT / "docs")
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as model:
        assert hidden(model.name)
        (tmp_path / "link").symlink_to(model.name)
        assert hidden(tmp_path)
