"""DTensor at both ends, in two dimensions of four ranks."""

import sys
from pathlib import Path

from programs import Program
from waiting import PATIENCE_SECONDS


def test_every_placement_becomes_every_other():
    program = Path(__file__).with_name("dtensor_ranks.py")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=4", "--rdzv-backend=c10d"]
    on_loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    with Program(sys.executable, "-B", *torchrun, *on_loopback, program, GLOO_SOCKET_IFNAME="lo") as ranks:
        assert ranks.finish(4 * PATIENCE_SECONDS).count("checked") == 4
