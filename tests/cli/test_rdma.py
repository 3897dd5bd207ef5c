"""Pulls through the plugin, on any two RDMA devices."""

import os
import re

import pytest
from checkpoints import EVERY_KIND, MIB, contents, payload_size, same_bytes, write_sharded
from harness import VIAS
from waiting import wait_until


def test_several_pullers_at_once_by_both_methods(rdma, model, tmp_path):
    server = rdma.serve(model)
    copies = {tmp_path / f"copy{i}": via for i, via in enumerate(VIAS * 2)}
    pulls = {copy: rdma.pull(server.address, copy, "--via", via, "--json") for copy, via in copies.items()}
    for copy, pull in pulls.items():
        result = pull.result()
        assert (result["transport"], result["grpc_payload_bytes"]) == ("rdma", 0)
        assert same_bytes(copy, model)
        device = os.environ["DTF_TEST_DEVICE_B"]
        assert re.match(rf"dtf: info: \S+ connected to ps:0 over rdma: {device} .*GID.*MTU \d+.*\n", pull.log)
    wait_until(lambda: not any(peer["sessions"] for peer in rdma.statistics(server.address)["peers"]))
    peers = rdma.statistics(server.address)["peers"]
    assert {peer["transport"] for peer in peers} == {"rdma"}
    assert sum(peer["bytes_sent"] for peer in peers) >= len(pulls) * payload_size(EVERY_KIND)
    for peer in peers:
        assert {rail["name"].partition(":")[0] for rail in peer["rails"]} == {os.environ["DTF_TEST_DEVICE_A"]}
        assert sum(rail["bytes_sent"] for rail in peer["rails"]) >= peer["bytes_sent"]
        assert not any(rail["in_use"] for rail in peer["rails"])


def test_a_folder_with_no_config(rdma, tmp_path, out):
    folder = write_sharded(tmp_path / "source", MIB)
    (folder / "optimizer.pt").write_bytes(os.urandom(2 * MIB + 1))
    server = rdma.serve_without_config(folder)
    pull = rdma.start("pull", "--from", server.address, "--out", out, "--json", "--transport", "rdma")
    assert pull.result()["transport"] == "rdma"
    assert pull.complaints == ""
    assert contents(out) == contents(folder)
    (folder / "config.json").write_text("{}")
    again = rdma.start("pull", "--from", server.address, "--out", out, "--json").result()
    assert (again["transferred_bytes"], again["grpc_payload_bytes"]) == (2, 0)
    assert contents(out) == contents(folder)


@pytest.mark.parametrize("fallback", [False, True])
def test_an_unknown_device_suggests_the_nearest(rdma, model, fallback):
    device = os.environ["DTF_TEST_DEVICE_A"]
    config = {"transports": [{"plugin": "libdtf_rdma.so", "devices": [f"x{device}"]}], "fallback": fallback}
    message = rdma.start_server(model, config=config).fails(f"x{device}", status=2)
    assert device in message.replace(f"x{device}", "")
