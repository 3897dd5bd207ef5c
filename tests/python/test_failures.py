"""What is raised, and what it says."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import ANY_PORT, MIB, readers_of, weights
from valve import Valve
from waiting import PATIENCE_SECONDS, wait_until

import dtf


def test_a_pull_that_fails_half_way_says_that_the_tensors_are_mixed(cleanup, publisher):
    publisher.publish(weights(1, 2 * MIB))
    valve = cleanup.enter_context(Valve(publisher.address, MIB))
    with dtf.Subscriber(valve.address, transport="grpc") as subscriber, ThreadPoolExecutor(1) as pool:
        into = weights(0, 2 * MIB)
        pull = pool.submit(subscriber.pull, into=into)
        valve.wait_until_holding()
        publisher.close(timeout=0)
        with dtf.Publisher(ANY_PORT) as restarted:
            restarted.publish(weights(2, 2 * MIB))
            valve.server_address = restarted.address
            valve.opened.set()
            with pytest.raises(ConnectionError, match="now mixed, from version 1") as caught:
                pull.result(PATIENCE_SECONDS)
            assert caught.value.mixed
            assert subscriber.pull(into=into).tensors["a"].min() == 2


def test_mixed_tensors_are_never_a_mere_timeout_until_a_pull_succeeds(cleanup, publisher):
    publisher.publish(weights(1, 2 * MIB))
    valve = cleanup.enter_context(Valve(publisher.address, MIB))
    with dtf.Subscriber(valve.address, transport="grpc") as subscriber:
        into = weights(0, 2 * MIB)
        for timeout in (5, 0):
            with pytest.raises(dtf.AbortedError, match="now mixed") as caught:
                subscriber.pull(into=into, timeout=timeout)
            assert caught.value.mixed
        valve.opened.set()
        have = subscriber.pull(into=into).version
        with pytest.raises(TimeoutError) as caught:
            subscriber.pull(into=into, newer_than=have, timeout=0)
        assert not caught.value.mixed


def test_ctrl_c_in_the_middle_of_a_pull_says_so_too(cleanup, start, publisher):
    publisher.publish({"w": bytes(8 * MIB)})
    valve = cleanup.enter_context(Valve(publisher.address, MIB))
    program = start(
        """
        subscriber, into = dtf.Subscriber(sys.argv[1], transport="grpc"), {"w": bytearray(8 << 20)}
        try:
            subscriber.pull(into=into)
        except KeyboardInterrupt as interrupt:
            print(interrupt.mixed, interrupt)
        print(subscriber.pull(into=into).version)
        """,
        valve.address,
    )
    valve.wait_until_holding()
    program.process.send_signal(signal.SIGINT)
    assert program.line().startswith("True the tensors of `into` are now mixed")
    valve.opened.set()
    assert program.finish() == "1\n"


def test_ctrl_c_ends_a_publishers_waits(cleanup, start):
    program = start(
        """
        import signal
        publisher = dtf.Publisher("127.0.0.1:0", max_versions=2)
        publisher.publish({"w": bytes(8 << 20)})
        print(publisher.address)
        input()
        publisher.publish({"w": b"2"})
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for call in (lambda: publisher.retire(1), lambda: publisher.publish({"w": b"3"})):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                call()
            except KeyboardInterrupt:
                print("interrupted")
        """
    )
    pool = cleanup.enter_context(ThreadPoolExecutor(1))
    valve = cleanup.enter_context(Valve(program.line(), MIB))
    pool.submit(cleanup.enter_context(dtf.Subscriber(valve.address, transport="grpc")).pull)
    valve.wait_until_holding()
    print(file=program.process.stdin, flush=True)
    assert program.finish().split() == ["interrupted"] * 2


def test_closing_ends_another_threads_pull(publisher, subscriber):
    with ThreadPoolExecutor(1) as pool:
        pull = pool.submit(subscriber.pull, timeout=None)
        wait_until(lambda: subscriber.stats()["pending_receives"] > 0)
        with pytest.raises(TimeoutError, match="another thread"):
            subscriber.pull(timeout=0.01)
        subscriber.close()
        assert isinstance(pull.exception(PATIENCE_SECONDS), dtf.ClosedError)
    with pytest.raises(ValueError, match="Subscriber is closed"):
        subscriber.pull()
    assert readers_of(publisher) == {}


def test_another_token_is_a_permission_error(publisher, tmp_path):
    publisher.publish(weights(1))
    (tmp_path / "token").write_text("another")
    (tmp_path / "token").chmod(0o600)
    stranger = dtf.Subscriber(publisher.address, token_file=tmp_path / "token")
    with stranger, pytest.raises(PermissionError, match="token"):
        stranger.pull()


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda: dtf.Publisher("127.0.0.1"), ValueError, "HOST:PORT"),
        (lambda: dtf.Publisher(2222), TypeError, "address must be a str"),
        (lambda: dtf.Publisher(ANY_PORT, transport="tcp"), ValueError, "auto, rdma, shm, grpc"),
        (lambda: dtf.Publisher(ANY_PORT, max_versions=1), ValueError, "from 2"),
        (lambda: dtf.Publisher(ANY_PORT, falback=False), ValueError, '"fallback"'),
        (lambda: dtf.Publisher(ANY_PORT, transport="shm", rpc_layer="grpc"), ValueError, "either"),
        (lambda: dtf.Publisher(ANY_PORT).publish({}, version=1.5), TypeError, "whole number"),
        (lambda: dtf.Publisher(ANY_PORT).publish({}, version=-1), ValueError, "from 0"),
        (lambda: dtf.Subscriber("trainer"), ValueError, "HOST:PORT"),
        (lambda: dtf.Subscriber(ANY_PORT).pull(timeout=-1), ValueError, "0 or more"),
        (lambda: dtf.Subscriber(ANY_PORT).pull(timeout=float("nan")), ValueError, "0 or more"),
        (lambda: dtf.Subscriber(ANY_PORT).pull(newer_than=1, version=2), ValueError, "either"),
        (lambda: dtf.Node("/absent.json"), ValueError, "No such file"),
        (lambda: dtf.Node('{"cluster": 1,}'), ValueError, "line 1"),
    ],
)
def test_bad_input_names_its_cause(call, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        call()
    assert isinstance(caught.value, dtf.Error)


def test_a_port_that_is_taken(publisher):
    with pytest.raises(dtf.Error, match=publisher.address):
        dtf.Publisher(publisher.address)
