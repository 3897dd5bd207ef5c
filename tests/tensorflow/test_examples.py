"""The examples, started as a user starts them: in interpreters of their own, which must also exit cleanly."""

import contextlib
import json
import os
import re
import signal
import subprocess

import pytest
from clusters import RDMA, total
from processes import PATIENCE_SECONDS, ROOT, clean_environment, tensorflow_python


def run_example(name, protocol):
    environment = clean_environment() | {"DTF_FALLBACK": "0"}
    if protocol == RDMA:
        environment["DTF_DEVICES"] = os.environ["DTF_TEST_DEVICE_A"]
    command = [tensorflow_python(), ROOT / "examples" / f"{name}.py", protocol]
    options = {"env": environment, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, **options) as example:
        try:
            output, _ = example.communicate(timeout=3 * PATIENCE_SECONDS)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(example.pid, signal.SIGKILL)
            raise
    assert example.returncode == 0, output
    return output


@pytest.mark.slow
@pytest.mark.parametrize("name", ["multi_worker_mirrored", "parameter_server"])
def test_an_example_learns_over_the_transport(protocol, name):
    output = run_example(name, protocol)
    losses = [float(loss) for loss in re.findall(r"^step \d+: loss (\S+)$", output, re.MULTILINE)]
    assert losses[-1] < losses[0] / 2
    stats = json.loads(output[output.index("{") :])
    assert {f"grpc+{peer['transport']}" for peer in stats["peers"]} == {protocol}
    assert total(stats, "bytes_received") > 0 and total(stats, "grpc_payload_bytes") == 0
