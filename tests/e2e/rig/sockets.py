"""Finds out from /proc which process is at the other end of a loopback connection."""

import contextlib
import os
from pathlib import Path


def is_foreign(pid: int, source_port: int, destination_port: int) -> bool:
    """Whether this connection is open, and was made by a process other than `pid`."""
    inode = _inode(source_port, destination_port)
    if inode is None or f"socket:[{inode}]" in _open_files(pid):
        return False
    # `pid` may have closed it between the two looks.
    return _inode(source_port, destination_port) == inode


def is_made_by(pid: int, source_port: int, destination_port: int) -> bool:
    return f"socket:[{_inode(source_port, destination_port)}]" in _open_files(pid)


def _inode(source_port: int, destination_port: int) -> int | None:
    for table in Path("/proc/net").glob("tcp*"):
        for row in table.read_text().splitlines()[1:]:
            fields = row.split()
            ports = [int(address.rpartition(":")[2], 16) for address in fields[1:3]]
            if ports == [source_port, destination_port] and int(fields[9]):
                return int(fields[9])
    return None


def _open_files(pid: int) -> set[str]:
    targets = set()
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(FileNotFoundError):
            targets.add(os.readlink(descriptor))
    return targets
