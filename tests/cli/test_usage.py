"""The command line, and `status`."""

import json
import re
import signal

import pytest
from checkpoints import EVERY_KIND, payload_size, same_bytes
from harness import GRPC, free_address

PULL = ["pull", "--from", "127.0.0.1:1", "--out", "copy"]


def test_help_and_version(dtf):
    assert re.fullmatch(r"dtf \d+\.\d+\.\d+\n", dtf.start("--version").succeeds())
    overview = dtf.start("--help").succeeds()
    for command, option in (("serve", "--publish"), ("pull", "--via"), ("status", "--of")):
        assert command in overview
        assert option in dtf.start(command, "--help").succeeds()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a command"),
        (["push"], 'unknown command "push"'),
        (["serve"], "--listen HOST:PORT or --config"),
        (["serve", "model.safetensors"], "unexpected argument"),
        (["serve", "--from", "ps:0"], 'unknown option "--from"'),
        (["serve", "--listen", "2222"], "HOST:PORT"),
        (["serve", "--listen", "127.0.0.1:65536"], "HOST:PORT"),
        (["serve", "--listen", "127.0.0.1:0", "--config", "c.json"], "can't go with"),
        (["pull", "--out", "copy"], "--from SERVER is required"),
        (["pull", "--from", "ps:0"], "--out COPY is required"),
        (["pull", "--from", "--out", "copy"], "--from needs a value"),
        (["pull", "--from", "ps:0", "--out", "copy"], "ps:0 needs a cluster"),
        (["pull", "--from", "ps", "--out", "copy"], "JOB:INDEX or HOST:PORT"),
        ([*PULL, "--via", "send"], "recv-tensor or recv-buf"),
        ([*PULL, "--json=yes"], "takes no value"),
        *[([*PULL, f"--timeout={value}"], "--timeout") for value in ("0", "-1", "nan", "1e9", "5s", "")],
        (["serve", "--publish", "a", "--publish", "b"], "--publish is given twice"),
        ([*PULL, "--out=other"], "--out is given twice"),
        ([*PULL, "--keep", "--keep"], "--keep is given twice"),
        ([*PULL, "--keep", "--delete"], "not both"),
        (["status"], "--of SERVER is required"),
    ],
)
def test_bad_usage_is_status_2(dtf, arguments, cause):
    dtf.start(*arguments).fails(cause, status=2)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_serve_stops_cleanly_on_a_signal(dtf, model, number):
    server = dtf.serve(model)
    server.send_signal(number)
    server.succeeds()
    assert server.complaints == ""


def test_tf_config_is_read_when_no_file_is_given(dtf, model, out):
    cluster = {"ps": [free_address()], "worker": ["127.0.0.1:1"]}
    config = {"cluster": cluster, "task": {"type": "ps", "index": 0}, "environment": "cloud", **GRPC}
    env = {"TF_CONFIG": json.dumps(config)}
    dtf.start("serve", "--publish", model, env=env).ready()
    dtf.start("pull", "--task", "worker:0", "--from", "ps:0", "--out", out, env=env).succeeds()
    assert same_bytes(out, model)
    assert "worker:0" in dtf.start("status", "--of", "ps:0", env=env).succeeds()


def test_pull_may_use_the_servers_own_config(dtf, model, out):
    config = dtf.config(free_address(), {"task": {"type": "ps", "index": 0}, **GRPC})
    dtf.start("serve", "--config", config, "--publish", model).ready()
    dtf.start("pull", "--config", config, "--from", "ps:0", "--out", out).succeeds()
    assert same_bytes(out, model)


def test_status_shows_what_was_sent(dtf, model, out):
    server = dtf.serve(model)
    assert dtf.start("status", "--of", server.address, "--json").result()["peers"] == []
    dtf.pull(server.address, out).succeeds()
    (peer,) = dtf.start("status", "--of", server.address, "--json").result()["peers"]
    assert peer["transport"] == "grpc"
    assert peer["bytes_sent"] == peer["grpc_payload_bytes"] >= payload_size(EVERY_KIND)
    assert {"task", "bytes_received", "copied_bytes", "reconnects"} <= peer.keys()
    assert re.search(r"grpc +5\.0 MiB", dtf.start("status", "--of", server.address).succeeds())


def test_status_of_a_node_that_is_down(dtf):
    address = free_address()
    dtf.start("status", "--of", address, "--timeout", 1).fails(address)
