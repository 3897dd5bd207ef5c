"""Runs dtf doctor, and reads its report."""

import json

from waiting import PATIENCE_SECONDS


def diagnose(dtf, *flags, peer=None, config=None, status=None, **options):
    """The exit status must agree with the report."""
    if config is not None:
        flags += ("--config", dtf.config(peer or "127.0.0.1:1", config))
    if peer:
        flags += ("--peer", "ps:0" if config is not None else peer)
    process = dtf.start("doctor", "--json", *flags, **options)
    output, complaints = process.communicate(timeout=2 * PATIENCE_SECONDS)
    assert output, complaints
    report = json.loads(output)
    assert report["works"] == (not errors(report))
    assert process.returncode == (status or int(not report["works"])), complaints
    assert all(finding["problem"] and finding["remedy"] for finding in report["findings"])
    return report


def _findings(report, severity):
    return {finding["id"]: finding for finding in report["findings"] if finding["severity"] == severity}


def errors(report):
    return _findings(report, "error")


def warnings(report):
    return _findings(report, "warning")
