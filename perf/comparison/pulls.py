"""The contenders of the rows that copy a model: dtf pull, rsync, and the hash alone."""

import contextlib
import ctypes
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .errors import ComparisonError
from .hosts import Host, free_tcp_port
from .link import LOOPBACK, Link
from .mirror import MEMORY_FOLDER, run_timed, serving, transport_of, verify
from .pair import await_server
from .rounds import MIB, Reading, Work
from .targets import HASH_ALONE, PULL_FRESH, PULL_HASHED, REPULL_FRESH, REPULL_HASHED, RSYNC_UNCHANGED

BLOCK_BYTES = 2 * MIB  # A manifest's
RSYNC_USER = "compare"


class Pulls:
    """Keeps the model in memory without its hidden files, some of which dtf would leave out."""

    def __init__(self, cleanup: contextlib.ExitStack, link: Link, model: Path):
        self._link = link
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=MEMORY_FOLDER)))
        self._source, self._first, self._kept = folder / "source", folder / "first", folder / "kept"
        try:
            shutil.copytree(model, self._source, ignore=shutil.ignore_patterns(".*"))
            shutil.copytree(self._source, self._kept)
        except OSError as error:
            raise ComparisonError(
                f"copy {model} to {MEMORY_FOLDER}, which must hold three: {error}"
            ) from None
        self._files = [path for path in self._source.rglob("*") if path.is_file()]
        self.size = sum(path.stat().st_size for path in self._files)
        if self.size == 0:
            raise ComparisonError(f"{model} is empty; give --model the folder of a model")
        self._password = secrets.token_hex()
        self._module = self._start_rsync(cleanup, folder)

    def _start_rsync(self, cleanup: contextlib.ExitStack, folder: Path) -> str:
        """The password keeps the host's other users from reading the model."""
        config, passwords = folder / "rsyncd.conf", folder / "rsyncd.secrets"
        passwords.touch(0o600)
        passwords.write_text(f"{RSYNC_USER}:{self._password}\n")
        settings = ["use chroot = no", "reverse lookup = no", f"log file = {os.devnull}"]
        settings += ["uid = 0", "gid = 0"] if os.getuid() == 0 else []  # Or it would become nobody.
        settings += ["[model]", f"path = {self._source}"]
        settings += [f"auth users = {RSYNC_USER}", f"secrets file = {passwords}"]
        config.write_text("\n".join(settings) + "\n")
        host, tcp_port = Host(), free_tcp_port(LOOPBACK.address)
        flags = [f"--address={LOOPBACK.address}", f"--port={tcp_port}", f"--config={config}"]
        daemon = host.start(
            ["rsync", "--daemon", "--no-detach", *flags], subprocess.DEVNULL, sys.stderr.buffer
        )
        cleanup.callback(host.end, daemon)
        await_server(host, daemon, tcp_port)
        return f"rsync://{RSYNC_USER}@{LOOPBACK.address}:{tcp_port}/model/"

    def _make_room(self, copy: Path) -> None:
        """Runs just before the clock starts. A virtual machine may return memory that has been free for a
        moment to its host, and is then slow to use it, which would count against whoever starts later."""
        if copy == self._first:
            shutil.rmtree(copy, ignore_errors=True)

    def _rsync(self, name: str, copy: Path) -> float:
        command = [*name.split(), "--archive", "--whole-file", "--no-compress", self._module, str(copy)]
        self._make_room(copy)
        return run_timed(command, os.environ | {"RSYNC_PASSWORD": self._password}).seconds

    def _pull(self, name: str, copy: Path) -> float:
        """Every pull has a new server, so that a fresh and a hashed one differ in nothing else."""
        is_hashed = name in (PULL_HASHED, REPULL_HASHED)
        if not is_hashed:
            self._make_room(copy)  # Or the server would hash meanwhile.
        with serving(self._link, self._source) as server:
            if is_hashed:
                server.await_hashes()
                self._make_room(copy)
            return server.pull(copy).seconds

    def _hash(self) -> float:
        """Each block is hashed just after it was read, as a puller's is just after it arrived."""
        xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
        xxh3.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
        seconds = 0.0
        for path in self._files:
            with path.open("rb") as file:
                while block := file.read(BLOCK_BYTES):
                    started = time.perf_counter()
                    xxh3(block, len(block))
                    seconds += time.perf_counter() - started
        return seconds

    def run(self, name: str, work: Work) -> Reading:
        if name == HASH_ALONE:
            return Reading(work.size / MIB / self._hash(), "one core")
        copy = self._kept if name in (REPULL_FRESH, REPULL_HASHED, *RSYNC_UNCHANGED) else self._first
        is_ours = name in (PULL_FRESH, PULL_HASHED, REPULL_FRESH, REPULL_HASHED)
        seconds = self._pull(name, copy) if is_ours else self._rsync(name, copy)
        verify(self._source, copy)
        return Reading(work.size / MIB / seconds, transport_of(self._link) if is_ours else "TCP on loopback")
