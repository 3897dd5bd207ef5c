"""TensorFlow's own formats. Each holds a model that multiplies by its one weight."""

import numpy as np
import tensorflow as tf

# A matrix of one value, so that the file has several of the blocks that are hashed.
WIDTH = 1024


class Scale(tf.Module):
    def __init__(self, weight):
        self.kernel = tf.Variable(tf.fill([WIDTH, WIDTH], weight / WIDTH))

    @tf.function(input_signature=[tf.TensorSpec([1, WIDTH])], autograph=False)
    def __call__(self, inputs):
        return inputs @ self.kernel


def save(form, folder, weight):
    model = Scale(weight)
    if form == "saved_model":
        tf.saved_model.save(model, folder)
    elif form == "checkpoint":
        checkpoint = tf.train.Checkpoint(model=model)
        tf.train.CheckpointManager(checkpoint, folder, max_to_keep=1).save(checkpoint_number=int(weight))
    else:
        layers = [tf.keras.Input([WIDTH]), tf.keras.layers.Dense(WIDTH, use_bias=False)]
        sequence = tf.keras.Sequential(layers)
        sequence.set_weights([model.kernel.numpy()])
        sequence.save(f"{folder}/model.keras")


def load_weight(form, folder):
    if form == "saved_model":
        model = tf.saved_model.load(folder)
    elif form == "checkpoint":
        model = Scale(0.0)
        tf.train.Checkpoint(model=model).restore(tf.train.latest_checkpoint(folder)).assert_consumed()
    else:
        model = tf.keras.models.load_model(f"{folder}/model.keras")
    (weight,) = np.unique(model(tf.ones([1, WIDTH])))
    return float(weight)
