"""Runs the two ends of dtf check."""

import select

from waiting import PATIENCE_SECONDS


def await_line(process, start):
    """Reads standard error a byte at a time, so that nothing is buffered out of select's sight."""
    seen = line = ""
    while not (line.startswith(start) and line.endswith("\n")):
        line = "" if line.endswith("\n") else line
        assert select.select([process.stderr], [], [], 2 * PATIENCE_SECONDS)[0], seen
        byte = process.stderr.buffer.raw.read(1).decode("latin-1")
        assert byte, seen
        seen, line = seen + byte, line + byte
    return line


def listen(dtf, *flags, **options):
    listener = dtf.start("check", "--listen", f"{dtf.host}:0", *flags, **options)
    return listener, await_line(listener, "ready on ").split()[2]


def report_of(process, status):
    output, complaints = process.communicate(timeout=4 * PATIENCE_SECONDS)
    assert process.returncode == status, output + complaints
    return output


def section(report, title):
    return report.partition(f"\n== {title}")[2].partition("\n== ")[0]
