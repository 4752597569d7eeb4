"""What a process costs, as the kernel accounts for it."""

import os
import re
import time
from pathlib import Path

MIB = 1 << 20


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads. This is the ID that clock_getcpuclockid gives."""
    return time.clock_gettime(~pid << 3 | 2)


def resident(pid: int, field: str = "VmRSS") -> int:
    """In bytes. RssAnon leaves out the libraries and the mapped files of state.dir."""
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) << 10


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} cores of {model[1] if model else os.uname().machine}"
