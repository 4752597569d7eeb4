"""Loopback addresses and the ports that the rig hands out."""

import random
import socket
from typing import NamedTuple

LOOPBACK = "127.0.0.1"
BLOCK_SIZE = 16
# Below the ephemeral range, so that no outgoing connection takes the port of a stopped server.
_BLOCK_STARTS = range(10000, 32000, BLOCK_SIZE)
_claims: dict[int, socket.socket] = {}


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def reserve_ports() -> range:
    """Returns consecutive free ports, which no run of the rig takes until they are released."""
    for start in random.sample(_BLOCK_STARTS, len(_BLOCK_STARTS)):
        ports = range(start, start + BLOCK_SIZE - 1)
        if all(can_bind(Address(LOOPBACK, port)) for port in ports) and _claim(ports.stop):
            return ports
    raise RuntimeError("no free block of ports")


def release_ports(ports: range) -> None:
    if claim := _claims.pop(ports.stop, None):
        claim.close()


def unused_address() -> Address:
    """An address on which nothing listens."""
    return Address(LOOPBACK, reserve_ports()[0])


def has_ipv6() -> bool:
    return can_bind(Address("::1", 0))


def can_bind(address: Address) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET) as probe:
            probe.bind(address)
    except OSError:
        return False
    return True


def _claim(port: int) -> bool:
    """Holding a block's last port is the lock on the block."""
    try:
        _claims[port] = socket.create_server((LOOPBACK, port))
    except OSError:
        return False
    return True
