"""`dtf status` in its three forms, and the log."""

import re

import pytest
from harness import ODD_NAMES, SHM
from waiting import wait_until


def test_pending_names_stay_text_in_json(dtf, stuck):
    status = dtf.statistics(stuck.address)
    assert status["pending_receives"] == len(ODD_NAMES)
    listed = [(each["name"], each["peer"], each["step"]) for each in status["oldest_pending"]]
    assert listed == [(name.decode(errors="replace")[:1023], "ps:0", 7) for name in ODD_NAMES]


def test_pending_names_stay_text_in_the_table(dtf, stuck):
    table = dtf.status(stuck.address)
    assert table.startswith(f"worker:0: 1 peer, {len(ODD_NAMES)} pending receives, ")
    assert "\n  connected: process " in table
    rows = table.partition("NAME\n")[2].splitlines()
    assert len(rows) == len(ODD_NAMES)
    assert all(re.match(r" +\d+\.\d s  ps:0 +7  ", row) and row.isprintable() for row in rows)


def test_no_series_comes_twice(dtf, stuck):
    lines = [line for line in dtf.status(stuck.address, "--prometheus").splitlines() if line[0] != "#"]
    assert all(re.fullmatch(r"dtf_\w+\{.*\} [\d.]+", line) and line.isprintable() for line in lines)
    series = [line.rpartition(" ")[0] for line in lines]
    assert len(series) == len(set(series))
    distinct = {name.decode(errors="replace") for name in ODD_NAMES}
    assert sum("pending_receive_age" in line for line in lines) == len(distinct) < len(ODD_NAMES)


def test_a_loss_is_logged_and_counted_and_a_goodbye_is_not(dtf, stuck, out):
    server = stuck.server
    pull = dtf.pull(server.address, out, config=SHM)
    pull.succeeds()
    assert re.fullmatch(r"dtf: info: \S+ connected to ps:0 over shm: process \d+, .*\n", pull.log)
    stuck.kill()
    stuck.wait()
    wait_until(lambda: not any(peer["sessions"] for peer in dtf.statistics(server.address)["peers"]))
    assert [peer["losses"] for peer in dtf.statistics(server.address)["peers"]] == [1, 0]
    assert "\n  sessions lost: 1\n" in dtf.status(server.address)
    server.terminate()
    server.succeeds()
    assert re.findall(r"^dtf: info: ps:0:? (\w+)", server.log, re.MULTILINE) == ["connected"] * 2 + ["lost"]


def test_a_peer_that_comes_back_has_reconnected(dtf, stuck):
    stuck.succeeds()
    again = dtf.stick(stuck.server, [b"again"])
    wait_until(lambda: dtf.statistics(stuck.server.address)["peers"][0]["reconnects"] == 1)
    again.succeeds()
    stuck.server.terminate()
    stuck.server.succeeds()
    assert "dtf: info: ps:0 reconnected to worker:0 over shm" in stuck.server.log


@pytest.mark.parametrize(("level", "lines"), [("off", 0), ("error", 0), ("warning", 1)])
def test_a_level_can_silence_the_warning(dtf, model, out, level, lines):
    pull = dtf.pull(dtf.serve(model).address, out, config=SHM | {"fallback": True}, env={"DTF_LOG": level})
    pull.succeeds()
    assert pull.log.count("\n") == pull.log.count("dtf: warning: ") == lines


def test_a_wrong_level_is_refused(dtf, model):
    dtf.start_server(model, env={"DTF_LOG": "loud"}).fails("DTF_LOG", '"loud"', "info or debug", status=2)


def test_one_format_at_a_time(dtf):
    dtf.start("status", "--of", "127.0.0.1:1", "--json", "--prometheus").fails("not both", status=2)
