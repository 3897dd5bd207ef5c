"""The examples, started as a user starts them: in interpreters of their own, which must also exit cleanly."""

import contextlib
import os
import re
import signal
import subprocess

import pytest
from clusters import RDMA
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
    peers = re.findall(r"over (\w+): (\d+) bytes received, (\d+) by gRPC$", output, re.MULTILINE)
    assert {(f"grpc+{transport}", by_grpc) for transport, _, by_grpc in peers} == {(protocol, "0")}
    assert any(int(received) for _, received, _ in peers)
