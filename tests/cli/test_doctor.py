"""What dtf doctor finds without a device."""

import json
import os

import pytest
from doctor import diagnose, errors, warnings
from harness import AUTO, GRPC, SHM, free_address
from places import in_a_container, in_the_next_container, needs_namespaces, on_another_host, without_a_card

RDMA = {"rpc_layer": "grpc+rdma"}
HAS_DEVICE = os.path.isdir("/sys/class/infiniband") and bool(os.listdir("/sys/class/infiniband"))


def test_it_says_whether_there_is_a_device_and_how_to_get_one(dtf):
    report = diagnose(dtf)
    assert bool(report["devices"]) == HAS_DEVICE
    assert ("no_device" in errors(report)) != HAS_DEVICE
    process = dtf.start("doctor")
    text, verdict = process.communicate()
    assert ("rdma link add rxe0 type rxe netdev" in text) != HAS_DEVICE
    assert HAS_DEVICE or (process.returncode, verdict) == (1, "dtf: RDMA will not work: no_device\n")


@pytest.mark.parametrize("config", [GRPC, {}])
def test_a_config_without_a_transport_is_a_finding(dtf, config):
    assert "not_configured" in errors(diagnose(dtf, config=config))


def test_rdma_is_found_behind_another_transport(dtf):
    report = diagnose(dtf, config={"transports": ["libdtf_shm.so", "libdtf_rdma.so"]})
    assert "not_configured" not in errors(report)


def test_shared_memory_is_judged_without_rdma(dtf):
    report = diagnose(dtf, config=SHM)
    assert (report["findings"], report["devices"]) == ([], [])
    assert report["transports"] == [{"name": "shm", "works": True}]
    assert report["locked_memory_limit"] == diagnose(dtf)["locked_memory_limit"]
    address = dtf.serve(None, config=SHM).address
    text = dtf.start("doctor", "--transport", "shm", "--peer", address).succeeds()
    assert "works over shared memory: process" in text and "RDMA" not in text
    plain = dtf.serve(None, config=GRPC).address
    assert list(errors(diagnose(dtf, peer=plain, config=SHM))) == ["no_plugin_on_peer"]


@needs_namespaces
def test_without_a_card_auto_passes_and_says_what_other_hosts_get(dtf):
    cardless = {"prefix": without_a_card()}
    report = diagnose(dtf, config=AUTO, **cardless)
    assert report["works"] and list(warnings(report)) == ["no_device", "one_host_only"]
    text = dtf.start("doctor", "--transport", "auto", **cardless).succeeds()
    assert "other hosts fall back to gRPC" in text and "ready for shared memory." in text
    assert list(errors(diagnose(dtf, config=RDMA, **cardless))) == ["no_device"]

    report = diagnose(dtf, peer=dtf.serve(None, config=AUTO).address, **cardless)
    assert report["works"] and [each["works"] for each in report["transports"]] == [True, False]
    assert list(errors(diagnose(dtf, peer=free_address(), **cardless))) == ["grpc_unreachable"]


@needs_namespaces
def test_a_peer_on_another_host_needs_rdma(dtf, tmp_path):
    address = dtf.serve(None, config=AUTO, prefix=on_another_host(tmp_path)).address
    assert list(errors(diagnose(dtf, peer=address, prefix=without_a_card()))) == ["no_device"]
    process = dtf.start("doctor", "--peer", address, "--transport", "shm")
    assert process.communicate()[1] == "dtf: shared memory will not work: other_host\n"


@needs_namespaces
def test_containers_that_share_no_memory_are_told_so(dtf):
    server = dtf.start("serve", "--listen", "0.0.0.0:0", prefix=in_a_container()).ready()
    address = "192.0.2.1:" + server.address.rpartition(":")[2]
    found = errors(diagnose(dtf, peer=address, prefix=in_the_next_container(server.pid)))
    assert list(found) == ["no_device", "ends_differ"]
    assert "network namespaces" in found["ends_differ"]["problem"]


@pytest.mark.parametrize("wrong", ["libdtf_shm.so", "libdtf_rdma.so"])
def test_a_wrong_option_is_an_error_though_another_transport_works(dtf, wrong):
    plugins = [
        {"plugin": each, "mtuu": 1} if each == wrong else each for each in ("libdtf_shm.so", "libdtf_rdma.so")
    ]
    assert "mtuu" in errors(diagnose(dtf, config={"transports": plugins}, status=2))["bad_option"]["problem"]


def test_a_wrong_option_is_a_finding_and_status_2(dtf):
    report = diagnose(dtf, config={"transports": [{"plugin": "libdtf_rdma.so", "mtuu": 1024}]}, status=2)
    assert 'did you mean "mtu"' in errors(report)["bad_option"]["problem"]


def test_a_bad_config_or_peer_gives_no_report(dtf):
    def doctor(config, *flags):
        return dtf.start("doctor", "--config", dtf.config("127.0.0.1:1", config), *flags)

    doctor({"transports": ["libdtf_absent.so"]}).fails("libdtf_absent.so", "not found", status=2)
    doctor(RDMA, "--task", "worker:0").fails("worker", status=2)
    doctor(RDMA, "--peer", "ps:7").fails("ps", status=2)
    dtf.start("doctor", "--peer", "ps:0").fails("needs a cluster", status=2)


def test_another_task_at_the_address_is_no_fault_of_the_network(dtf):
    address = dtf.serve(None).address
    config = dtf.config(None, RDMA | {"cluster": {"worker": [address]}})
    output = dtf.start("doctor", "--config", config, "--peer", "worker:0", "--json").communicate()[0]
    assert "ps:0 answers" in errors(json.loads(output))["wrong_task"]["problem"]


def test_an_absent_peer_and_a_refusal_are_told_apart(dtf, tmp_path):
    address = free_address()
    assert address in errors(diagnose(dtf, peer=address, config=RDMA))["grpc_unreachable"]["problem"]

    token = tmp_path / "token"
    token.write_text("a-token-that-is-long-enough")
    token.chmod(0o600)
    address = dtf.serve(None, config={**GRPC, "token_file": str(token)}).address
    about_the_peer = {"grpc_unreachable", "credentials_refused"}
    assert errors(diagnose(dtf, peer=address, config=RDMA)).keys() & about_the_peer == {"credentials_refused"}
    assert not errors(diagnose(dtf, "--token-file", token, peer=address, config=RDMA)).keys() & about_the_peer
