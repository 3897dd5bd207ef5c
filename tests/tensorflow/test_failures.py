"""A receive that fails does so with the status that plain gRPC gives, and leaves the cluster usable."""

import pytest
from clusters import KIB, device
from processes import wait_until

LOST_TASK = "GRPC error information from remote target /job:ps/replica:0/task:0"


def status(*phrases):
    """Keeps what doesn't vary between runs: the error's type, and which of the phrases it has."""
    return lambda error: (error["type"], *(phrase in error["message"] for phrase in phrases))


@pytest.fixture
def survivors(workers):
    yield workers
    assert workers.call("graphs.chain_of_three", 2, moving=32) == [0, 3]


def test_a_deadline_ends_a_waiting_receive(survivors):
    assert survivors.call("failures.deadline", moving=4, keep=status()) == ("DeadlineExceededError",)


def test_closing_the_session_cancels_a_waiting_receive(survivors):
    assert survivors.call("failures.cancel", moving=8, keep=status()) == ("CancelledError",)


@pytest.mark.parametrize("failing", [0, 1, 2], ids=["receiver", "sender", "bystander"])
def test_an_aborted_step_reports_its_root_cause(survivors, failing):
    result = survivors.call("failures.abort", failing, moving=8, keep=status("the root cause"))
    assert result == ("InvalidArgumentError", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "expected"),
    [("close", "CancelledError"), ("deadline", "DeadlineExceededError"), ("abort", "InvalidArgumentError")],
)
def test_a_receive_ends_with_its_step_though_the_sender_has_no_part_in_it(survivors, how, expected):
    assert survivors.call("failures.end_bare_receive", how, moving=8, keep=status()) == (expected,)


def test_a_receive_from_an_unknown_device_names_it(survivors):
    absent = device(1).replace("CPU:0", "CPU:7")
    result = survivors.call("failures.receive_from", absent, 1, moving=0, keep=status("CPU:7"))
    assert result == ("InvalidArgumentError", True)


def test_a_peer_is_killed_and_restarted(new_twins):
    source = device(0, "ps")

    def lost(error):
        """ParameterServerStrategy goes by the text and the payloads."""
        return *status(LOST_TASK)(error), error["payloads"]

    def scenario(cluster):
        master = cluster.serve()
        old = master.call("sessions.incarnation", source)
        master.call("failures.start_bare_receive", source)
        cluster["ps:0"].kill()
        while_waiting = lost(master.call("failures.finish_bare_receive"))
        while_down = lost(master.call("failures.repeat_bare_receive"))

        cluster.serve("ps:0")
        errors = []

        def reconnected():
            errors.append(master.call("failures.repeat_bare_receive"))
            return errors[-1]["type"] != "UnavailableError"

        wait_until(reconnected, "the restarted task is reached")
        assert master.call("sessions.incarnation", source) != old
        with cluster.moving(64 * KIB):
            fresh = master.call("graphs.pull", 64 * KIB, 1, source)
        return while_waiting, while_down, status("different device incarnation")(errors[-1]), fresh

    with new_twins(worker=1, ps=1) as twins:
        while_waiting, while_down, stale, fresh = twins.same(scenario)
    assert while_waiting[:2] == while_down[:2] == ("UnavailableError", True)
    assert stale == ("AbortedError", True)
    assert fresh == [(sum(range(8 * KIB)), 8 * KIB - 1)]
