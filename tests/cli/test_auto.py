"""The transport that is chosen without a config, and with grpc+auto, where there is no card."""

import pytest
from checkpoints import same_bytes
from harness import AUTO
from places import in_a_container, in_the_next_container, needs_namespaces, on_another_host, without_a_card


def pull(dtf, address, out, *flags, **options):
    return dtf.start("pull", "--from", address, "--out", out, "--json", *flags, **options)


@pytest.mark.parametrize(("serving", "pulling"), [("", ""), ("--transport=shm", ""), ("", "--transport=shm")])
def test_one_host_uses_shared_memory_without_a_warning(dtf, model, out, serving, pulling):
    server = dtf.serve_without_config(model, *serving.split())
    puller = pull(dtf, server.address, out, *pulling.split())
    result = puller.result()
    assert (result["transport"], result["grpc_payload_bytes"]) == ("shm", 0)
    assert same_bytes(out, model)
    server.terminate()
    server.succeeds()
    assert puller.complaints == server.complaints == ""


def test_a_config_needs_neither_a_card_nor_fallback_on_one_host(dtf, model, out):
    config = AUTO | {"fallback": False}
    address = dtf.serve(model, config=config).address
    assert dtf.pull(address, out, "--json", config=config).result()["transport"] == "shm"


@needs_namespaces
def test_naming_devices_asks_for_rdma_unless_a_transport_is_named(dtf, model, out):
    address = dtf.serve_without_config(model).address
    named = {"env": {"DTF_DEVICES": "mlx5_0"}, "prefix": without_a_card()}
    assert "none named mlx5_0" in pull(dtf, address, out, **named).result()["fallback_reason"]
    assert pull(dtf, address, out, "--transport", "auto", **named).result()["transport"] == "shm"
    assert pull(dtf, address, out, env={"DTF_DEVICES": ""}).result()["transport"] == "shm"


@needs_namespaces
def test_another_host_falls_back_once_with_the_cause_that_rdma_gives(dtf, model, out, tmp_path):
    address = dtf.serve_without_config(model, prefix=on_another_host(tmp_path)).address
    puller = pull(dtf, address, out, prefix=without_a_card())
    result = puller.result()
    assert result["transport"] == "grpc" and same_bytes(out, model)
    (served,) = dtf.statistics(address)["peers"]
    for reason in result["fallback_reason"], served["fallback_reason"]:
        assert reason.startswith("rdma: this machine has no RDMA device") and "shm" not in reason
    assert puller.complaints.count("\n") == 1 and result["fallback_reason"] in puller.complaints

    strict = pull(dtf, address, tmp_path / "other", prefix=without_a_card(), env={"DTF_FALLBACK": "0"})
    strict.fails("fallback to gRPC is off: rdma: this machine has no RDMA device")


@needs_namespaces
def test_two_containers_go_on_to_rdma_and_hear_of_both_causes(dtf, model, out):
    server = dtf.serve_without_config(model, host="0.0.0.0", prefix=in_a_container())
    address = "192.0.2.1:" + server.address.rpartition(":")[2]
    reason = pull(dtf, address, out, prefix=in_the_next_container(server.pid)).result()["fallback_reason"]
    assert "different network namespaces" in reason and "rdma: this machine has no RDMA device" in reason
