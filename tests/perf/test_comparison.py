"""The parts of perf/compare that need no device."""

import sys
from pathlib import Path

import pytest

from comparison.contenders import Commands, DtfPerf, Perftest, Reading, Work, line_up
from comparison.ends import End, Link, find_end
from comparison.errors import ComparisonError, SpoiledRun
from comparison.pair import free_tcp_port, run_pair
from comparison.report import format_text, summarise
from comparison.rounds import Sample, plan_work, run_rounds
from comparison.steps import report as steps

WORK = Work(65536, 768)
CONTENDERS = line_up(Path("dtf-perf"), [])
NAMES = [contender.name for contender in CONTENDERS]
PERFTEST_OUTPUT = """
 Mtu             : 4096[B]
 #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]
 65536      768              0.00               {}  \t\t   0.001395
"""


def test_perftests_average_is_read():
    assert Perftest("ib_send_bw").read(PERFTEST_OUTPUT.format("87.21"), WORK) == Reading(87.21, "MTU 4096")


@pytest.mark.parametrize("figure", ["0.00", "inf", "-nan"])
def test_a_figure_that_is_none_spoils_the_run(figure):
    with pytest.raises(SpoiledRun):
        Perftest("ib_send_bw").read(PERFTEST_OUTPUT.format(figure), WORK)


def test_a_figure_from_another_transport_is_refused():
    with pytest.raises(ComparisonError, match="over grpc"):
        DtfPerf(Path("dtf-perf")).read('{"transport": "grpc", "mib_per_s": 1, "path": ""}', WORK)


def test_all_move_the_same_bytes_the_same_way():
    link = Link(End("rxe0", "192.0.2.1", 1, 1, True), End("rxe1", "192.0.2.2", 1, 1, True))
    for contender in CONTENDERS:
        commands = contender.commands(link, WORK, 1234)
        assert "-s 65536 -n 768" in " ".join(commands.client)
        assert "rxe0" in (commands.server if contender.name == "dtf-perf" else commands.client)


def test_a_run_has_at_least_the_iterations_that_perftest_needs():
    assert plan_work(1 << 30, None, software=True).count == 5
    assert plan_work(1024, 1 << 20, software=False).count == 1024


def test_the_order_rotates():
    samples = run_rounds(lambda contender, work: Reading(1, ""), CONTENDERS, [WORK], 5)
    order = [sample.contender for sample in samples]
    assert order[::4] == [*NAMES, NAMES[0]]
    assert all(order.count(name) == 5 for name in NAMES)


def spoil_first(count):
    failures = [SpoiledRun("no figure")] * count

    def run(contender, work):
        if failures:
            raise failures.pop()
        return Reading(7, "")

    return run


def test_perftest_is_run_again_a_bounded_number_of_times():
    [sample] = run_rounds(spoil_first(2), [Perftest("ib_send_bw")], [WORK], 1)
    assert (sample.mib_per_s, sample.reruns) == (7, 2)
    with pytest.raises(ComparisonError, match="ib_send_bw at 65536 bytes: no figure"):
        run_rounds(spoil_first(5), [Perftest("ib_send_bw")], [WORK], 1)


def test_a_failure_of_dtf_is_not_run_again():
    with pytest.raises(ComparisonError, match="dtf-perf"):
        run_rounds(spoil_first(1), CONTENDERS[:1], [WORK], 1)


def test_the_ratio_is_to_the_better_median():
    figures = zip(NAMES, [(80, 90, 900), (50, 60, 500), (100, 100, 1), (120, 120, 120)], strict=True)
    samples = [Sample(name, 65536, 768, rate, "", 0) for name, rates in figures for rate in rates]
    report = summarise("a setting", samples)
    assert report.rows[0].ratios == pytest.approx({"ib_send_bw": 0.9, "ib_write_bw": 0.75})
    assert "64 KiB  90.0 (85.0-495.0)" in format_text(report)


def test_the_gid_is_the_roce_v2_one_of_the_address(tmp_path):
    files = {"state": "4: ACTIVE", "link_layer": "Ethernet", "gids/1": "::"}
    for index, gid, kind in [
        (0, "fe80::1", "RoCE v2"),
        (2, "::ffff:c000:0209", "RoCE v2"),
        (3, "::ffff:c000:0201", "IB/RoCE v1"),
        (10, "::ffff:c000:0201", "RoCE v2"),
    ]:
        files |= {f"gids/{index}": gid, f"gid_attrs/types/{index}": kind}
    for name, text in files.items():
        path = tmp_path / "mlx5_0/ports/2" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert find_end("mlx5_0", "192.0.2.1", tmp_path) == End("mlx5_0", "192.0.2.1", 2, 10, False)
    with pytest.raises(ComparisonError, match="no device mlx5_1"):
        find_end("mlx5_1", "192.0.2.1", tmp_path)


def test_a_server_that_fails_is_quoted():
    commands = Commands([sys.executable, "-c", "raise SystemExit('no such device')"], ["true"])
    with pytest.raises(SpoiledRun, match="the server said: no such device"):
        run_pair(commands, free_tcp_port("127.0.0.1"), 10)


def test_a_pair_that_hangs_is_ended():
    port = free_tcp_port("127.0.0.1")
    listen = f"import socket; socket.create_server(('127.0.0.1', {port})).accept()"
    with pytest.raises(SpoiledRun, match="did not end within"):
        run_pair(Commands([sys.executable, "-c", listen], ["sleep", "60"]), port, 0.1)


def test_a_steps_ratio_is_to_the_fastest_other_contender():
    rates = {"ours": [100, 800, 400], "slow": [50, 50, 50], "fast": [160, 160, 1000]}
    samples = [Sample(name, 16 << 20, 5, rate, "", 0) for name in rates for rate in rates[name]]
    row = steps.summarise_row("RecvTensor", "ours", samples)
    assert (row.step_us["ours"].median, row.ratio) == pytest.approx((40_000, 2.5))
    text = steps.format_text(steps.Report("here", dict.fromkeys(rates, ""), [row]))
    assert all(part in text for part in ("RecvTensor, 16 MiB", "400.0 MiB/s", "2.50", "of 3 interleaved"))
