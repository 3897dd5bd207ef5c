"""Putting the copy in place: what a reader finds at each step, and what a failure or a kill there leaves."""

import fcntl
import itertools
import os
import shutil

import pytest
from checkpoints import contents, files_in, identities, same_bytes, write_folder
from harness import UNPRIVILEGED, after_mounting
from steps import Steps

STAYING = {"same": b"same", ".git/HEAD": b"mine"}
OLD = STAYING | {"config": b"old", "sub/weights": b"old", "gone/weights": b"old"}
SERVED = {"same": b"same", "config": b"new", "sub/weights": b"new", "added/weights": b"new"}
NEW = STAYING | SERVED
TEMPORARY = ".dtf-"


@pytest.fixture(autouse=True)
def versions(source, out):
    write_folder(source, SERVED)
    write_folder(out, OLD)


def reset(out):
    shutil.rmtree(out)
    return write_folder(out, OLD)


def visible(out):
    return {name: data for name, data in files_in(out).items() if not name.startswith(TEMPORARY)}


def assert_no_mixture(out):
    found = visible(out).items()
    assert STAYING.items() <= found and (found <= OLD.items() or found <= NEW.items()), found


def assert_updated(out):
    assert files_in(out) == NEW
    assert sorted(os.listdir(out)) == [".git", "added", "config", "same", "sub"]
    assert os.listdir(out.parent) == [out.name]


def inodes(out, names):
    return [(out / name).stat().st_ino for name in names]


def at_each(calls, start):
    """Starts one pull after another, and gives each as it waits at the next of the steps with these calls."""
    for number in itertools.count():
        steps = start()
        if not any(itertools.islice((step for step in steps if step.call in calls), number, None)):
            assert number > 0
            steps.finish().succeeds()
            return
        yield steps


def test_a_reader_finds_all_of_the_old_or_all_of_the_new(pull, out):
    before, found = inodes(out, STAYING), []
    steps = Steps(pull, "--delete")
    for _ in steps:
        found.append(files_in(out))
        assert inodes(out, STAYING) == before
    steps.finish().succeeds()
    assert [files for files, _ in itertools.groupby(found)] == [OLD, NEW]
    assert_updated(out)


def test_a_new_folder_appears_whole(pull, out):
    shutil.rmtree(out)
    steps = Steps(pull)
    assert not any(out.exists() for _ in steps)
    steps.finish().succeeds()
    assert files_in(out) == SERVED


@pytest.mark.parametrize(
    "why", ["working folder", "below it", "mount point", "mount inside", "closed parent", "exchange", "link"]
)
def test_a_folder_that_cannot_be_exchanged_is_updated_in_place_without_a_mixture(pull, out, why):
    options = {
        "working folder": lambda: {"cwd": out, "into": "."},
        "below it": lambda: {"cwd": out / "sub"},
        "mount point": lambda: {"prefix": after_mounting(f"mount --bind {out} {out}")},
        "mount inside": lambda: {"prefix": after_mounting(f"mount --bind {out}/.git {out}/.git")},
        "closed parent": lambda: out.parent.chmod(0o555) or {"prefix": UNPRIVILEGED},
    }.get(why, lambda: {"lacking": [why]})()
    before = inodes(out, [".", "sub", *STAYING])
    steps = Steps(pull, "--delete", **options)
    for _ in steps:
        assert_no_mixture(out)
    steps.finish().succeeds()
    assert inodes(out, [".", "sub", *STAYING]) == before
    assert_updated(out)


def test_a_kill_at_any_step_of_an_exchange_leaves_one_version_and_the_next_pull_tidies(pull, out):
    def start():
        reset(out)
        return Steps(pull, "--delete")

    for steps in at_each({"link", "exchange"}, start):
        steps.kill()
        assert files_in(out) == OLD and len(os.listdir(out.parent)) == 2
    assert_updated(out)
    start().until("unlink").kill()
    assert files_in(out) == NEW and len(os.listdir(out.parent)) == 2
    pull().succeeds()
    assert_updated(out)


def test_a_kill_at_any_step_in_place_loses_nothing_that_stays_and_the_next_pull_tidies(pull, out):
    for steps in at_each({"rename"}, lambda: Steps(pull, "--delete", cwd=reset(out))):
        steps.kill()
        assert_no_mixture(out)
        pull("--delete", cwd=out).succeeds()
        assert_updated(out)


def test_a_pull_tidies_only_what_a_dead_pull_left_for_that_destination(pull, out):
    Steps(pull, into=out.with_name("other")).until("rename").kill()
    (litter,) = set(os.listdir(out.parent)) - {out.name}
    pull("--delete").succeeds()
    assert set(os.listdir(out.parent)) == {out.name, litter}


def test_a_failure_at_any_step_in_place_is_undone_without_a_mixture(pull, out):
    before = identities(out.parent)
    for steps in at_each({"rename", "mkdir"}, lambda: Steps(pull, "--delete", cwd=out)):
        steps.fail()
        for _ in steps:
            assert_no_mixture(out)
        steps.finish().fails(out, "Input/output error")
        assert identities(out.parent) == before
    assert_updated(out)


def test_old_files_that_cannot_be_put_back_are_not_removed(pull, out):
    steps = Steps(pull, "--delete", cwd=out).until("rename", "config")
    steps.fail()
    for step in steps:
        if step.call == "rename":
            steps.fail()
    message = steps.finish().fails("could not be put back")
    (saved,) = out.glob(f"{TEMPORARY}*")
    assert saved.name in message and list(files_in(saved).values()) == [b"old"] * 3


@pytest.mark.parametrize("lacking", [[], ["unnamed", "link"]], ids=["unnamed file", "named file"])
def test_a_single_file_is_replaced_in_one_step(pull, model, out, lacking):
    shutil.rmtree(out)
    out.write_bytes(b"old")
    failing = Steps(pull, of=model, lacking=lacking).until("rename")
    failing.fail()
    failing.finish().fails(out, "Input/output error")
    assert contents(out.parent) == {out.name: b"old"}
    Steps(pull, of=model, lacking=lacking).until("rename").kill()
    assert out.read_bytes() == b"old"
    Steps(pull, of=model, lacking=lacking).finish().succeeds()
    assert same_bytes(out, model) and os.listdir(out.parent) == [out.name]


@pytest.mark.parametrize("exists", [False, True])
def test_several_pulls_into_one_folder_leave_one_copy(pull, out, exists):
    if not exists:
        shutil.rmtree(out)
    pullers = [pull("--delete") for _ in range(4)]
    for puller in pullers:
        puller.succeeds()
    assert files_in(out) == (NEW if exists else SERVED) and os.listdir(out.parent) == [out.name]


@pytest.mark.parametrize(
    ("in_place", "moment"),
    [(False, ["link"]), (False, ["exchange"]), (True, ["rename", "sub/weights"])],
    ids=str,
)
def test_pulls_of_two_versions_into_one_folder_do_not_mix_them(pull, source, tmp_path, out, in_place, moment):
    changes = {"config": b"newer", "sub/weights": b"newer"}
    newer = write_folder(shutil.copytree(source, tmp_path / "newer"), changes)
    folder = out if in_place else None
    first = Steps(pull, "--delete", cwd=folder).until(*moment)
    second = Steps(pull, "--delete", of=newer, cwd=folder)
    # It goes as far as it can while the first is in the middle of its commit.
    any(step.call == "busy" for step in second)
    first.finish().succeeds()
    second.finish().succeeds()
    assert files_in(out) == NEW | changes and os.listdir(out.parent) == [out.name]


def test_a_signal_ends_the_wait_for_a_locked_folder(pull, out):
    before = identities(out.parent)
    folder = os.open(out, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        steps = Steps(pull, "--delete").until("busy")
        steps.process.terminate()
        steps.finish().fails("interrupted")
    finally:
        os.close(folder)
    assert identities(out.parent) == before


def test_a_folder_in_which_others_are_at_work_is_updated_in_place(pull, out):
    before = inodes(out, [".", ".git"])
    steps = Steps(pull, "--delete").until("link")
    (write_folder(out, {".git/next": b"mine"}) / ".git/next").rename(out / ".git/HEAD")
    steps.finish().succeeds()
    assert inodes(out, [".", ".git"]) == before
    assert_updated(out)
