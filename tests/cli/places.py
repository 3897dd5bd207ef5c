"""Prefixes that run a command as if it were somewhere else. Its traffic stays on this machine."""

import os
import subprocess
import uuid

import pytest

AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]
NO_CARD = (
    "for each in /dev/infiniband /sys/class/infiniband; do ! [ -d $each ] || mount -t tmpfs none $each; done"
)

needs_namespaces = pytest.mark.skipif(
    subprocess.run(["unshare", *AS_ROOT, "--mount", "--net", "true"], capture_output=True).returncode != 0,
    reason="this user may not create namespaces",
)


def _after(steps, *namespaces):
    return ["unshare", "--mount", *namespaces, "sh", "-ec", "; ".join([*steps, 'exec "$@"']), "-"]


def without_a_card():
    return _after([NO_CARD], *AS_ROOT)


def on_another_host(folder, card=False):
    """Hosts are told apart by their boot ids."""
    boot_id = folder / "boot_id"
    boot_id.write_text(f"{uuid.uuid4()}\n")
    steps = [f"mount --bind {boot_id} /proc/sys/kernel/random/boot_id"]
    return _after(steps if card else [*steps, NO_CARD], *AS_ROOT)


def in_a_container():
    """It has a network of its own, and no card."""
    return _after([NO_CARD, "ip link set lo up"], "--net", *AS_ROOT)


def in_the_next_container(pid):
    """From there, the container of that process is 192.0.2.1."""
    steps = [
        NO_CARD,
        f"ip link add near type veth peer name far netns {pid}",
        "ip address add 192.0.2.2/24 dev near",
        "ip link set near up",
        f"nsenter -t {pid} --net sh -ec 'ip address add 192.0.2.1/24 dev far; ip link set far up'",
    ]
    same_user = ["nsenter", "-t", pid, "--user", "--preserve-credentials"] if AS_ROOT else []
    return same_user + _after(steps, "--net")
