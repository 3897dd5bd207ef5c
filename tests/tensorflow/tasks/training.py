"""Training that is deterministic, so that two protocols must give the same bits."""

import collectives
import node
import numpy as np
import tensorflow as tf
from results import describe_error, fingerprint
from tensorflow.python.distribute.coordinator import cluster_coordinator

BATCH = 32
held = {}


def mirrored(width, steps):
    """Workers draw different initial weights and data, so they agree only by broadcast and all-reduce."""
    strategy = collectives.strategy
    random = np.random.default_rng(node.index)
    with strategy.scope():
        weights = tf.Variable(random.normal(0, 0.1, (width, width)).astype(np.float32))
    inputs = random.normal(size=(BATCH, width)).astype(np.float32)

    def replica_step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(inputs @ weights - inputs)) / (BATCH * width)
        gradient = tape.gradient(loss, weights)
        return tf.distribute.get_replica_context().all_reduce("SUM", [loss, gradient])

    @tf.function(autograph=False)
    def step():
        loss, gradient = strategy.run(replica_step)
        weights.assign_sub(gradient * 4)
        return loss

    return [float(step()) for _ in range(steps)], fingerprint(weights.numpy())


def build_embedding_model(rows, width):
    """The table is sharded over the parameter servers."""
    shards = tf.distribute.experimental.partitioners.FixedShardsPartitioner(len(node.cluster["ps"]))
    strategy = tf.distribute.experimental.ParameterServerStrategy(node.resolver(), shards)
    with strategy.scope():
        table = tf.Variable(np.random.default_rng(0).normal(size=(rows, width)).astype(np.float32))

    @tf.function(autograph=False)
    def step(number):
        # The number of distinct rows, and so the shape of what moves, changes with each step.
        ids, _ = tf.unique(tf.random.stateless_uniform([BATCH * 4], [number, 0], 0, rows, tf.int32))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(tf.nn.embedding_lookup(table, ids) - 1))
        for shard, gradient in zip(table.variables, tape.gradient(loss, table.variables), strict=True):
            shard.scatter_sub(tf.IndexedSlices(gradient.values * 0.25, gradient.indices))
        return loss

    held.update(table=table, step=step, coordinator=tf.distribute.coordinator.ClusterCoordinator(strategy))
    return [shard.device for shard in table.variables]


def train_embeddings(steps):
    """One step at a time, since the order of concurrent updates would change the result."""
    losses = [
        float(held["coordinator"].schedule(held["step"], (tf.constant(i),)).fetch()) for i in range(steps)
    ]
    return losses, [fingerprint(shard.numpy()) for shard in held["table"].variables]


def train_without_a_parameter_server():
    """Gives the error, and whether TensorFlow takes it for the loss of a parameter server."""
    try:
        held["coordinator"].schedule(held["step"], (tf.constant(0),))
        held["coordinator"].join()
    except tf.errors.OpError as error:
        return describe_error(error), bool(cluster_coordinator._is_ps_failure(error))
    raise AssertionError("the step succeeded")
