"""What `import dtf.tensorflow` does with a package or a TensorFlow that is not as it should be."""

import json
import os
import shutil
import sys

import pytest
from environments import refusal, run, tensorflow_python


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(f"{os.environ['DTF_BUILD']}/python/dtf", tmp_path / "dtf")


def test_a_build_that_differs_only_in_detail_is_refused_before_the_adapter_is_opened(package):
    record = package / "built_for.json"
    changes = {"git version": "other", "C++11 ABI flag": "0", "library sizes": "1 and 2"}
    record.write_text(json.dumps(json.loads(record.read_text()) | changes))
    (package / "libdtf_tensorflow.so").unlink()

    message = refusal(tensorflow_python(), PYTHONPATH=package.parent)

    assert "(git version other, C++11 ABI flag 0, library sizes 1 and 2), but this is" in message
    assert "--no-cache-dir" in message


def test_an_adapter_that_does_not_load(package):
    (package / "libdtf_tensorflow.so").write_text("not a library")

    message = refusal(tensorflow_python(), PYTHONPATH=package.parent)

    assert "could not be loaded" in message
    assert "--no-cache-dir" in message


def test_no_tensorflow_names_the_version_to_install(package):
    version = json.loads((package / "built_for.json").read_text())["version"]
    assert refusal(sys.executable, PYTHONPATH=package.parent).endswith(f" tensorflow-cpu=={version}")


def test_a_module_that_only_has_the_name(package):
    (package.parent / "tensorflow.py").touch()
    assert "tensorflow.py'> is something else" in refusal(sys.executable, PYTHONPATH=package.parent)


def test_statistics_without_a_server_and_one_copy_of_each_library(package):
    script = """
import dtf.tensorflow
stats = dtf.tensorflow.stats()
assert (stats["peers"], stats["registered_bytes"]) == ([], 0), stats
print("copies:", len({line.split()[-1] for line in open("/proc/self/maps") if "/libtensorflow_" in line}))
"""
    assert "copies: 2" in run(tensorflow_python(), "-c", script, PYTHONPATH=package.parent).stdout
