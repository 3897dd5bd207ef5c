"""The token that a user has with no settings: how it is made, and what it keeps out."""

import contextlib
import json
import select
import socket
import stat

import pytest
from checkpoints import same_bytes
from harness import free_address
from waiting import PATIENCE_SECONDS

PLAIN = ["--transport", "grpc"]


@pytest.fixture
def user(tmp_path):
    """Gives the options with which a process belongs to the user of that name."""

    def options(name):
        (tmp_path / name).mkdir(exist_ok=True)
        return {"env": {"HOME": str(tmp_path / name), "XDG_CONFIG_HOME": "", "DTF_TOKEN": ""}}

    return options


def serve(dtf, model, **options):
    return dtf.start("serve", "--listen", "127.0.0.1:0", "--publish", model, *PLAIN, **options)


def pull(dtf, address, out, **options):
    return dtf.start("pull", "--from", address, "--out", out, *PLAIN, **options)


def test_a_stranger_is_told_what_to_copy_and_gets_in_with_it(dtf, user, tmp_path, model, out):
    address = serve(dtf, model, **user("owner")).ready().address
    pull(dtf, address, out, **user("stranger")).fails("~/.config/dtf/token", "DTF_TOKEN")
    assert not out.exists()
    doctor = dtf.start("doctor", "--peer", address, "--json", **user("stranger"))
    findings = json.loads(doctor.communicate(timeout=PATIENCE_SECONDS)[0])["findings"]
    (refusal,) = (finding for finding in findings if finding["id"] == "credentials_refused")
    copy = tmp_path / "stranger/.config/dtf/token"
    assert str(copy) in refusal["remedy"] and "DTF_TOKEN" in refusal["remedy"]

    copy.write_text((tmp_path / "owner/.config/dtf/token").read_text())
    copy.chmod(0o644)
    pull(dtf, address, out, **user("stranger")).succeeds()
    assert same_bytes(out, model) and stat.S_IMODE(copy.stat().st_mode) == 0o600


def test_tasks_that_start_at_once_agree_on_one_private_token(dtf, user, tmp_path):
    address = free_address()
    crowd = [dtf.start("status", "--of", address, **user("owner"), umask=0) for _ in range(64)]
    for each in crowd:
        each.fails("can't connect")
    folder = tmp_path / "owner/.config/dtf"
    assert [path.name for path in folder.iterdir()] == ["token"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "token")] == [0o700, 0o600]
    assert len(bytes.fromhex((folder / "token").read_text())) == 32


def test_the_config_home_comes_before_the_home(dtf, user, tmp_path, model):
    options = user("owner")
    options["env"]["XDG_CONFIG_HOME"] = str(tmp_path / "settings")
    serve(dtf, model, **options).ready()
    assert (tmp_path / "settings/dtf/token").exists() and not (tmp_path / "owner/.config").exists()


def test_without_a_writable_home_nothing_is_served(dtf, user, tmp_path, model):
    options = user("owner")
    (tmp_path / "owner/.config").touch()
    serve(dtf, model, **options).fails(".config/dtf/token", "DTF_TOKEN", "token_file")
    options["env"]["DTF_TOKEN"] = "given"
    serve(dtf, model, **options).ready()


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), PATIENCE_SECONDS)


def relay(caller, server):
    """Passes bytes on until an end closes. Gives what the caller sent, and what the server did."""
    sent = {caller: b"", server: b""}
    while ready := select.select([caller, server], [], [], PATIENCE_SECONDS)[0]:
        try:
            if not (data := ready[0].recv(1 << 16)):
                break
            sent[ready[0]] += data
            (server if ready[0] is caller else caller).sendall(data)
        except ConnectionError:
            break
    return sent[caller], sent[server]


def test_a_recording_holds_no_token_and_admits_no_one(dtf, user, tmp_path, model, out):
    address = serve(dtf, model, **user("owner")).ready().address
    with socket.create_server(("127.0.0.1", 0)) as tap:
        tap.settimeout(PATIENCE_SECONDS)
        puller = pull(dtf, f"127.0.0.1:{tap.getsockname()[1]}", out, **user("owner"))
        with tap.accept()[0] as caller, connect(address) as server:
            asked, answered = relay(caller, server)
    puller.succeeds()
    token = (tmp_path / "owner/.config/dtf/token").read_text().strip()
    assert len(answered) > model.stat().st_size
    assert token.encode() not in asked + answered and bytes.fromhex(token) not in asked + answered

    def calls():
        return json.loads(dtf.start("status", "--of", address, "--json", **user("owner")).succeeds())[
            "grpc_calls"
        ]

    before = calls()
    with connect(address) as replay, contextlib.suppress(ConnectionError):
        replay.sendall(asked)
        while replay.recv(1 << 16):
            pass
    assert calls() == before > 0
