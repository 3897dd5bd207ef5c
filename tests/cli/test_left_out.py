"""What is never copied: the usual homes of secrets, the node's own, and what --exclude names."""

import os
import subprocess

import pytest
from checkpoints import contents, files_in, identities, write_folder
from harness import DELETING, LEFT_OUT, ROOT

WANTED = {"weights": b"w", ".gitignore": b"i", ".cached": b"c", "my.env": b"e", "sub/.aws2": b"a"}
PRIVATE = dict.fromkeys(
    [".git/HEAD", ".cache/x", ".env", ".env.local", ".ssh/id", ".netrc", ".aws/credentials", "sub/.git"],
    b"private",
)
PRIVATE_NAMES = sorted([".git", ".cache", ".env", ".env.local", ".ssh", ".netrc", ".aws", "sub/.git"])
TOKEN = b"0123456789abcdef" * 4


def test_both_ends_list_what_is_left_out(dtf, source, out):
    server = dtf.serve(write_folder(source, WANTED | PRIVATE))
    pull = dtf.pull(server.address, out, "--json")
    assert sorted(pull.result()["left_out"]) == pull.listed(LEFT_OUT) == PRIVATE_NAMES
    assert contents(out) == WANTED | {"sub": None}
    server.terminate()
    server.succeeds()
    assert server.listed(LEFT_OUT) == PRIVATE_NAMES


@pytest.mark.parametrize("flags", [[], ["--delete"]])
@pytest.mark.parametrize("in_source", [{}, dict.fromkeys(PRIVATE, b"theirs")], ids=["only there", "in both"])
def test_the_destinations_own_always_stay(pull, source, out, flags, in_source):
    write_folder(source, WANTED | in_source)
    write_folder(out, PRIVATE | {"weights": b"old"})
    (out / ".git" / "link").symlink_to("HEAD")
    (out / ".ssh").chmod(0o700)
    before = identities(out)
    del before["weights"]
    pull(*flags).succeeds()
    assert files_in(out) == WANTED | PRIVATE | {".git/link": b"private"}
    assert before.items() <= identities(out).items()


def test_one_keeps_the_folder_that_it_is_in(pull, source, out):
    write_folder(source, {"weights": b"w"})
    write_folder(out, {"old/.git/HEAD": b"mine", "old/weights": b"old"})
    puller = pull("--delete")
    puller.succeeds()
    assert puller.listed(DELETING) == ["old/weights"]
    assert files_in(out) == {"weights": b"w", "old/.git/HEAD": b"mine"}


@pytest.mark.parametrize("end", ["serve", "pull"])
def test_exclude_takes_names_and_paths_and_guards_them_in_the_destination(dtf, source, out, end):
    wanted = {"weights": b"w", "sub/top": b"t", "sub/deep/notes.txt": b"n"}
    excluded = dict.fromkeys(["a.pt", "sub/b.pt", "logs/today", "top", "sub/notes.txt"], b"theirs")
    mine = dict.fromkeys(["a.pt", "mine.pt", "logs/mine"], b"mine")
    flags = {"serve": [], "pull": []} | {
        end: [f"--exclude={each}" for each in ("*.pt", "./logs/", "/top", "sub/*.txt")]
    }
    server = dtf.serve(write_folder(source, wanted | excluded), flags=flags["serve"])
    result = dtf.pull(server.address, write_folder(out, mine), "--delete", "--json", *flags["pull"]).result()
    assert sorted(result["left_out"]) == ["a.pt", "logs", "sub/b.pt", "sub/notes.txt", "top"]
    assert files_in(out) == wanted | mine


def test_the_servers_token_and_key_stay_under_any_name(dtf, source, tmp_path, out):
    keys = write_folder(tmp_path / "keys", {})
    subprocess.run([ROOT / "tests/security/make-credentials", keys], check=True)
    write_folder(source, {"weights": b"w"})
    for name in ("token", "node.key", "node.pem"):
        os.link(keys / name, source / name)
    os.link(keys / "token", source / "second name")
    (source / "link").symlink_to("node.key")

    def flags(folder):
        files = {"token-file": "token", "tls-cert": "node.pem", "tls-key": "node.key"}
        return [f"--tls-ca={keys}/ca.pem", *(f"--{flag}={folder}/{name}" for flag, name in files.items())]

    server = dtf.serve(source, flags=flags(source))
    result = dtf.pull(server.address, out, "--json", *flags(keys)).result()
    assert sorted(result["left_out"]) == ["link", "node.key", "second name", "token"]
    assert sorted(contents(out)) == ["node.pem", "weights"]
    dtf.start_server(source / "token", flags=flags(source)).fails("own token or key")


def test_the_default_token_stays_when_a_home_is_served(dtf, source, out):
    write_folder(source, {"weights": b"w", ".config/dtf/token": TOKEN})
    server = dtf.serve(source, env={"HOME": str(source), "XDG_CONFIG_HOME": str(source / ".config")})
    dtf.pull(server.address, out).succeeds()
    assert files_in(out) == {"weights": b"w"}


@pytest.mark.parametrize("theirs", [{}, {"keys/token": b"another"}], ids=["deleted", "replaced"])
def test_the_pullers_token_is_neither(dtf, source, tmp_path, out, theirs):
    for token in (tmp_path / "token", out / "keys" / "token"):
        write_folder(token.parent, {token.name: TOKEN})
        token.chmod(0o600)
    server = dtf.serve(
        write_folder(source, {"weights": b"w"} | theirs), flags=["--token-file", tmp_path / "token"]
    )
    dtf.pull(server.address, out, "--delete", "--token-file", token).succeeds()
    assert files_in(out) == {"weights": b"w", "keys/token": TOKEN}
