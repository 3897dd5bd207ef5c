"""Trains a Keras model under MultiWorkerMirroredStrategy. Without TF_CONFIG, two workers run on this host."""

import json

import local_cluster
import tensorflow as tf

import dtf.tensorflow

FEATURES = 32
BATCH = 64
STEPS = 30


def train(protocol: str) -> None:
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver(rpc_layer=protocol)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
    with strategy.scope():
        layers = tf.keras.layers
        model = tf.keras.Sequential([layers.Input([FEATURES]), layers.Dense(512, "relu"), layers.Dense(1)])
        optimizer = tf.keras.optimizers.SGD(0.02)

    def replica_step() -> tf.Tensor:
        inputs = tf.random.normal([BATCH, FEATURES])
        targets = tf.reduce_sum(inputs[:, :4], axis=1, keepdims=True)
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(tf.square(model(inputs) - targets))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    step = tf.function(lambda: strategy.reduce("SUM", strategy.run(replica_step), axis=None))
    losses = [float(step()) for _ in range(STEPS)]

    if resolver.task_id == 0:
        for number in range(0, STEPS, 5):
            print(f"step {number}: loss {losses[number]:.4f}")
        print(json.dumps(dtf.tensorflow.stats(), indent=2))


if __name__ == "__main__":
    local_cluster.run(train, worker=2)
