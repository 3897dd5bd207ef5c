"""Links and special files, in the source and in the destination."""

import os

import pytest
from checkpoints import contents, files_in, identities, write_folder, write_sharded
from harness import DELETING


@pytest.fixture
def elsewhere(tmp_path):
    """A folder beside the source, which must be as it was when the test ends."""
    folder = write_folder(tmp_path / "source-private", {"key": b"private"})
    before = identities(folder)
    yield folder
    assert identities(folder) == before


def make_snapshot(repository, files):
    """Lays the files out as a Hugging Face cache does."""
    snapshot = repository / "snapshots" / "main"
    for number, (name, data) in enumerate(files.items()):
        blob = write_folder(repository / "blobs", {f"{number:040}": data}) / f"{number:040}"
        link = snapshot / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return snapshot


def has_links(folder):
    return any(path.is_symlink() for path in folder.rglob("*"))


def test_links_within_the_folder_are_followed(pull, source, out):
    write_folder(source, {"step2/weights": b"w"})
    (source / "best").symlink_to("step2")
    (source / "relative").symlink_to("best/weights")
    (source / "absolute").symlink_to(source / "step2" / "weights")
    pull().succeeds()
    assert files_in(out) == dict.fromkeys(["step2/weights", "best/weights", "relative", "absolute"], b"w")
    assert not has_links(out)


def test_a_caches_snapshot_becomes_plain_files(pull, source, tmp_path, out):
    files = files_in(write_sharded(source)) | {"onnx/model.onnx": b"graph"}
    snapshot = make_snapshot(tmp_path / "models--owner--name", files)
    assert pull("--json", of=snapshot).result()["tensors"] == 2
    assert files_in(out) == files and not has_links(out)
    pull(of=snapshot / "onnx", into=tmp_path / "part").succeeds()
    assert contents(tmp_path / "part") == {"model.onnx": b"graph"}


def test_only_that_repositorys_blobs_are_followed(pull, tmp_path):
    snapshot = make_snapshot(tmp_path / "models--owner--name", {"weights": b"w"})
    other = make_snapshot(tmp_path / "models--owner--gated", {"weights": b"gated"})
    (snapshot / "borrowed").symlink_to((other / "weights").resolve())
    pull(of=snapshot).fails("borrowed", "out of the folder")


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("../../source-private/key", "out of the folder"),
        ("../../source-private", "out of the folder"),
        ("../.git/config", "what is left out"),
        ("missing", "broken link"),
        ("odd", "broken link"),
        ("..", "a folder above it"),
        (None, "not a regular file"),
    ],
)
def test_any_other_stops_serve_or_fails_a_later_pull(dtf, pull, source, elsewhere, out, target, cause):
    write_folder(source, {"sub/weights": b"w", ".git/config": b"private"})
    odd = source / "sub" / "odd"
    if target:
        odd.symlink_to(target)
    else:
        os.mkfifo(odd)
    dtf.start_server(source).fails("sub/odd", cause, "--exclude")
    pull().fails("sub/odd", cause)
    assert contents(out.parent) == {}


def test_a_server_goes_on_once_such_a_link_is_gone(dtf, source, elsewhere, out):
    server = dtf.serve(write_folder(source, {"weights": b"w"}))
    (source / "weights").unlink()
    (source / "weights").symlink_to(elsewhere / "key")
    dtf.pull(server.address, out).fails("weights", "--follow-links")
    (source / "weights").unlink()
    dtf.pull(server.address, out).succeeds()
    assert contents(out) == {}


def test_the_flags_say_what_to_do(dtf, source, elsewhere, out):
    (source / "file").symlink_to(elsewhere / "key")
    (source / "folder").symlink_to(elsewhere)
    (source / "loop").symlink_to(".")
    os.mkfifo(source / "pipe")
    dtf.start_server(source, flags=["--follow-links", "--exclude=pipe"]).fails("loop", "a folder above it")
    server = dtf.serve(source, flags=["--follow-links", "--exclude=pipe", "--exclude=loop"])
    dtf.pull(server.address, out).succeeds()
    assert contents(out) == {"file": b"private", "folder": None, "folder/key": b"private"}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_the_other_names_of_a_destinations_file_do_not_change(pull, source, tmp_path, out, link, in_place):
    write_folder(source, {"changed": b"new", "same": b"old"})
    (source / "same").chmod(0o600)
    others = write_folder(tmp_path / "others", dict.fromkeys(["changed", "same", "extra"], b"old"))
    os.utime(others / "same", (1, 1))
    out.mkdir()
    for other in others.iterdir():
        link(other, out / other.name)
    before = identities(others)
    assert pull("--delete", "--json", cwd=out if in_place else None).result()["transferred_bytes"] == 3
    assert identities(others) == before
    assert contents(out) == contents(source) and not has_links(out)
    assert (out / "same").stat().st_mode == (source / "same").stat().st_mode


def test_a_blob_that_other_snapshots_share_is_not_written(pull, source, tmp_path):
    repository = tmp_path / "models--owner--name"
    snapshot = make_snapshot(repository, {"weights": b"old"})
    before = identities(repository / "blobs")
    pull(of=write_folder(source, {"weights": b"new"}) / "weights", into=snapshot / "weights").succeeds()
    assert contents(snapshot) == {"weights": b"new"}
    assert identities(repository / "blobs") == before


@pytest.mark.parametrize("name", [".", "weights"], ids=["folder", "file"])
def test_any_other_link_that_is_the_destination_stands_for_its_target(pull, source, tmp_path, out, name):
    write_folder(source, {"weights": b"new"})
    target = write_folder(tmp_path / "target", {"weights": b"old"})
    out.symlink_to(target / name)
    pull(of=source / name).succeeds()
    assert out.is_symlink() and contents(target) == {"weights": b"new"}


@pytest.mark.parametrize("in_place", [False, True])
def test_a_linked_folder_in_the_destination_is_never_entered(pull, source, elsewhere, out, in_place):
    write_folder(source, {"sub/key": b"new"})
    out.mkdir()
    (out / "sub").symlink_to(elsewhere)
    folder = out if in_place else None
    pull(cwd=folder).fails("has sub", "--delete")
    pull("--keep", cwd=folder).fails("sub has to stay")
    puller = pull("--delete", cwd=folder)
    puller.succeeds()
    assert puller.listed(DELETING) == ["sub"]
    assert contents(out) == contents(source) and not has_links(out)


def test_an_excluded_path_is_not_served_through_a_link_to_its_folder(dtf, source, out):
    write_folder(source, {"step200/optimizer.pt": b"large", "step200/weights": b"w"})
    (source / "latest").symlink_to("step200")
    server = dtf.serve(source, flags=["--exclude", "step*/optimizer.pt"])
    dtf.pull(server.address, out).succeeds()
    assert files_in(out) == {"step200/weights": b"w", "latest/weights": b"w"}
