"""The example of resharding, on the real model."""

import re
import sys

from programs import ROOT, Program
from waiting import PATIENCE_SECONDS


def test_three_tensor_parallel_readers_get_what_two_fsdp2_ranks_have():
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=5", "--rdzv-backend=c10d"]
    on_loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    example = ROOT / "examples/weights_sharded.py"
    with Program(sys.executable, "-B", *torchrun, *on_loopback, example, GLOO_SOCKET_IFNAME="lo") as ranks:
        output = ranks.finish(14 * PATIENCE_SECONDS)
    ratios = re.findall(r"equals the original; received (\S+) times", output)
    assert len(ratios) == 3 and all(1 <= float(ratio) <= 1.02 for ratio in ratios)
