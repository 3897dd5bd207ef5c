"""Adds up the statistics of the servers in one process."""

from typing import Any

COUNTERS = ("grpc_calls", "registrations", "registered_bytes", "doorbells", "completions", "pending_receives")


def merge(servers: list[dict[str, Any]]) -> dict[str, Any]:
    """Takes and gives objects as docs/watching.md describes them."""
    counters = dict.fromkeys(COUNTERS, 0)
    for server in servers:
        for name, value in server.items():
            if isinstance(value, int):
                counters[name] = counters.get(name, 0) + value
    return {
        "task": ",".join(server["task"] for server in servers),
        **counters,
        "oldest_pending": sorted(
            (receive for server in servers for receive in server.get("oldest_pending", [])),
            key=lambda receive: -receive["age_ms"],
        ),
        # Every server of a process offers the same.
        "models": servers[0].get("models", []) if servers else [],
        "peers": [peer for server in servers for peer in server["peers"]],
    }
