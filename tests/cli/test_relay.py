"""dtf pull --relay. The first puller's link to the server is held, so the others can line up behind it."""

import os
import signal

import pytest
from checkpoints import MIB, same_contents, write_folder
from valve import Valve
from waiting import wait_until

SIZE = 24 * MIB
# What the first puller has for sure while it is held, since 4 MiB are in flight in any order.
HELD_AT, AT_HAND = SIZE - MIB, SIZE - 7 * MIB
MARK = b"a mark that a valve can find"


@pytest.fixture
def server(dtf, source):
    write_folder(source, {"a/first": MARK * 10_000, "empty": b"", "weights": os.urandom(SIZE)})
    return dtf.serve(source)


def relays_of(dtf, server):
    """The latest first."""
    (model,) = dtf.statistics(server.address)["models"]
    return [reader["relay"] for reader in model["readers"] if "relay" in reader]


def sent_by(dtf, address):
    return sum(peer["bytes_sent"] for peer in dtf.statistics(address)["peers"])


def line_up(dtf, server, valve, count, *flags):
    """Gives the pullers and their copies."""
    copies = [dtf.folder / f"copy{index}" for index in range(count)]
    pullers = [dtf.pull(valve.address, copies[0], "--relay", "--json")]
    valve.wait_until_holding()
    for copy in copies[1:]:
        last = relays_of(dtf, server)[0]
        pullers.append(dtf.pull(server.address, copy, "--relay", "--json", *flags))
        wait_until(lambda last=last: sent_by(dtf, last) >= AT_HAND)
    return pullers, copies


def test_the_server_sends_the_model_less_than_twice_to_three(dtf, server, source):
    with Valve(server.address, HELD_AT) as valve:
        pullers, copies = line_up(dtf, server, valve, 3)
        valve.opened.set()
        relayed = [puller.result()["relayed_bytes"] for puller in pullers]
    assert relayed[0] == 0 and min(relayed[1:]) > SIZE // 2
    assert all(same_contents(source, copy) for copy in copies)
    assert sent_by(dtf, server.address) < 2 * SIZE


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "freezes"])
def test_a_relay_that_fails_costs_only_time(dtf, server, source, fault):
    with Valve(server.address, HELD_AT) as valve:
        (first, *others), copies = line_up(dtf, server, valve, 3)
        first.send_signal(fault)
        assert all(puller.result()["relayed_bytes"] > SIZE // 2 for puller in others)
    assert all(same_contents(source, copy) for copy in copies[1:])


def test_a_relay_that_answers_but_gives_nothing_is_left(dtf, server, source):
    with Valve(server.address, HELD_AT) as valve:
        (_, second), copies = line_up(dtf, server, valve, 2, "--timeout", "10")
        assert 0 < second.result()["relayed_bytes"] < SIZE
    assert same_contents(source, copies[1])


@pytest.fixture
def in_the_clear(monkeypatch):
    monkeypatch.setenv("DTF_ADMIT", "anyone")


def test_a_relays_wrong_byte_is_never_kept(in_the_clear, dtf, server, source):
    with Valve(server.address, HELD_AT, damage=(MARK, MARK.upper())) as valve:
        (first, second), copies = line_up(dtf, server, valve, 2)
        valve.opened.set()
        first.fails("arrived with other bytes")
        assert second.result()["relayed_bytes"] == 0
    assert same_contents(source, copies[1])


def test_a_relay_of_an_older_version_is_not_followed(dtf, server, source, out):
    with Valve(server.address, HELD_AT) as valve:
        line_up(dtf, server, valve, 1)
        (dtf.folder / "newer").write_bytes(os.urandom(SIZE))
        (dtf.folder / "newer").rename(source / "weights")
        assert dtf.pull(server.address, out, "--relay", "--json").result()["relayed_bytes"] == 0
    assert same_contents(source, out)
