"""Trains DistilGPT2 for a few steps, while two other processes pull each version and check its logits.

pip install torch transformers && python examples/weights_torch.py
"""

import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import dtf

MODEL = "distilbert/distilgpt2"
TEXT = "A trainer hands fresh weights to its inference processes, again and again, without a disk."
STEPS = 3
SERVERS = 2


def logits_of(model: Any, tokens: list[int]) -> Any:
    with torch.no_grad():
        return model.eval()(torch.tensor([tokens])).logits.numpy()


def serve(address: str, tokens: list[int], trainer: Connection) -> None:
    # Its weights are random until the first pull.
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(MODEL))
    have = None
    with dtf.Subscriber(address) as subscriber:
        for _ in range(STEPS):
            got = subscriber.pull(into=model.state_dict(), newer_than=have)
            have = got.version
            report = f"version {got.version} in {got.seconds * 1000:.0f} ms over {got.transport}"
            trainer.send((report, logits_of(model, tokens)))


def train() -> None:
    tokens = AutoTokenizer.from_pretrained(MODEL).encode(TEXT)
    # A process that uses dtf must not be a fork of one that does.
    context = multiprocessing.get_context("spawn")
    with dtf.Publisher("127.0.0.1:0") as publisher:
        pipes = [context.Pipe(duplex=False) for _ in range(SERVERS)]
        for _, sending in pipes:
            context.Process(target=serve, args=(publisher.address, tokens, sending)).start()
            sending.close()

        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_pretrained(MODEL)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        batch = torch.tensor([tokens])
        for step in range(1, STEPS + 1):
            loss = model.train()(batch, labels=batch).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            publisher.publish(model.state_dict(), version=step)
            print(f"step {step}: loss {loss.item():.3f}")

            # Only this check makes the trainer wait for the others.
            expected = logits_of(model, tokens)
            for receiving, _ in pipes:
                report, logits = receiving.recv()
                np.testing.assert_allclose(logits, expected, rtol=1e-5, atol=1e-4)
                print(f"  {report}: the same logits")


if __name__ == "__main__":
    train()
