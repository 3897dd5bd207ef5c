"""dtf check, where RDMA doesn't work."""

import json
import os
import platform
import signal

import pytest
from check import listen, report_of, section
from harness import free_address
from waiting import PATIENCE_SECONDS

# So that a host with a card fails too.
NO_DEVICE = {"DTF_DEVICES": "absent0"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--listen HOST:PORT on one host"),
        (["--listen", "127.0.0.1:0", "--peer", "127.0.0.1:1"], "--listen HOST:PORT on one host"),
        (["--listen", "127.0.0.1:65534"], "a port from 0 to 65533"),
        (["--peer", "127.0.0.1"], "--peer takes HOST:PORT"),
        (["--peer", "127.0.0.1:1", "--transport", "shm"], "unknown option"),
        (["--peer", "127.0.0.1:1", "--config", "/absent.json"], "/absent.json"),
        (["--peer", "127.0.0.1:1", "--token-file", "/absent"], "/absent"),
        (["--peer", "127.0.0.1:1", "--out", "/absent/report"], "No such file"),
        (["--peer", "127.0.0.1:1", "--out", "/"], "Is a directory"),
    ],
)
def test_bad_usage_is_status_2(dtf, arguments, cause):
    dtf.start("check", *arguments).fails(cause, status=2)


def test_without_a_device_the_report_has_both_diagnoses_and_no_secret(dtf, out):
    token = dtf.folder / "token"
    token.write_text("secret-token")
    config = dtf.folder / "config.json"
    transports = ["libdtf_shm.so", {"plugin": "libdtf_rdma.so", "traffic_class": 104}]
    config.write_text(json.dumps({"token_file": str(token), "transports": transports}))
    env = NO_DEVICE | {"DTF_TOKEN": "secret-token", "API_KEY": "secret-key", "DTF_FALLBACK": "1"}
    listener, address = listen(dtf, env=env)
    caller = dtf.start("check", "--peer", address, "--config", config, "--out", out, env=env)

    assert caller.communicate(timeout=PATIENCE_SECONDS)[0] == "" and caller.returncode in (1, 2)
    for report in (out.read_text(), report_of(listener, 1)):
        assert "\nResult: FAIL: RDMA can't start at the caller: " in report
        assert "secret" not in report
        assert '"traffic_class": 104' in section(report, "The caller")
        for end in ("The listener", "The caller"):
            for part in (f"Kernel: {platform.release()}", "ulimit -l: ", "DTF_DEVICES: absent0", "\nerror ("):
                assert part in section(report, end)


def test_a_stranger_is_refused_and_does_not_use_up_the_check(dtf):
    listener, address = listen(dtf, env=NO_DEVICE)
    report = report_of(dtf.start("check", "--peer", address, env={"DTF_TOKEN": "another"}), 1)
    assert "token" in report.splitlines()[1]
    assert "It was not reached." in section(report, "The listener")
    dtf.start("check", "--peer", address, env=NO_DEVICE)
    assert "Kernel: " in section(report_of(listener, 1), "The caller")


def test_each_end_gives_up_on_the_other(dtf):
    caller = dtf.start("check", "--peer", free_address(), "--timeout", 0.5)
    listener, _ = listen(dtf, "--timeout", 0.1)
    assert "FAIL: wait for `dtf check --listen`" in report_of(caller, 1)
    assert "FAIL: wait for `dtf check --peer`" in report_of(listener, 1)


def test_a_signal_leaves_no_file(dtf, out):
    listener, _ = listen(dtf, "--out", out)
    listener.terminate()
    assert report_of(listener, -signal.SIGTERM) == ""
    assert os.listdir(out.parent) == []
