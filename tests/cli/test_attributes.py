"""Modes, times, owners and access lists."""

import errno
import os
import stat
import struct

import pytest
from checkpoints import contents, identities, write_folder
from harness import UNPRIVILEGED
from steps import Steps

OWNER, GROUP = 12345, 23456
ACCESS_LIST, DEFAULT_LIST = "system.posix_acl_access", "system.posix_acl_default"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
both_ways = pytest.mark.parametrize("in_place", [False, True])


def set_modes(folder, modes):
    for name, mode in modes.items():
        (folder / name).chmod(mode)


def modes_of(folder, names):
    return {name: stat.S_IMODE((folder / name).stat().st_mode) for name in names}


def times_of(folder):
    return {path.relative_to(folder): path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def let_owner_read(path, kind):
    """Gives the path a list by which OWNER may read it, and its group may not. Gives that list."""
    nobody = 0xFFFFFFFF
    mine = 7 if path.is_dir() else 6
    # The entries for the file's owner, a named user, the file's group, the mask, and all others.
    entries = [
        (0x01, mine, nobody),
        (0x02, 4, OWNER),
        (0x04, 0, nobody),
        (0x10, 4, nobody),
        (0x20, 0, nobody),
    ]
    try:
        os.setxattr(
            path, kind, struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in entries)
        )
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        pytest.skip("this file system has no access lists")
    return os.getxattr(path, kind)


@pytest.mark.parametrize("umask", [0, 0o027])
def test_modes_are_kept_without_set_id_bits_and_within_the_umask(pull, source, out, umask):
    modes = {".": 0o700, "sub": 0o2775, "key": 0o600, "run": 0o755, "open": 0o666, "sub/set-id": 0o6755}
    set_modes(write_folder(source, dict.fromkeys(["key", "run", "open", "sub/set-id"], b"x")), modes)
    pull(umask=umask).succeeds()
    assert modes_of(out, modes) == {name: mode & 0o777 & ~umask for name, mode in modes.items()}


def test_a_copy_is_private_until_it_has_its_modes(pull, source, out):
    write_folder(source, {"sub/key": b"x"}).chmod(0o700)
    steps = Steps(pull, umask=0)
    for _ in steps:
        assert all(path.stat().st_mode & 0o077 == 0 for path in out.parent.iterdir())
    steps.finish().succeeds()


@both_ways
def test_times_are_kept_to_the_nanosecond(pull, source, out, in_place):
    write_folder(source, {"sub/changed": b"new", "sub/same": b"same", "empty": b"", "hollow": None})
    write_folder(out, {"sub/changed": b"old", "sub/same": b"same", "extra/file": b"x"})
    for number, path in enumerate([source, *source.rglob("*")]):
        os.utime(path, ns=(0, (number - 2) * 1_000_000_000_123_456_789 // 10))
    pull("--delete", cwd=out if in_place else None).succeeds()
    assert times_of(out) == times_of(source)


def test_a_new_mode_or_time_arrives_without_the_bytes(pull, source, out):
    write_folder(source, {"sub/weights": b"w"})
    pull().succeeds()
    modes = {"sub": 0o700, "sub/weights": 0o400}
    set_modes(source, modes)
    os.utime(source / "sub" / "weights", (1, 1))
    assert pull("--json").result()["transferred_bytes"] == 0
    assert (modes_of(out, modes), times_of(out)) == (modes, times_of(source))


@both_ways
def test_what_is_replaced_gets_no_wider(pull, source, out, in_place):
    set_modes(
        write_folder(source, {"a": b"new", "b": b"new", "c": b"same"}), {".": 0o755, "a": 0o644, "b": 0o600}
    )
    set_modes(
        write_folder(out, {"a": b"old", "b": b"old", "c": b"same"}), {".": 0o700, "a": 0o4600, "c": 0o400}
    )
    pull(cwd=out if in_place else None, umask=0).succeeds()
    assert modes_of(out, ".abc") == {".": 0o700, "a": 0o600, "b": 0o600, "c": 0o400}


def test_a_single_file_that_is_replaced_gets_no_wider(pull, model, out):
    out.touch(0o600)
    pull(of=model, umask=0).succeeds()
    assert modes_of(out, ".") == {".": 0o600}


@both_ways
def test_a_copy_of_a_read_only_folder_can_be_updated(pull, source, tmp_path, out, in_place):
    modes = {"sub/changed": 0o444, "sub/same": 0o444, "sub": 0o555, ".": 0o555}
    write_folder(source, {"sub/changed": b"old", "sub/same": b"same", "gone/file": b"x"})
    newer = write_folder(tmp_path / "newer", {"sub/changed": b"new", "sub/same": b"same"})
    set_modes(source, modes | {"gone": 0o555})
    set_modes(newer, modes)
    pull(prefix=UNPRIVILEGED, umask=0o022).succeeds()
    pull("--delete", of=newer, prefix=UNPRIVILEGED, umask=0o022, cwd=out if in_place else None).succeeds()
    assert (contents(out), modes_of(out, modes)) == (contents(newer), modes)
    assert os.listdir(out.parent) == [out.name]


@both_ways
def test_a_read_only_folder_stays_so_after_a_failure(pull, source, out, in_place):
    write_folder(source, {"sub/weights": b"new"})
    set_modes(write_folder(out, {"sub/weights": b"old"}), {"sub": 0o555, ".": 0o555})
    before = identities(out.parent)
    steps = Steps(pull, prefix=UNPRIVILEGED, lacking=["exchange"], cwd=out if in_place else None)
    steps.until("rename", "sub/weights").fail()
    steps.finish().fails("sub/weights")
    assert identities(out.parent) == before


def test_a_file_that_cannot_be_read_stops_serve(dtf, source):
    set_modes(write_folder(source, {"sub/weights": b"w"}), {"sub/weights": 0})
    dtf.start_server(source, prefix=UNPRIVILEGED).fails("sub/weights", "Permission denied")


@needs_root
@both_ways
def test_what_is_replaced_keeps_its_owner_and_group(pull, source, out, in_place):
    write_folder(source, {"sub/weights": b"new"})
    write_folder(out, {"sub/weights": b"old", ".git/HEAD": b"mine"})
    paths = [out, *out.rglob("*")]
    for path in paths:
        os.chown(path, OWNER, GROUP)
    pull(cwd=out if in_place else None).succeeds()
    assert (out / "sub" / "weights").read_bytes() == b"new"
    assert {(path.stat().st_uid, path.stat().st_gid) for path in paths} == {(OWNER, GROUP)}


@needs_root
def test_a_group_that_cannot_be_kept_does_not_pass_its_rights_to_another(pull, model, out):
    out.touch()
    out.chmod(0o640)
    os.chown(out, OWNER, GROUP)
    pull(of=model, prefix=UNPRIVILEGED).succeeds()
    assert out.stat().st_gid != GROUP and modes_of(out, ".") == {".": 0o600}


@needs_root
def test_a_shared_folder_stays_its_owners_and_gives_its_group_to_new_files(pull, source, out):
    write_folder(source, {"sub/weights": b"new"})
    out.mkdir()
    os.chown(out, OWNER, GROUP)
    out.chmod(0o2775)
    pull(prefix=[*UNPRIVILEGED, f"--groups={GROUP}"]).succeeds()
    assert (out.stat().st_uid, modes_of(out, ".")) == (OWNER, {".": 0o2775})
    assert {path.stat().st_gid for path in out.rglob("*")} == {GROUP}


def test_access_lists_stay_and_none_is_gained(pull, source, out):
    write_folder(source, {"listed": b"new", "plain": b"new"})
    write_folder(out, {"listed": b"old", "plain": b"old"})
    lists = {each: let_owner_read(*each) for each in [(out / "listed", ACCESS_LIST), (out, DEFAULT_LIST)]}
    set_modes(source, {"listed": 0o644})
    pull(umask=0o022).succeeds()
    assert contents(out) == contents(source)
    assert {each: os.getxattr(*each) for each in lists} == lists
    assert ACCESS_LIST not in os.listxattr(out / "plain")
