"""Any file or folder arrives as it is, and only what the destination lacks is moved."""

import json
import os

import pytest
from checkpoints import (
    MIB,
    contents,
    identities,
    overwrite,
    same_bytes,
    same_contents,
    write_folder,
    write_model,
    write_sharded,
)
from harness import SHM

FORMATS = {
    "saved/saved_model.pb": b"graph",
    "saved/assets": None,
    "saved/variables/variables.index": b"index",
    "saved/variables/variables.data-00000-of-00001": os.urandom(2 * MIB + 1),
    "distributed/.metadata": b"plan",
    "distributed/__0_0.distcp": b"rank 0",
    "model.keras": b"PK\3\4",
    "model.gguf": b"GGUF",
    "model.onnx": b"\x08\x07",
    ".gitattributes": b"*.bin filter=lfs",
    "._model.safetensors": b"attributes from macOS",
    "_SUCCESS": b"",
    "empty/all/the/way": None,
}


def test_every_format_and_size_goes_through_the_plugin(dtf, source, out):
    write_sharded(write_folder(source, FORMATS))
    with (source / "optimizer.pt").open("wb") as file:
        file.seek(64 * MIB)
        file.write(b"moments")
    pull = dtf.pull(dtf.serve(source, config=SHM).address, out, "--json", config=SHM)
    result = pull.result()
    assert same_contents(out, source)
    sizes = [path.stat().st_size for path in source.rglob("*") if path.is_file()]
    assert (result["files"], result["file_bytes"], result["tensors"]) == (len(sizes), sum(sizes), 2)
    assert (result["transferred_bytes"], result["grpc_payload_bytes"]) == (sum(sizes), 0)
    assert (result["left_out"], pull.complaints) == ([], "")


@pytest.mark.parametrize("data", [b"", b"GGUF", b"12345678{ only looks like a header"])
def test_a_single_file_of_any_kind(pull, source, out, data):
    write_folder(source, {"weights": data})
    assert "pulled 1 file " in pull(of=source / "weights").succeeds()
    assert contents(out.parent) == {out.name: data}


def test_an_empty_folder(pull, out):
    pull().succeeds()
    assert contents(out.parent) == {out.name: None}


def test_odd_names(pull, source, out):
    names = [b"\xff\xfe", b"line\nbreak", b"\x1b[2J", b"-rf", b"*", b"back\\slash", b" ", b"...", b"n" * 255]
    # The last three sort differently as paths and as strings.
    names += ["重み".encode(), b"not \xc3 text/inside", b"a/b", b"a.b", b"a-b/c"]
    write_folder(source, {os.fsdecode(name): name for name in names})
    pull().succeeds()
    assert contents(out) == contents(source)
    assert pull("--json").result()["transferred_bytes"] == 0


def test_variants_of_an_index_may_name_the_same_tensors(pull, source, out):
    write_model(write_sharded(source) / "model.fp16.safetensors", {"layer.1": ("F16", [4])})
    index = {"weight_map": {"layer.1": "model.fp16.safetensors"}}
    (source / "model.safetensors.index.fp16.json").write_text(json.dumps(index))
    assert pull("--json").result()["tensors"] == 3
    assert contents(out) == contents(source)


def test_only_what_the_destination_lacks_is_moved(pull, source, out):
    write_folder(source, FORMATS)
    pull().succeeds()
    before = identities(out.parent), out.stat().st_ino
    assert pull("--json").result()["transferred_bytes"] == 0
    assert (identities(out.parent), out.stat().st_ino) == before
    write_folder(source, {"model.gguf": b"other", "saved/fingerprint.pb": b"new"})
    assert pull("--json").result()["transferred_bytes"] == len(b"other" + b"new")
    assert same_contents(out, source)


def test_a_copy_that_was_made_another_way_is_not_moved_again(pull, model, out):
    out.write_bytes(model.read_bytes())
    assert pull("--json", of=model).result()["transferred_bytes"] == 0
    assert same_bytes(out, model) and out.stat().st_mtime_ns == model.stat().st_mtime_ns


@pytest.mark.parametrize("end", ["source", "destination"])
@pytest.mark.parametrize("offset", [0, 9 * MIB - 1])
def test_the_same_size_and_time_prove_nothing(pull, source, out, end, offset):
    write_folder(source, {"weights": bytes(9 * MIB), "other": b"stays"})
    pull().succeeds()
    overwrite((source if end == "source" else out) / "weights", offset, b"\1")
    assert (out / "weights").stat().st_mtime_ns == (source / "weights").stat().st_mtime_ns
    assert 0 < pull("--json").result()["transferred_bytes"] <= 9 * MIB
    assert same_contents(out, source)
