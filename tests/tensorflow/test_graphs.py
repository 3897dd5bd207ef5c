"""Sessions across tasks."""

from clusters import KIB


def test_a_graph_spans_three_tasks(workers):
    size = 64 * KIB
    assert workers.call("graphs.chain_of_three", size, moving=4 * 4 * size) == list(range(0, 3 * size, 3))


def test_a_partial_run_is_fed_in_stages(workers):
    assert workers.call("graphs.partial_run", moving=6 * 4) == (3, 21)


def test_a_cond_has_its_branches_on_other_tasks(workers):
    results = workers.call("graphs.cond", [True, False, False, True], moving=4 * 16)
    assert results == [[10, 20], [-1, -2], [-1, -2], [10, 20]]


def test_a_while_loop_has_its_body_on_other_tasks(workers):
    assert workers.call("graphs.while_loop", 40, moving=40 * 8) == [i * i for i in range(40)]


def test_an_edge_is_dead_in_some_steps_and_alive_in_others(workers):
    choices = [True, False, False, True, True]
    results = workers.call("graphs.dead_tensors", choices, moving=len(choices) * 256 * KIB)
    assert results == [(int(choice), 64 * KIB) for choice in choices]


def test_many_tensors_are_in_flight_at_once(workers):
    count = 100
    results = workers.call("graphs.fan_out", count, moving=4 * 4 * 37 * sum(range(count)))
    assert results == [[[step + i] for i in range(count)] for step in range(2)]
