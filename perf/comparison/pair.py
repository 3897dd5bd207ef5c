"""Running a server and its client, each for a bounded time."""

import socket
import subprocess
import tempfile
import time
from pathlib import Path

from .contenders import Commands
from .errors import ComparisonError, SpoiledRun

LISTEN_SECONDS = 30
SERVER_EXIT_SECONDS = 15
POLL_SECONDS = 0.03
TCP_LISTEN = "0A"


def free_tcp_port(address: str) -> int:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.bind((address, 0))
        return int(probe.getsockname()[1])


def _is_listening(tcp_port: int) -> bool:
    """Asks the kernel, since perftest would take a trial connection for its client."""
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, _, state = line.split()[:4]
            if state == TCP_LISTEN and local.endswith(f":{tcp_port:04X}"):
                return True
    return False


def _await_server(server: subprocess.Popen[bytes], tcp_port: int) -> None:
    deadline = time.monotonic() + LISTEN_SECONDS
    while not _is_listening(tcp_port):
        if server.poll() is not None:
            raise SpoiledRun(f"its server ended with status {server.returncode} before it listened")
        if time.monotonic() > deadline:
            raise SpoiledRun(f"its server did not listen within {LISTEN_SECONDS} s")
        time.sleep(POLL_SECONDS)


def _run_client(command: list[str], seconds: float) -> str:
    try:
        client = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise SpoiledRun(f"its client did not end within {seconds:.0f} s") from None
    if client.returncode:
        raise SpoiledRun(f"its client ended with status {client.returncode}: {client.stderr.strip()}")
    return client.stdout


def _await_exit(server: subprocess.Popen[bytes]) -> None:
    try:
        status = server.wait(SERVER_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        raise SpoiledRun(f"its server outlived its client by {SERVER_EXIT_SECONDS} s") from None
    if status:
        raise SpoiledRun(f"its server ended with status {status}")


def run_pair(commands: Commands, tcp_port: int, seconds: float) -> str:
    """Returns the client's standard output. Neither process outlives the call."""
    with tempfile.TemporaryFile() as log:
        try:
            server = subprocess.Popen(commands.server, stdout=subprocess.DEVNULL, stderr=log)
        except OSError as error:
            raise ComparisonError(f"start {commands.server[0]}: {error.strerror}") from None
        try:
            _await_server(server, tcp_port)
            output = _run_client(commands.client, seconds)
            _await_exit(server)
        except SpoiledRun as error:
            log.seek(0)
            said = log.read().decode(errors="replace").strip()
            raise SpoiledRun(f"{error}; the server said: {said}" if said else str(error)) from None
        finally:
            server.kill()
            server.wait()
    return output
