"""Training with an embedding table under ParameterServerStrategy."""

import pytest
from clusters import device

ROWS, WIDTH, STEPS = 256, 64, 8


@pytest.mark.slow
def test_training_gives_the_same_table_and_a_killed_server_is_recognised(new_twins):
    def train(cluster):
        cluster.serve("worker:0", "ps:0", "ps:1")
        chief = cluster.add("chief:0")
        shards = chief.call("training.build_embedding_model", ROWS, WIDTH)
        # Each step reads at least 64 rows and sends their gradients back.
        with cluster.moving(STEPS * 2 * 64 * WIDTH * 4):
            return shards, *chief.call("training.train_embeddings", STEPS)

    def lose_a_server(cluster):
        cluster["ps:0"].kill()
        error, recognised = cluster["chief:0"].call("training.train_without_a_parameter_server")
        return error["type"], "/job:ps/replica:0/task:0" in error["message"], recognised

    with new_twins(worker=1, ps=2, chief=1) as twins:
        shards, losses, _ = twins.same(train)
        assert shards == [device(0, "ps"), device(1, "ps")]
        assert losses[-1] < losses[0] / 2
        assert twins.same(lose_a_server) == ("UnavailableError", True, True)
