"""Starts an example's tasks on this host. On a real cluster, whatever sets TF_CONFIG does this part."""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable

POLL_SECONDS = 0.1


def _reserve_address(cleanup: contextlib.ExitStack) -> str:
    """While the socket is bound and doesn't listen, only a server that names the port can take it."""
    holder = cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


def _run_cluster(jobs: dict[str, int]) -> int:
    """Returns when the tasks of the first job have ended, or any task has failed."""
    with contextlib.ExitStack() as cleanup:
        cluster = {job: [_reserve_address(cleanup) for _ in range(count)] for job, count in jobs.items()}
        tasks = []
        for job, count in jobs.items():
            for index in range(count):
                config = json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})
                task = subprocess.Popen([sys.executable, *sys.argv], env={**os.environ, "TF_CONFIG": config})
                tasks.append(cleanup.enter_context(task))
                cleanup.callback(task.kill)
        leaders = tasks[: next(iter(jobs.values()))]
        while any(task.poll() is None for task in leaders) and not any(task.poll() for task in tasks):
            time.sleep(POLL_SECONDS)
        return 1 if any(task.poll() for task in tasks) else 0


def run(task: Callable[[str], None], **jobs: int) -> None:
    """Calls task(protocol) if TF_CONFIG is set, and otherwise runs this program once for each task."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("protocol", choices=["grpc", "grpc+auto", "grpc+shm", "grpc+rdma"])
    protocol = parser.parse_args().protocol
    if "TF_CONFIG" in os.environ:
        task(protocol)
    else:
        sys.exit(_run_cluster(jobs))
