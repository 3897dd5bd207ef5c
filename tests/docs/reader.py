"""Does what a page tells its reader to, in a temporary folder and on loopback."""

import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from pages import ROOT
from review import BUILD, PATIENCE_SECONDS, RUNNABLE, commands_in, run, with_header
from safetensors.numpy import save_file

HERE = Path(__file__).parent
# A name counts only before a port of four digits or more, since "ps:0" is a task.
ADDRESS = re.compile(r"(?<![\w.])(\d+(?:\.\d+){3}|localhost|(?:[a-z][\w.-]*|\[[\da-f:]+\])(?=:\d{4}))(:\d+)?")
# A block that lacks its mark must not change this machine, or reach another.
NEVER_RUN = re.compile(
    r"sudo|apt|apt-get|dpkg|pip|cmake|cpack|ctest|git|docker|kubectl|srun|ssh|systemctl|sysctl|modprobe|ip|tc"
    r"|(scripts|perf|\.ci)/.*"
)
SOME_TASK = {"cluster": {"ps": ["127.0.0.1:0"]}, "task": "ps:0"}


def _end_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextlib.contextmanager
def _until_closed_by_all():
    """Gives a descriptor to inherit, and waits for all its holders to end, and so to give up their ports."""
    watched, held = os.pipe()
    try:
        yield held
    finally:
        os.close(held)
        select.select([watched], [], [], PATIENCE_SECONDS)
        os.close(watched)


def _clean_environment():
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("DTF_", "RDMA_", "GRPC_", "TF_CONFIG"))}
    return {**kept, "DTF_FALLBACK": "1"}


class Interpreter:
    """The other end of interpreter.py."""

    def __init__(self, python, build, *modules):
        self.process = subprocess.Popen(
            [python, "-B", HERE / "interpreter.py", *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**_clean_environment(), "PYTHONPATH": f"{build}/python", "DTF_TOKEN": "of-the-manual"},
            start_new_session=True,
        )

    def tell(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def ask(self, message):
        self.tell(message)
        if not select.select([self.process.stdout], [], [], 2 * PATIENCE_SECONDS)[0]:
            self.close()
            raise AssertionError("Python gave no answer")
        return json.loads(self.process.stdout.readline())

    def close(self):
        if self.process.returncode is None:
            _end_group(self.process)


class Reader(contextlib.ExitStack):
    def __init__(self, folder, interpreter=None):
        super().__init__()
        self.folder, self.interpreter = folder, interpreter
        self.ports = {}
        self.output = ""
        weights = {"classifier.1.weight": np.arange(1000 * 2048, dtype=np.float32).reshape(1000, 2048)}
        save_file(weights, folder / "model.safetensors")
        (folder / "examples").symlink_to(ROOT / "examples")
        (folder / "build").mkdir()
        for part in ("bin", "lib", "examples"):
            (folder / "build" / part).symlink_to(BUILD / part)
        own_host = f"127.2.{os.getpid() // 256 % 256}.{os.getpid() % 256}"
        self.environment = {
            **_clean_environment(),
            "XDG_CONFIG_HOME": str(folder / ".config"),  # For a token that is not the user's.
            "PATH": f"{BUILD}/bin:{os.environ['PATH']}",
            "CPATH": f"{ROOT}/include",
            "LIBRARY_PATH": f"{BUILD}/lib",
            "LD_RUN_PATH": f"{BUILD}/lib",
            # examples/run-four takes four ports in a row, so it gets an address of its own.
            "DTF_TEST_ADDRESS_A": own_host,
            "DTF_TEST_ADDRESS_B": own_host,
            "PORT": "18900",
        }

    def _on_loopback(self, match):
        if match[2] in (None, ":0"):
            return "127.0.0.1" + (match[2] or "")
        if match[0] not in self.ports:
            # While it is bound and doesn't listen, only a server that names the port can take it.
            holder = self.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            self.ports[match[0]] = holder.getsockname()[1]
        return f"127.0.0.1:{self.ports[match[0]]}"

    def follow(self, section):
        with contextlib.ExitStack() as self.section:
            self.state = Path(self.section.enter_context(tempfile.TemporaryDirectory()))
            if section.python:
                self.interpreter.tell(str(self.folder))
                self.section.callback(self.interpreter.ask, None)
            for block in section.live_blocks:
                assert block.language in RUNNABLE, f"{block.place}: nothing runs it"
                text = ADDRESS.sub(self._on_loopback, block.text)
                if "file" in block.marks:
                    (self.folder / block.marks["file"]).write_text(text)
                if "output" in block.marks:
                    self._compare(block, text)
                elif block.language != "text":
                    getattr(self, f"_run_{block.language}")(block, text)

    def _compare(self, block, text):
        printed = [" ".join(line.split()) for line in self.output.splitlines()]
        for line in filter(str.strip, text.splitlines()):
            pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
            found = any(re.fullmatch(pattern, candidate) for candidate in printed)
            assert found, f'{block.place}: "{line}" is not in:\n{self.output}'

    def _shell(self, block, script, cleanup):
        right = block.marks.get("status", "0").split()
        # A file, since a server that is left running would keep a pipe open.
        with tempfile.TemporaryFile("w+") as log:
            held = cleanup.enter_context(_until_closed_by_all())
            shell = subprocess.Popen(
                ["bash", "-c", f'source "$0"\n{script}', HERE / "prelude.sh"],
                cwd=self.folder,
                env={**self.environment, "DOCS_STATE": str(self.state), "DOCS_STATUSES": " ".join(right)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[held],
                start_new_session=True,
            )
            cleanup.callback(_end_group, shell)
            with contextlib.suppress(subprocess.TimeoutExpired):
                shell.wait(PATIENCE_SECONDS)
            log.seek(0)
            self.output = log.read()
        assert str(shell.returncode) in right, f"{block.place}: status {shell.returncode}:\n{self.output}"

    def _run_sh(self, block, text):
        for words in commands_in(text):
            assert not any(map(NEVER_RUN.fullmatch, words)), f"{block.place}: mark it skip: {' '.join(words)}"
        self._shell(block, re.sub(r"(?m)^(.*\bdtf serve .*?) &(\s*(#.*)?)$", r"\1", text), self.section)

    def _run_json(self, block, text):
        config = json.loads(text)
        task = f"{next(iter(config['cluster']))}:0" if "cluster" in config else None
        (self.state / "config").write_text(
            json.dumps({"task": task, **config} if task else SOME_TASK | config)
        )
        with contextlib.ExitStack() as cleanup:
            self._shell(block, 'dtf serve --config "$DOCS_STATE/config"', cleanup)

    def _run_c(self, block, text):
        assert "file" in block.marks or " main(" not in text, f"{block.place}: make it a file, and run it"
        compiler = ["cc", "-std=c11", "-Wall", "-Wextra", "-Werror", "-c", "-o", self.state / "block.o"]
        source = f'#line 1 "{block.place}"\n{with_header(text)}'
        run([*compiler, "-xc", "-"], input=source, env=self.environment)

    def _run_python(self, block, text):
        result = self.interpreter.ask({"place": block.place, "text": text})
        assert "output" in result, f"{block.place}: Python died with status {result['status']}"
        assert not result["failure"], result["failure"]
        self.output = result["output"]
