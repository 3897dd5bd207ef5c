"""The life of versions: snapshots, loans, waiting and restarts."""

import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import ANY_PORT, MIB, readers_of, reserved_address, values_in, weights
from valve import Valve
from waiting import PATIENCE_SECONDS, wait_until

import dtf

LARGE = 2 * MIB
TRAINER = """
    publisher = dtf.Publisher(sys.argv[1])
    publisher.publish({"w": np.full(10, int(sys.argv[2]))}, version=int(sys.argv[2]))
    print("ready")
    sys.stdin.read()
"""


def start_held_pull(cleanup, publisher):
    """Gives the valve, which holds the pull in the middle, and the pull's future."""
    pool = cleanup.enter_context(ThreadPoolExecutor(1))
    valve = cleanup.enter_context(Valve(publisher.address, MIB))
    subscriber = cleanup.enter_context(dtf.Subscriber(valve.address, transport="grpc"))
    pull = pool.submit(subscriber.pull)
    valve.wait_until_holding()
    return valve, pull


def test_a_thousand_pulls_from_a_trainer_at_full_speed_are_each_one_version(start):
    trainer = start(
        """
        tensors = {f"w{i}": np.zeros(size, np.int64) for i, size in enumerate([1, 300, 70_000, 300_000] * 2)}
        with dtf.Publisher("127.0.0.1:0") as publisher:
            print(publisher.address)
            for step in range(1, 2**62):
                for tensor in tensors.values():
                    tensor += 1
                publisher.publish(tensors, version=step)
        """
    )
    with dtf.Subscriber(trainer.line()) as subscriber:
        got = subscriber.pull()
        for _ in range(1000):
            got = subscriber.pull(into=got.tensors, newer_than=got.version)
            assert values_in(got.tensors) == {got.version}
    assert got.version > 1000


def test_a_snapshot_does_not_change_and_the_latest_two_are_kept(publisher, subscriber):
    tensors = weights(0)
    for step in (1, 2, 3):
        tensors["a"][:] = tensors["b"][:] = step
        assert publisher.publish(tensors) == step
    tensors["a"][:] = 9
    assert values_in(subscriber.pull().tensors) == {3}
    assert values_in(subscriber.pull(version=2).tensors) == {2}
    with pytest.raises(LookupError, match="version 1 is not kept"):
        subscriber.pull(version=1)
    with pytest.raises(ValueError, match="higher number"):
        publisher.publish(tensors, version=3)
    assert readers_of(publisher).keys() == {2, 3}


def test_memory_is_bounded_while_readers_stay_on_old_versions(cleanup):
    publisher = cleanup.enter_context(dtf.Publisher(ANY_PORT, max_versions=3))
    publisher.publish(weights(1, LARGE))
    first_valve, first = start_held_pull(cleanup, publisher)
    for step in range(2, 10):
        publisher.publish(weights(step, LARGE))
    second_valve, second = start_held_pull(cleanup, publisher)
    publisher.publish(weights(10, LARGE))
    with pytest.raises(TimeoutError, match="max_versions"):
        publisher.publish(weights(11, LARGE), timeout=0.1)

    first_valve.opened.set()
    assert publisher.publish(weights(11, LARGE)) == 11
    second_valve.opened.set()
    assert [values_in(pull.result(PATIENCE_SECONDS).tensors) for pull in (first, second)] == [{1}, {9}]


def test_lent_memory_is_kept_until_retire_has_waited_for_its_reader(cleanup, publisher, subscriber):
    tensors = weights(1, LARGE)
    lent = weakref.ref(tensors["a"])
    publisher.publish(tensors, version=5, copy=False)
    del tensors
    valve, pull = start_held_pull(cleanup, publisher)
    with pytest.raises(TimeoutError, match="still in use"):
        publisher.retire(5, timeout=0.1)
    assert lent() is not None
    with pytest.raises(TimeoutError):
        subscriber.pull(timeout=0)

    valve.opened.set()
    publisher.retire(5)
    assert lent() is None
    assert values_in(pull.result(PATIENCE_SECONDS).tensors) == {1}


def test_verify_notices_lent_memory_that_has_changed(publisher, subscriber):
    tensors = weights(1)
    publisher.publish(tensors, copy=False)
    subscriber.pull(verify=True)
    tensors["a"][7] = 2
    assert values_in(subscriber.pull().tensors) == {1, 2}
    with pytest.raises(dtf.Error, match="a was changed"):
        subscriber.pull(verify=True)


def test_closing_waits_for_a_pull_that_is_under_way(cleanup, publisher):
    publisher.publish(weights(1, LARGE))
    valve, pull = start_held_pull(cleanup, publisher)
    with ThreadPoolExecutor(1) as pool:
        closing = pool.submit(publisher.close, timeout=PATIENCE_SECONDS)
        wait_until(lambda: not publisher.stats()["models"][0]["newest"])
        valve.opened.set()
        assert values_in(pull.result(PATIENCE_SECONDS).tensors) == {1}
        closing.result(PATIENCE_SECONDS)


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_waiting_for_a_newer_version_times_out(publisher, subscriber, timeout):
    publisher.publish(weights(1))
    have = subscriber.pull(newer_than=-1).version
    with pytest.raises(TimeoutError) as caught:
        subscriber.pull(into=weights(0), newer_than=have, timeout=timeout)
    assert not caught.value.mixed


def test_models_of_other_names_are_apart(cleanup):
    publisher = cleanup.enter_context(dtf.Publisher(ANY_PORT, model="policy"))
    publisher.publish(weights(1))
    with dtf.Subscriber(publisher.address, model="policy") as subscriber:
        assert subscriber.pull().version == 1
    with dtf.Subscriber(publisher.address) as subscriber, pytest.raises(TimeoutError):
        subscriber.pull(timeout=0)


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_a_subscriber_starts_first_and_outlives_restarts_from_earlier_steps(cleanup, start, transport):
    address = cleanup.enter_context(reserved_address())
    pool = cleanup.enter_context(ThreadPoolExecutor(1))
    subscriber = cleanup.enter_context(dtf.Subscriber(address, transport=transport))
    with pytest.raises(TimeoutError, match=address):
        subscriber.pull(timeout=0.1)

    def wait_for(newer_than):
        pull = pool.submit(subscriber.pull, newer_than=newer_than)
        wait_until(lambda: subscriber.stats()["pending_receives"] > 0)
        return pull

    pull = wait_for(None)
    trainer = start(TRAINER, address, 100)
    have = first = pull.result(PATIENCE_SECONDS).version
    for step, as_given in ((50, lambda version: version), (50, int)):
        pull = wait_for(as_given(have))
        trainer.kill()
        trainer = start(TRAINER, address, step)
        got = pull.result(PATIENCE_SECONDS)
        assert got.version == step and got.version.run != have.run and got.transport == transport
        have = got.version

    # The version itself knows its run, even in another process.
    with dtf.Subscriber(address) as late:
        assert late.pull(newer_than=pickle.loads(pickle.dumps(first))).version == 50
