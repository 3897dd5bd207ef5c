"""Files that only the destination has: --delete, --keep, and neither."""

import pytest
from checkpoints import contents, files_in, identities, write_folder, write_model, write_sharded
from harness import DELETING, EXTRA, UNPRIVILEGED, after_mounting
from steps import Steps

both_ways = pytest.mark.parametrize("in_place", [False, True])


def test_they_are_named_and_nothing_changes_until_a_flag_decides(pull, source, out):
    write_sharded(source)
    write_folder(out, {"config.json": b"old", "notes/mine.txt": b"mine", "hollow": None, "\x1b[2J": b""})
    write_model(out / "model.safetensors", {"layer.1": ("U8", [4])})
    extras = [r"\x1b[2J", "hollow", "model.safetensors", "notes", "notes/mine.txt"]
    before = identities(out.parent)
    puller = pull()
    puller.fails("nothing was changed", "--delete or --keep")
    assert puller.listed(EXTRA) == extras
    assert identities(out.parent) == before

    mine = {name: data for name, data in contents(out).items() if name != "config.json"}
    pull("--keep").succeeds()
    assert contents(out) == contents(source) | mine

    puller = pull("--delete", "--json")
    assert puller.result()["transferred_bytes"] == 0
    assert puller.listed(DELETING) == extras
    assert contents(out) == contents(source)


@pytest.mark.parametrize("files", [{}, {"hollow": None, ".git/HEAD": b"x"}], ids=["nothing", "no files"])
def test_an_empty_source_deletes_nothing(pull, source, out, files):
    write_folder(source, files)
    before = identities(write_folder(out, {"weights": b"precious"}).parent)
    pull("--delete").fails("no files", "--delete")
    assert identities(out.parent) == before


@both_ways
def test_a_file_and_a_folder_change_places_only_with_delete(pull, source, out, in_place):
    write_folder(source, {"a": b"file", "b/inside": b"new"})
    before = identities(write_folder(out, {"a/deep/inside": b"old", "b": b"file"}).parent)
    folder = out if in_place else None
    pull(cwd=folder).fails("--delete")
    pull("--keep", cwd=folder).fails("has to stay")
    assert identities(out.parent) == before
    pull("--delete", cwd=folder).succeeds()
    assert contents(out) == contents(source)


def test_a_file_does_not_replace_a_folder_that_holds_what_is_left_out(pull, source, out):
    write_folder(source, {"a": b"file"})
    before = identities(write_folder(out, {"a/.git/HEAD": b"mine"}).parent)
    pull("--delete").fails("a has to stay")
    assert identities(out.parent) == before


@pytest.mark.parametrize(
    ("moment", "in_place"), [("mkdir", False), ("mkdir", True), ("link", False), ("exchange", False)], ids=str
)
def test_delete_spares_what_appears_during_the_pull(pull, source, out, moment, in_place):
    write_folder(source, {"weights": b"new"})
    write_folder(
        out, {"weights": b"old", "listed": b"x", "old/listed": b"x", "reused": b"x", ".git/HEAD": b"1"}
    )
    steps = Steps(pull, "--delete", cwd=out if in_place else None).until(moment)
    late = dict.fromkeys(["late", "new/late", "old/late"], b"late")
    write_folder(out, late)
    for name in ("reused", ".git/HEAD"):
        (write_folder(out, {"next": b"late"}) / "next").rename(out / name)
    spared = {"reused": b"late", ".git/HEAD": b"late"} | late
    if in_place or moment == "link":
        steps.finish().fails("late has appeared", "nothing was changed")
        assert files_in(out) == {"weights": b"old", "listed": b"x", "old/listed": b"x"} | spared
    else:
        steps.finish().succeeds()
        assert files_in(out) == {"weights": b"new"} | spared
    assert [path.name for path in out.parent.iterdir()] == [out.name]


@pytest.mark.parametrize(("exists", "moment"), [(True, "mkdir"), (False, "mkdir"), (False, "rename")])
def test_without_a_flag_what_appears_fails_the_pull(pull, source, out, exists, moment):
    write_folder(source, {"weights": b"new"})
    if exists:
        write_folder(out, {"weights": b"old"})
    steps = Steps(pull).until(moment)
    before = identities(write_folder(out, {"late": b"mine"}))
    steps.finish().fails("has late", "nothing was changed")
    assert identities(out) == before
    assert [path.name for path in out.parent.iterdir()] == [out.name]


def test_a_file_that_is_replaced_under_the_pull_is_not_taken_for_right(pull, source, out):
    write_folder(source, {"same": b"same"})
    pull().succeeds()
    write_folder(source, {"new": b"new"})
    steps = Steps(pull).until("mkdir")
    (write_folder(out, {"next": b"else"}) / "next").rename(out / "same")
    steps.finish().succeeds()
    assert contents(out) == contents(source)


@pytest.mark.parametrize("exists", [False, True])
def test_a_pull_that_another_version_overtakes_does_not_keep_its_files(pull, source, tmp_path, out, exists):
    write_folder(source, {"model.bin": b"one"})
    newer = write_folder(tmp_path / "newer", {"model-1.bin": b"two", "model-2.bin": b"two"})
    if exists:
        out.mkdir()
    slow = Steps(pull, "--delete").until("mkdir")
    pull("--delete", of=newer).succeeds()
    slow.finish().succeeds()
    assert contents(out) == contents(newer)


def test_what_others_do_around_the_exchange_is_not_undone(pull, source, out):
    write_folder(source, {"weights": b"new"})
    write_folder(out, {"weights": b"old", ".git/index": b"1", ".git/index.lock": b"2", ".git/other": b"1"})
    steps = Steps(pull).until("exchange")
    (out / ".git/index.lock").rename(out / ".git/index")
    (write_folder(out, {".git/next": b"2"}) / ".git/next").rename(out / ".git/other")
    steps.until("rename", ".git/index")
    (write_folder(out, {".git/next": b"3"}) / ".git/next").rename(out / ".git/other")
    steps.finish().succeeds()
    assert files_in(out) == {"weights": b"new", ".git/index": b"2", ".git/other": b"3"}


def test_keep_does_not_look_into_a_folder_that_the_source_lacks(pull, source, out):
    write_folder(source, {"weights": b"new"})
    (write_folder(out, {"lost+found": None}) / "lost+found").chmod(0)
    pull(prefix=UNPRIVILEGED).fails("lost+found", "--exclude")
    pull("--keep", prefix=UNPRIVILEGED).succeeds()
    assert (out / "weights").read_bytes() == b"new" and (out / "lost+found").is_dir()


def test_a_file_for_a_file_system_that_is_mounted_inside_is_refused(pull, source, out):
    write_folder(source, {"disk/weights": b"new"})
    write_folder(out, {"disk": None})
    mounted = after_mounting(f"mount -t tmpfs other {out}/disk")
    pull(prefix=mounted).fails("disk/weights", "another file system")
