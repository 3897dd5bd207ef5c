"""Two rails, and in the guest the shaping that makes the wire their limit instead of the CPU."""

import contextlib
import dataclasses
import subprocess
from collections.abc import Iterator

from .errors import ComparisonError
from .link import Link

GUEST_SECOND_DEVICES = {"rxe0": "rxe2", "rxe1": "rxe3"}
GUEST_NETDEVS = ("rail0a", "rail0b", "rail1a", "rail1b")
RATE = "160mbit"
SHAPED = "each rail 20 MB/s"


def with_second_rail(link: Link, sender_device: str, receiver_device: str) -> Link:
    return dataclasses.replace(
        link,
        sender=dataclasses.replace(link.sender, device=f"{link.sender.device},{sender_device}"),
        receiver=dataclasses.replace(link.receiver, device=f"{link.receiver.device},{receiver_device}"),
    )


def _qdisc(verb: str, netdev: str, *arguments: str) -> None:
    done = subprocess.run(
        ["tc", "qdisc", verb, "dev", netdev, "root", *arguments], capture_output=True, text=True
    )
    if done.returncode:
        raise ComparisonError(f"shape {netdev}: {done.stderr.strip()}; the guest needs GUEST_RAILS=2")


@contextlib.contextmanager
def shaped_guest_rails() -> Iterator[None]:
    """Adding a qdisc under traffic breaks a queue pair, so enter it before connecting."""
    with contextlib.ExitStack() as cleanup:
        for netdev in GUEST_NETDEVS:
            _qdisc("add", netdev, "netem", "rate", RATE)
            cleanup.callback(_qdisc, "del", netdev)
        yield
