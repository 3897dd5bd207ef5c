"""dtf check between two devices, as an ordinary user under the usual locked-memory limit."""

import os
import re
import shutil
import subprocess

from check import listen, report_of, section
from harness import BUILD, as_nobody, rdma_config

USER = as_nobody(8 << 20)


def run_check(rdma, *flags, listener_prefix=()):
    # perftest takes seconds to fill its buffers under emulation.
    quick_fill = {"LD_PRELOAD": str(rdma.folder / "lib" / "libdtf_quick_fill.so")}
    env = [quick_fill | {"DTF_DEVICES": os.environ[f"DTF_TEST_DEVICE_{end}"]} for end in "AB"]
    listener, address = listen(rdma, *flags, env=env[0], prefix=[*USER, *listener_prefix])
    return listener, rdma.start("check", "--peer", address, *flags, env=env[1], prefix=USER)


def results(report):
    return re.findall(r"^(pass|FAIL|not run) ", section(report, "Checks"), re.MULTILINE)


def test_every_check_passes_and_is_compared_with_perftest(rdma, public_folder):
    listener, caller = run_check(rdma)
    report = report_of(caller, 0)
    print(report)
    assert report.splitlines()[1:] == report_of(listener, 0).splitlines()[1:]
    assert "\nResult: pass\n" in report and results(report) == ["pass"] * 11
    assert re.search(r"listener +rxe0 port 1.*\n.*\ncaller +rxe1 port 1", section(report, "Path"))
    assert "ulimit -l: 8192\n" in section(report, "The caller") and os.environ["DTF_TOKEN"] not in report

    assert "rxe0: software device on rail0a" in section(report, "The listener")

    comparison = section(report, "Comparison")
    assert "dtf used 1 rail;" in comparison
    assert len(re.findall(r"^(bandwidth|round trip) +[\d.]+ \w+ +[\d.]+ ", comparison, re.MULTILINE)) == 4
    # Under emulation, a run of perftest sometimes gives no figure.
    rows = re.findall(r"([\d.]+) MiB/s +([\d.]+) MiB/s +([\d.]+)  ib_", comparison)
    assert rows
    for ours, theirs, ratio in (map(float, row) for row in rows):
        assert (ours - 0.05) / (theirs + 0.05) - 0.005 <= ratio
        assert (ratio - 0.005) * (theirs - 0.05) <= ours + 0.05


def test_wrong_bytes_fail_the_checks_and_a_missing_perftest_is_skipped(rdma, public_folder):
    library = shutil.copy(BUILD / "tests" / "bin" / "libwrong_byte.so", public_folder)
    listener, caller = run_check(
        rdma, listener_prefix=["env", f"LD_PRELOAD={library}", f"PATH={public_folder}"]
    )
    report = report_of(caller, 1)
    report_of(listener, 1)
    # Those that pass fill no buffer of their own.
    assert results(report) == ["pass", "FAIL", "FAIL", "pass", "pass", *["FAIL"] * 5, "pass"], report
    assert "at the listener: registered to registered memory: byte 0 of 1 is" in report.splitlines()[1]
    assert re.search("Skipped perftest: at the listener.*apt install perftest", report)


def test_a_dead_link_gives_a_report_with_both_diagnoses(rdma, public_folder):
    config = rdma.config("127.0.0.1:1", rdma_config("A", timeout=13, retry_count=2, connect="direct"))
    subprocess.run(["tc", "qdisc", "add", "dev", "rail0a", "root", "netem", "loss", "100%"], check=True)
    try:
        reports = [report_of(end, 1) for end in run_check(rdma, "--config", config)]
    finally:
        subprocess.run(["tc", "qdisc", "del", "dev", "rail0a", "root"], check=True)
    for report in reports:
        assert "\nResult: FAIL: RDMA does not connect" in report and results(report) == []
        assert "rxe0, /dev/infiniband/" in section(report, "The listener")
        assert "\nA transfer from listener:0\n" in section(report, "The caller")
        assert "\nerror (" in section(report, "The caller")
