"""scripts/demo on real checkpoints, which are downloaded from the Hugging Face Hub."""

import re
import subprocess

import pytest
from harness import ROOT
from huggingface_hub import hf_hub_download


@pytest.mark.parametrize(("name", "tensors"), [("microsoft/resnet-50", 320), ("distilbert/distilgpt2", 82)])
def test_the_demo_moves_and_verifies(name, tensors):
    model = hf_hub_download(name, "model.safetensors")
    report = subprocess.run(
        [ROOT / "scripts" / "demo", model], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    print(name, report)
    assert f"{tensors} tensors" in report
    for method in ("RecvTensor", "RecvBuf"):
        assert re.search(rf"{method} .* over rdma .* of ib_send_bw", report)
    assert "Both copies equal the source" in report
