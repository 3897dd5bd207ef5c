"""Breaks each thing that dtf doctor knows, on two rails, and checks that it names that one."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from doctor import diagnose, errors, warnings
from harness import GRPC, as_nobody, free_address
from waiting import wait_until

pytestmark = pytest.mark.skipif(not Path("/sys/class/infiniband/rxe3").exists(), reason="needs GUEST_RAILS=2")


def plugin(*devices, **options):
    return {"transports": [{"plugin": "libdtf_rdma.so", "devices": list(devices), **options}]}


# So that a lane that nothing answers on fails soon.
QUICK = {"timeout": 15, "retry_count": 4, "connect": "direct"}
ONE_RAIL = plugin("rxe1", **QUICK)
TWO_RAILS = plugin("rxe1", "rxe3", **QUICK)


def shell(command):
    subprocess.run(command, shell=True, check=True)


@contextlib.contextmanager
def broken(fault, repair):
    shell(fault)
    try:
        yield
    finally:
        shell(repair)


def hidden(path):
    """A prefix under which the folder is empty, as in a container."""
    return ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {path} && exec "$@"', "-"]


def only_error(report, name):
    assert list(errors(report)) == [name], report["findings"]
    return errors(report)[name]


def mend(finding, **blanks):
    command = finding["remedy"].replace("sudo ", "")
    for blank, value in blanks.items():
        command = command.replace(blank, value)
    shell(command)


def port_of(report, name):
    [device] = [device for device in report["devices"] if device["name"] == name]
    return device["ports"][0]


def await_port(device, attribute, text):
    wait_until(lambda: text in Path("/sys/class/infiniband", device, "ports/1", attribute).read_text())


@pytest.fixture
def server(rdma):
    return rdma.serve(None, config=plugin("rxe0", "rxe2")).address


def test_a_sound_machine_is_listed_with_its_choice(dtf):
    config = {"cluster": {"ps": ["198.51.100.2:1"]}, **plugin("rxe1", "rxe2", "rxe3", rails=2)}
    report = diagnose(dtf, "--task", "ps:0", config=config)
    assert (report["findings"], report["locked_memory_limit"], report["address"]) == (
        [],
        None,
        "198.51.100.2",
    )
    port = port_of(report, "rxe3")
    assert (port["state"], port["mtu"], port["netdev"], port["mbit_per_s"] > 0) == (
        "active",
        4096,
        "rail1b",
        True,
    )
    gid = {"index": port["gid_index"], "type": "RoCE v2", "address": "198.51.100.2", "foreign": False}
    assert gid in port["gids"]
    choices = [(True, "own address"), (True, "faster"), (False, '"rails"'), (False, "names another")]
    for name, (chosen, reason) in zip(["rxe3", "rxe1", "rxe2", "rxe0"], choices, strict=True):
        assert port_of(report, name)["chosen"] == chosen and reason in port_of(report, name)["reason"]


def test_each_rail_carries_a_transfer(rdma, server):
    counters = [Path("/sys/class/net", netdev, "statistics/rx_bytes") for netdev in ("rail0b", "rail1b")]
    before = [int(counter.read_text()) for counter in counters]
    environment = {"DTF_DEVICES": "rxe1,rxe3"}
    text = rdma.start("doctor", "--peer", server, env=environment).succeeds()
    assert all(
        int(counter.read_text()) - was > 1 << 20 for counter, was in zip(counters, before, strict=True)
    )
    for part in (
        "rxe1, /dev/infiniband/uverbs1: usable",
        "Ethernet on rail0b, active",
        "RoCE v2     192.0.2.2",
    ):
        assert part in text
    assert "works on rxe1 port 1" in text and "works on rxe3 port 1" in text
    assert text.endswith("RDMA works.\n")


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("/sys/class/infiniband", "no_device"),
        ("/sys/class/infiniband_verbs", "no_verbs"),
        ("/dev/infiniband", "device_file_missing"),
        ("/etc/libibverbs.d", "no_provider"),
    ],
)
def test_what_a_container_may_lack(dtf, folder, name):
    prefix = hidden(folder)
    # libibverbs asks the kernel for its devices, and not sysfs.
    if name in ("no_device", "no_verbs"):
        prefix = prefix + hidden("/dev/infiniband")
    only_error(diagnose(dtf, config=ONE_RAIL, prefix=prefix), name)


def test_a_device_file_that_the_user_may_not_open(rdma, public_folder):
    with broken("chmod 600 /dev/infiniband/uverbs1", "chmod 666 /dev/infiniband/uverbs1"):
        mend(only_error(diagnose(rdma, config=ONE_RAIL, prefix=as_nobody()), "device_file_denied"))
        assert diagnose(rdma, config=ONE_RAIL, prefix=as_nobody())["works"]


def test_a_lock_limit_is_an_error_only_if_nothing_fits(rdma, public_folder):
    report = diagnose(rdma, config=ONE_RAIL, prefix=as_nobody(64 << 10))
    assert only_error(report, "locked_memory")["remedy"].startswith("ulimit -l unlimited")
    assert report["locked_memory_limit"] == 64 << 10
    address = rdma.serve(None).address
    report = diagnose(rdma, peer=address, config=ONE_RAIL, prefix=as_nobody(8 << 20))
    assert report["works"] and list(warnings(report)) == ["locked_memory"]
    report = diagnose(rdma, peer=address, config=plugin("rxe1", queue_pairs=8), prefix=as_nobody(1400 << 10))
    assert "locked-memory limit" in only_error(report, "out_of_resources")["problem"]


def test_a_device_or_librdmacm_that_does_not_answer(dtf):
    def dumb(name):
        return [
            "unshare",
            "--mount",
            "sh",
            "-c",
            f'mount --bind /dev/full /dev/infiniband/{name} && exec "$@"',
            "-",
        ]

    only_error(diagnose(dtf, config=ONE_RAIL, prefix=dumb("uverbs1")), "device_fails")
    only_error(diagnose(dtf, config=plugin("rxe1", connect="cm"), prefix=dumb("rdma_cm")), "plugin_fails")


def test_a_named_device_that_lacks_its_file_is_not_taken_for_a_slip(dtf):
    with broken("mv /dev/infiniband/uverbs1 /dev/aside", "mv /dev/aside /dev/infiniband/uverbs1"):
        only_error(diagnose(dtf, config=ONE_RAIL), "device_file_missing")


def test_a_device_that_does_not_exist(dtf):
    report = diagnose(dtf, env={"DTF_DEVICES": "rxe9"}, status=2)
    assert "rxe9" in only_error(report, "bad_option")["problem"] and len(report["devices"]) == 4


@pytest.fixture
def spare_device():
    """One that has no address."""
    make = "ip link add spare up type veth peer name far && ip link set far up"
    with broken(
        f"{make} && rdma link add rxe9 type rxe netdev spare", "rdma link del rxe9; ip link del spare"
    ):
        await_port("rxe9", "state", "ACTIVE")
        yield


def test_a_port_without_an_address_and_one_that_is_down(dtf, spare_device):
    report = diagnose(dtf, config=plugin("rxe9", "rxe1"))
    assert "no IP address" in port_of(report, "rxe9")["reason"]
    mend(warnings(report)["no_address"], **{"ADDRESS/PREFIX": "203.0.113.1/24"})
    wait_until(lambda: not diagnose(dtf, config=plugin("rxe9"))["findings"])

    shell("ip link set spare down")
    await_port("rxe9", "state", "DOWN")
    report = diagnose(dtf, config=plugin("rxe9", "rxe1"))
    assert report["works"] and list(warnings(report)) == ["port_down"]
    mend(only_error(diagnose(dtf, config=plugin("rxe9")), "port_down"))
    await_port("rxe9", "state", "ACTIVE")


def test_faults_at_the_peers_end(rdma, tmp_path):
    def finding(name, address):
        return only_error(diagnose(rdma, peer=address, config=TWO_RAILS), name)["problem"]

    token = tmp_path / "token"
    token.write_text("a-token-that-is-long-enough")
    token.chmod(0o600)
    finding("grpc_unreachable", free_address())
    finding(
        "credentials_refused", rdma.serve(None, config={**plugin("rxe0"), "token_file": str(token)}).address
    )
    finding("no_plugin_on_peer", rdma.serve(None, config=GRPC).address)
    without_device = rdma.serve(None, config=plugin(), prefix=hidden("/dev/infiniband"))
    assert "no RDMA device" in finding("peer_unusable", without_device.address)


def spoil_the_probe(pid):
    """Changes a byte in each copy of its start that the process holds."""
    start = bytes((i * 2654435761 & 0xFFFFFFFF) >> 24 for i in range(64))
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            low, high = (int(end, 16) for end in line.split()[0].split("-"))
            if line.split()[1] == "rw-p" and 1 << 20 <= high - low < 2 << 20:
                offset = os.pread(memory.fileno(), high - low, low).find(start)
                if offset >= 0:
                    os.pwrite(memory.fileno(), b"!", low + offset)


def test_ends_that_differ_and_bytes_that_do(rdma):
    server = rdma.serve(None, config=plugin("rxe0", gid_index=1))
    report = diagnose(rdma, peer=server.address, config=plugin("rxe1", gid_index=0))
    assert "fe80::" in only_error(report, "ends_differ")["problem"]

    assert diagnose(rdma, "--task", "ps:0", peer=server.address, config=ONE_RAIL)["works"]
    peers = rdma.start("status", "--of", server.address, "--json").result()["peers"]
    assert [peer["task"] for peer in peers if peer["bytes_sent"]] == ["ps:0/doctor"]
    spoil_the_probe(server.pid)
    only_error(diagnose(rdma, peer=server.address, config=ONE_RAIL), "wrong_bytes")


def test_a_rail_without_a_route(rdma):
    server = rdma.serve(None, config=plugin("rxe0")).address
    with broken("tc qdisc add dev rail1b root netem loss 100%", "tc qdisc del dev rail1b root"):
        assert (
            "rxe3"
            in only_error(diagnose(rdma, peer=server, config=plugin("rxe3", **QUICK)), "no_route")["problem"]
        )
        report = diagnose(rdma, peer=server, config=TWO_RAILS)
    assert report["works"] and list(warnings(report)) == ["no_route"]
    assert [(rail["device"], rail["works"]) for rail in report["peer"]["rails"]] == [
        ("rxe1", True),
        ("rxe3", False),
    ]


def test_a_port_that_is_not_chosen_is_tried_if_the_chosen_ones_fail(rdma, server):
    cut = "ip neigh flush all && tc qdisc add dev rail0a root netem loss 100%"
    with broken(cut, "tc qdisc del dev rail0a root"):
        report = diagnose(rdma, peer=server, config=plugin("rxe1", "rxe3", rails=1, **QUICK))
    assert report["works"] and port_of(report, "rxe3")["standby"]
    assert "tried rxe1 port 1, 192.0.2.2 to 192.0.2.1 (" in warnings(report)["no_route"]["problem"]
    assert [rail["works"] for rail in report["peer"]["rails"]] == [False, True]


def test_large_packets_that_are_dropped(rdma, server):
    # A token bucket drops what is larger than it is, as a switch with a small MTU does.
    switch = "tc qdisc add dev rail0b root tbf rate 1gbit burst 1600 limit 10mb"
    with broken(switch, "tc qdisc del dev rail0b root; ip link set rail0b mtu 9000"):
        finding = only_error(diagnose(rdma, peer=server, config=ONE_RAIL), "large_packets_dropped")
        assert "packets of 1024 bytes" in finding["problem"]
        assert " mtu 1500 " in finding["remedy"]
        mend(finding)
        assert "MTU 1024" in diagnose(rdma, peer=server, config=ONE_RAIL)["peer"]["rails"][0]["path"]
