"""Fits a linear model in NumPy, while two other processes pull each version and check its predictions.

python examples/weights_numpy.py [HOST]
"""

import multiprocessing
import sys
from multiprocessing.connection import Connection

import numpy as np

import dtf

STEPS = 3
SERVERS = 2
FEATURES = 512
TIMEOUT_SECONDS = 300
INPUTS = np.random.default_rng(0).standard_normal((8, FEATURES), np.float32)


def serve(address: str, trainer: Connection) -> None:
    weights = np.zeros((FEATURES, FEATURES), np.float32)
    have = None
    with dtf.Subscriber(address) as subscriber:
        for _ in range(STEPS):
            got = subscriber.pull(into={"weights": weights}, newer_than=have, timeout=TIMEOUT_SECONDS)
            have = got.version
            trainer.send((got.version, got.transport, INPUTS @ weights))


def train(host: str) -> None:
    weights = np.zeros((FEATURES, FEATURES), np.float32)
    # A process that uses dtf must not be a fork of one that does.
    context = multiprocessing.get_context("spawn")
    with dtf.Publisher(f"{host}:0") as publisher:
        pipes = [context.Pipe(duplex=False) for _ in range(SERVERS)]
        for _, sending in pipes:
            context.Process(target=serve, args=(publisher.address, sending)).start()
            sending.close()
        for step in range(1, STEPS + 1):
            errors = INPUTS @ weights - INPUTS
            weights -= 1e-3 * INPUTS.T @ errors
            publisher.publish({"weights": weights}, version=step)
            print(f"step {step}: loss {np.mean(errors**2):.3f}")
            # Only this check makes the trainer wait for the others.
            for receiving, _ in pipes:
                version, transport, predictions = receiving.recv()
                np.testing.assert_allclose(predictions, INPUTS @ weights, atol=1e-5)
                print(f"  version {version} over {transport}: the same predictions")


if __name__ == "__main__":
    train(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1")
