"""An end of the link that is measured: its device, port, address and GID."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path

from .errors import ComparisonError

DEVICES = Path("/sys/class/infiniband")


@dataclass(frozen=True)
class End:
    device: str
    address: str
    port: int
    gid_index: int | None
    """None on InfiniBand, which addresses by LID."""
    software: bool
    """Soft-RoCE, which is some hundred times slower than a card."""


def _read(path: Path) -> str:
    """A hole in a GID table fails to read, and counts as empty."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _gid_index(port: Path, address: str) -> int:
    """The RoCE v2 GID of the address, as dtf chooses it; else one of IPv4; else any."""
    wanted = ipaddress.ip_address(address)
    ranked = []
    for entry in (port / "gids").iterdir():
        if _read(port / "gid_attrs" / "types" / entry.name) == "RoCE v2":
            gid = ipaddress.IPv6Address(_read(entry))
            ranked.append((wanted not in (gid, gid.ipv4_mapped), gid.ipv4_mapped is None, int(entry.name)))
    if not ranked:
        raise ComparisonError(f"{port} has no RoCE v2 GID; give its network device an IP address")
    return min(ranked)[-1]


def _own_address(port: Path) -> str:
    """The IPv4 address in its GID table."""
    for entry in sorted(port.glob("gids/*")):
        if (gid := _read(entry)) and (address := ipaddress.IPv6Address(gid).ipv4_mapped):
            return str(address)
    raise ComparisonError(f"{port} has no IPv4 address; give --address and --peer-address")


def find_end(device: str, address: str, devices: Path = DEVICES) -> End:
    """Without a device, it takes the first active one; without an address, the device's."""
    candidates = sorted(devices.glob(f"{device or '*'}/ports/*"))
    ports = [port for port in candidates if _read(port / "state").endswith(": ACTIVE")]
    if not ports:
        wanted = f"device {device}".strip()
        raise ComparisonError(f"there is no {wanted} with an active port; `rdma link` lists them")
    folder = ports[0].parents[1]
    device, address = folder.name, address or _own_address(ports[0])
    try:
        ipaddress.ip_address(address)
    except ValueError:
        raise ComparisonError(f'the address of {device}, "{address}", must be an IP address') from None
    is_roce = _read(ports[0] / "link_layer") == "Ethernet"
    return End(
        device=device,
        address=address,
        port=int(ports[0].name),
        gid_index=_gid_index(ports[0], address) if is_roce else None,
        software=_read(folder / "node_desc") == "rxe",
    )
