"""The transport that is chosen without a config where there is a card, and what the doctor says of it."""

import pytest
from checkpoints import MIB, same_bytes, write_model
from doctor import diagnose, errors, warnings
from harness import as_nobody
from places import on_another_host


def transport_of_pull(rdma, server, out, *flags, **options):
    pull = rdma.start("pull", "--from", server.address, "--out", out, "--json", *flags, **options)
    result = pull.result()
    assert (pull.complaints, result["grpc_payload_bytes"]) == ("", 0)
    return result["transport"]


def working(report):
    return [transport["name"] for transport in report["transports"] if transport["works"]]


@pytest.fixture
def small(tmp_path):
    return write_model(tmp_path / "small", {"t": ("U8", [MIB])})


def test_one_host_uses_the_card_only_if_an_end_asks_for_it(rdma, small, tmp_path):
    auto, named = rdma.serve_without_config(small), rdma.serve_without_config(small, "--transport", "rdma")
    pinned = [rdma.statistics(server.address)["registered_bytes"] for server in (auto, named)]
    assert pinned[0] == pinned[1] > 0
    assert transport_of_pull(rdma, auto, tmp_path / "a") == "shm"
    assert transport_of_pull(rdma, auto, tmp_path / "b", env={"DTF_DEVICES": "rxe1"}) == "rdma"
    assert transport_of_pull(rdma, named, tmp_path / "c") == "rdma"
    assert working(diagnose(rdma, peer=auto.address)) == ["shm", "rdma"]


def test_another_host_uses_the_card(rdma, small, tmp_path, out):
    server = rdma.serve_without_config(small, prefix=on_another_host(tmp_path, card=True))
    assert transport_of_pull(rdma, server, out) == "rdma"
    assert same_bytes(out, small)
    (peer,) = rdma.statistics(server.address)["peers"]
    assert (peer["transport"], peer["fallbacks"]) == ("rdma", 0)
    report = diagnose(rdma, peer=server.address)
    assert (working(report), report["findings"]) == (["rdma"], [])


def test_another_host_without_a_card_is_a_failure(rdma, small, tmp_path):
    server = rdma.serve_without_config(small, prefix=on_another_host(tmp_path))
    assert list(errors(diagnose(rdma, peer=server.address))) == ["peer_unusable"]


def test_a_lock_limit_that_stops_rdma_leaves_shared_memory(rdma, public_folder):
    limited = {"prefix": as_nobody(64 << 10)}
    server = rdma.serve_without_config(write_model(public_folder / "model", {"t": ("U8", [MIB])}), **limited)
    assert transport_of_pull(rdma, server, public_folder / "copy", **limited) == "shm"
    report = diagnose(rdma, "--transport", "auto", **limited)
    assert report["works"] and list(warnings(report)) == ["locked_memory", "one_host_only"]
