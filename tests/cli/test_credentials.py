"""Tokens and TLS on the command line, and what the commands print of them."""

import socket
import ssl
import subprocess

import pytest
from checkpoints import same_bytes
from harness import GRPC, ROOT
from waiting import PATIENCE_SECONDS

TRACING = {"GRPC_TRACE": "all", "GRPC_VERBOSITY": "DEBUG"}
# HTTP/2's preface, and an empty SETTINGS frame.
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("credentials")
    subprocess.run([ROOT / "tests/security/make-credentials", folder], check=True)
    return folder


def token(keys, name="token"):
    return ["--token-file", keys / name]


def tls(keys, name):
    return [
        "--tls-ca",
        keys / "ca.pem",
        "--tls-cert",
        keys / f"{name}.pem",
        "--tls-key",
        keys / f"{name}.key",
    ]


def test_flags_need_no_config(dtf, keys, model, out):
    address = dtf.serve_without_config(model, *token(keys), *tls(keys, "caller")).address
    flags = [*token(keys), *tls(keys, "node"), "--tls-name", "dtf-cluster"]
    dtf.start("pull", "--from", address, "--out", out, *flags).succeeds()
    assert same_bytes(out, model)
    assert "server:0: 1 peer" in dtf.start("status", "--of", address, *flags).succeeds()


def test_flags_override_a_config(dtf, keys, model, out):
    address = dtf.serve(model, config={**GRPC, "token_file": str(keys / "token")}).address
    config = {**GRPC, "token_file": str(keys / "other-token")}
    dtf.pull(address, out, config=config).fails("has another token")
    dtf.pull(address, out, *token(keys), config=config).succeeds()


def test_a_refused_pull_says_why_and_writes_nothing(dtf, keys, model, precious):
    address = dtf.serve_without_config(model, *token(keys), *tls(keys, "node")).address
    dtf.pull(address, precious, *tls(keys, "caller"), "--admit", "anyone").fails("wants a token")
    dtf.pull(address, precious, *token(keys)).fails("wants TLS")
    dtf.pull(address, precious, *token(keys), *tls(keys, "stranger")).fails("refused this node's TLS")
    dtf.start("status", "--of", address).fails(address, "wants TLS")


def test_tls_takes_an_unencrypted_transport_only_by_name(dtf, keys, model, out):
    """Where RDMA is tried, an unknown device with fallback off stops the command."""
    flags = tls(keys, "node")
    strict = {"env": {"DTF_DEVICES": "absent", "DTF_FALLBACK": "0"}}
    address = dtf.serve_without_config(model, *flags, **strict).address
    pull = ["pull", "--out", out, "--json", *flags]
    assert dtf.start(*pull, "--from", address, **strict).result()["transport"] == "grpc"
    named = dtf.start(*pull, "--from", address, "--transport", "rdma", **strict)
    assert "rdma" in named.communicate(timeout=PATIENCE_SECONDS)[1] and named.returncode != 0
    address = dtf.serve_without_config(model, *flags, "--transport", "shm").address
    assert dtf.start(*pull, "--from", address, "--transport", "shm").result()["transport"] == "shm"


def test_bad_credentials_are_status_2(dtf, keys):
    listen = ["serve", "--listen", "127.0.0.1:0"]
    dtf.start(*listen, *token(keys, "absent")).fails("absent", "No such file", status=2)
    dtf.start(*listen, *tls(keys, "node")[:4]).fails("--tls-key", status=2)
    dtf.start(*listen, "--admit", "all").fails("--admit takes only anyone", status=2)
    dtf.start(*listen, env={"DTF_ADMIT": "all"}).fails("DTF_ADMIT", "anyone", status=2)
    assert "hush" not in dtf.start(*listen, env={"DTF_TOKEN": "hush\nhush"}).fails("DTF_TOKEN", status=2)
    assert "hush" not in dtf.start(*listen, "--token=hush").fails('unknown option "--token"', status=2)


def test_tls_without_a_certificate_gets_no_byte(dtf, keys, model):
    host, port = dtf.serve_without_config(model, *tls(keys, "node")).address.split(":")
    context = ssl.create_default_context(cafile=keys / "ca.pem")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2"])

    def first_byte():
        with socket.create_connection((host, int(port)), PATIENCE_SECONDS) as plain:
            try:
                with context.wrap_socket(plain, server_hostname=host) as connection:
                    connection.sendall(PREFACE)
                    return connection.recv(1)
            except (ssl.SSLError, ConnectionError):
                return b""

    assert first_byte() == b""
    context.load_cert_chain(keys / "caller.pem", keys / "caller.key")
    assert first_byte() != b""


@pytest.mark.parametrize("with_token", [True, False])
def test_no_secret_is_printed_even_with_grpc_tracing(dtf, keys, tmp_path, out, with_token):
    flags = [*tls(keys, "node"), *(token(keys) if with_token else [])]
    with open(tmp_path / "log", "a") as log:
        traced = {"env": TRACING | {"DTF_LOG": "debug"}, "stderr": log}
        server = dtf.start("serve", "--listen", "127.0.0.1:0", *flags, **traced).ready()
        printed = dtf.start("status", "--of", server.address, "--json", *flags, **traced).succeeds()
        if with_token:
            pull = dtf.pull(server.address, out, *tls(keys, "node"), *token(keys, "other-token"), **traced)
            assert pull.wait(PATIENCE_SECONDS) == 1
        server.terminate()
        printed += server.succeeds()
    printed += (tmp_path / "log").read_text(errors="replace")
    assert "grpc_calls" in printed and ("token is wrong" in printed) == with_token
    secrets = [(keys / name).read_text() for name in ("token", "other-token")]
    for secret in secrets + (keys / "node.key").read_text().splitlines()[2:3]:
        assert secret[:16] not in printed
