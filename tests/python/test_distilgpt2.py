"""The PyTorch example, on the real model."""

import re
import sys

from programs import ROOT, Program
from waiting import PATIENCE_SECONDS


def test_two_processes_get_the_trainers_logits_at_each_step():
    with Program(sys.executable, "-B", ROOT / "examples/weights_torch.py", DTF_FALLBACK="0") as example:
        output = example.finish(14 * PATIENCE_SECONDS)
    assert sorted(re.findall(r"version (\d) .* over shm: the same logits", output)) == list("112233")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0]
