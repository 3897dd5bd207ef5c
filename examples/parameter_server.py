"""Trains an embedding table under ParameterServerStrategy. Without TF_CONFIG, the tasks run on this host."""

import json

import local_cluster
import tensorflow as tf

import dtf.tensorflow

ROWS = 1000
WIDTH = 64
BATCH = 256
STEPS = 30


def train(resolver: tf.distribute.cluster_resolver.ClusterResolver) -> None:
    strategy = tf.distribute.experimental.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        table = tf.Variable(tf.random.normal([ROWS, WIDTH]))

    def replica_step() -> tf.Tensor:
        ids = tf.random.uniform([BATCH], 0, ROWS, tf.int32)
        targets = tf.one_hot(ids % WIDTH, WIDTH)
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(tf.nn.embedding_lookup(table, ids) - targets))
        gradient = tape.gradient(loss, table)
        table.scatter_sub(tf.IndexedSlices(0.2 * gradient.values, gradient.indices))
        return loss / BATCH

    step = tf.function(lambda: strategy.run(replica_step))
    losses = coordinator.fetch([coordinator.schedule(step) for _ in range(STEPS)])

    for number in range(0, STEPS, 5):
        print(f"step {number}: loss {losses[number]:.4f}")
    print(json.dumps(dtf.tensorflow.stats(), indent=2))


def run_task(protocol: str) -> None:
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver(rpc_layer=protocol)
    if resolver.task_type == "chief":
        train(resolver)
    else:
        tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol).join()


if __name__ == "__main__":
    local_cluster.run(run_task, chief=1, worker=1, ps=1)
