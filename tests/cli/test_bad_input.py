"""Each bad input gets one message and a non-zero status, and leaves an existing output as it was."""

import json
import os
import subprocess

import pytest
from checkpoints import contents, write_model, write_sharded
from harness import BUILD, GRPC, free_address

SHARD = "model-00002-of-00002.safetensors"


@pytest.mark.parametrize(
    ("config", "causes"),
    [
        ({"transports": [{"plugin": "libdtf_missing.so"}]}, ["libdtf_missing.so"]),
        ({"transports": [{"plugin": str(BUILD / "lib" / "libdtf.so")}]}, ["libdtf.so", "not a"]),
        ({"transports": [{"plugin": __file__}]}, ["test_bad_input.py"]),
        ({"transports": [{"plugin": "libdtf_rdma.so", "devcies": []}]}, ["devcies", '"devices"']),
        ({"falback": False}, ["falback", '"fallback"']),
    ],
)
def test_a_bad_config_is_status_2(dtf, model, precious, config, causes):
    dtf.start_server(model, config=config).fails(*causes, status=2)
    dtf.pull(free_address(), precious, config=config).fails(*causes, status=2)


def test_a_plugin_of_another_abi_version(dtf, model):
    plugin = BUILD / "tests" / "bin" / "libother_abi.so"
    dtf.start_server(model, config={"transports": [{"plugin": str(plugin)}]}).fails(
        plugin, "version", status=2
    )


def test_a_config_that_is_missing_or_broken(dtf, tmp_path):
    path = tmp_path / "broken.json"
    dtf.start("serve", "--config", path).fails(path, "No such file", status=2)
    path.write_text('{\n  "cluster": {,}\n}')
    dtf.start("serve", "--config", path).fails(path, "line 2", "column 15", status=2)


def test_a_task_outside_the_cluster(dtf, precious):
    config = dtf.config(free_address(), GRPC)
    dtf.start("serve", "--config", config, "--task", "ps:1").fails("ps:1", status=2)
    dtf.start("pull", "--config", config, "--from", "pz:0", "--out", precious).fails("pz:0", status=2)
    dtf.start("status", "--config", config, "--of", "ps:1").fails("ps:1", status=2)


def test_an_address_that_is_taken(dtf, model):
    address = dtf.serve(model).address
    dtf.start_server(model, address=address).fails(address)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:100], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"x", "belong to no tensor"),
        (lambda data: data.replace(b'"F64"', b'"F32"', 1), "offsets span"),
        (lambda data: data.replace(b'"of.I8"', b'"of.U8"', 1), "duplicate"),
        (lambda data: b"version https://git-lfs.example/spec/v1\n", "git lfs pull"),
        (lambda data: b"PK\3\4" * 100, "not a safetensors file"),
    ],
)
def test_a_damaged_model(dtf, model, damage, cause):
    model.write_bytes(damage(model.read_bytes()))
    dtf.start_server(model).fails(model, cause)


def test_a_model_that_is_missing_or_no_file(dtf, tmp_path):
    path = tmp_path / "weights"
    dtf.start_server(path).fails(path, "No such file")
    os.mkfifo(path)
    dtf.start_server(path).fails(path, "not a regular file")


def test_names_from_a_file_cannot_drive_the_terminal(dtf, tmp_path):
    model = write_model(tmp_path / "odd.safetensors", {"\x1b[2J\nname": ("F4", [3])})
    dtf.start_server(model).fails('" [2J name"')


def test_a_folder_that_disagrees_with_its_index(dtf, tmp_path):
    folder = write_sharded(tmp_path / "source")
    index = folder / "model.safetensors.index.json"
    dtf.start_server(index).fails("publish its folder")
    write_model(folder / SHARD, {"other": ("U8", [1])})
    dtf.start_server(folder).fails('"layer.2"', SHARD, "lacks it")
    (folder / SHARD).unlink()
    dtf.start_server(folder).fails(SHARD, "missing")
    (folder / SHARD).symlink_to("gone")
    dtf.start_server(folder).fails(SHARD, "broken link")
    (folder / SHARD).unlink()
    write_model(tmp_path / SHARD, {"a": ("U8", [1])})
    index.write_text(json.dumps({"weight_map": {"a": f"../{SHARD}"}}))
    dtf.start_server(folder).fails("missing from the folder")
    index.write_text("{\n]")
    dtf.start_server(folder).fails(index.name, "line 2")


def test_each_variant_of_an_index_is_checked(dtf, source):
    index = write_sharded(source / "unet") / "model.safetensors.index.fp16.json"
    index.write_text(json.dumps({"weight_map": {"layer.1": "model.fp16.safetensors"}}))
    dtf.start_server(source).fails(f"unet/{index.name}", "model.fp16.safetensors", "missing")
    dtf.serve(source, flags=["--exclude", "*.fp16.*"])


def test_a_server_that_never_comes(dtf, precious):
    address = free_address()
    dtf.pull(address, precious, "--timeout", 1).fails("ps:0", address, "1000 ms")


def test_a_server_that_publishes_nothing(dtf, precious):
    dtf.pull(dtf.serve(None).address, precious).fails("--publish")


def test_an_unusable_output_fails_before_the_wait_for_the_server(dtf, out):
    dtf.pull(free_address(), out / "missing" / "copy").fails("No such file")
    os.mkfifo(out)
    dtf.pull(free_address(), out).fails("not a regular file")
    assert out.is_fifo()
    out.unlink()
    out.symlink_to("missing")
    for name in (out, f"{out}/"):
        dtf.pull(free_address(), name).fails("target does not exist")
    assert os.listdir(out.parent) == [out.name]


def test_a_file_and_a_folder_do_not_replace_each_other(dtf, model, tmp_path, precious):
    folder = write_sharded(tmp_path / "source")
    before = contents(folder)
    dtf.pull(dtf.serve(folder).address, precious).fails("publishes a folder")
    dtf.pull(dtf.serve(model).address, folder).fails("publishes one file")
    assert contents(folder) == before


def test_a_file_size_limit(dtf, model, precious):
    dtf.pull(dtf.serve(model).address, precious, prefix=["prlimit", "--fsize=1000000"]).fails("ulimit -f")


def test_a_full_disk(dtf, model, out, tmp_path):
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    small_disk = f"mount -t tmpfs -o size=1m small {out.parent}"
    if subprocess.run([*mount, small_disk], capture_output=True).returncode:
        pytest.skip("a private mount namespace is not allowed here")
    after = tmp_path / "after"
    script = f'{small_disk}; printf old >{out}; "$@"; status=$?; cp -r {out.parent} {after}; exit $status'
    dtf.pull(dtf.serve(model).address, out, prefix=[*mount, script, "sh"]).fails(out, "No space left")
    assert contents(after) == {out.name: b"old"}
