"""dtf as a guest in a Python process: its log, its exit, forks, and what it imports."""

import logging
import signal

import pytest
from programs import MIB, readers_of, values_in, weights
from valve import Valve
from waiting import wait_until

import dtf

BUSY = """
    publisher = dtf.Publisher("127.0.0.1:0", transport=sys.argv[1])
    pulls = threading.Semaphore(0)

    def train():
        tensors = {"w": np.ones(1 << 20)}
        while True:
            publisher.publish(tensors)

    def infer(into):
        subscriber = dtf.Subscriber(publisher.address, transport=sys.argv[1])
        while True:
            subscriber.pull(into=into)
            pulls.release()

    def wait():
        dtf.Subscriber(publisher.address, model="never").pull(timeout=None)

    for work in (wait, train, lambda: infer(None), lambda: infer({"w": np.zeros(1 << 20)})):
        threading.Thread(target=work, daemon=True).start()
    for _ in range(10):
        pulls.acquire()
"""


def test_the_log_goes_to_logging(caplog, capfd):
    with dtf.Publisher("127.0.0.1:0", transport="grpc") as publisher:
        publisher.publish(weights(1))
        with dtf.Subscriber(publisher.address, transport="shm") as subscriber:
            assert subscriber.pull().transport == "grpc"
            wait_until(lambda: caplog.records)
    assert caplog.record_tuples[0][:2] == ("dtf", logging.WARNING)
    assert "gRPC" in caplog.text and capfd.readouterr().err == ""


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_exit_is_clean_with_transfers_under_way(start, transport):
    program = start(BUSY, transport, DTF_LOG="off")
    assert (program.finish(), program.errors) == ("", "")


def test_exit_does_not_wait_for_a_frozen_peer(cleanup, start, publisher):
    publisher.publish({"w": bytes(8 * MIB)})
    valve = cleanup.enter_context(Valve(publisher.address, MIB))
    program = start(
        """
        threading.Thread(target=dtf.Subscriber(sys.argv[1], transport="grpc").pull, daemon=True).start()
        sys.stdin.read()
        """,
        valve.address,
        DTF_LOG="off",
    )
    valve.wait_until_holding()
    assert (program.finish(), program.errors) == ("", "")


def test_ctrl_c_ends_the_wait_for_a_version(start, publisher):
    program = start(
        """
        with dtf.Subscriber(sys.argv[1]) as subscriber:
            subscriber.pull(timeout=None)
        """,
        publisher.address,
    )
    wait_until(lambda: publisher.stats()["peers"])
    program.process.send_signal(signal.SIGINT)
    wait_until(lambda: program.process.poll() is not None)
    assert program.errors.endswith("\nKeyboardInterrupt\n") and readers_of(publisher) == {}


def test_a_forked_child_is_refused_and_harms_nothing(start):
    program = start(
        """
        import gc
        publisher = dtf.Publisher("127.0.0.1:0")
        publisher.publish({"w": np.full(1 << 20, 7)})
        subscriber = dtf.Subscriber(publisher.address)
        got = subscriber.pull()
        if os.fork() == 0:
            print(got.tensors["w"].min())
            for call in (subscriber.pull, publisher.stats, lambda: dtf.Subscriber("127.0.0.1:1")):
                try:
                    call()
                except dtf.Error as error:
                    print("spawn" in str(error))
            publisher.close()
            del publisher, call
            gc.collect()
            sys.exit()
        print(os.wait()[1], publisher.address)
        sys.stdin.read()
        """
    )
    assert [program.line() for _ in range(4)] == ["7", "True", "True", "True"]
    status, address = program.line().split()
    with dtf.Subscriber(address) as subscriber:
        assert (status, values_in(subscriber.pull().tensors)) == ("0", {7})
    program.finish()
