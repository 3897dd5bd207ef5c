"""Runs the manual's Python blocks. It imports its arguments once, and forks a process for each section.

Each line of standard input is JSON: a section's folder, then its blocks, then null. A block is answered on
standard output with what it printed and its traceback, and the null with the process's status.
"""

import contextlib
import importlib
import io
import json
import os
import sys
import traceback

# Unbuffered, or one process would read the lines that are meant for another.
REQUESTS = io.FileIO(0)


def answer(value):
    print(json.dumps(value), flush=True)


def run_section(folder):
    os.chdir(folder)
    names = {"__name__": "__main__"}
    while (block := json.loads(REQUESTS.readline())) is not None:
        output, failure = io.StringIO(), None
        try:
            with contextlib.redirect_stdout(output):
                exec(compile(block["text"], block["place"], "exec"), names)
        except Exception:
            failure = traceback.format_exc()
        answer({"output": output.getvalue(), "failure": failure})
    os._exit(0)


if __name__ == "__main__":
    for module in sys.argv[1:]:
        importlib.import_module(module)
    while line := REQUESTS.readline():
        child = os.fork()
        if child == 0:
            run_section(json.loads(line))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer({"status": status})
        if status != 0:
            break
