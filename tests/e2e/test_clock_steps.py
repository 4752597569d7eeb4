"""The proxy's wall clock steps, and what it has in state.dir must still count after a restart."""

import os
import struct
import time
from datetime import datetime
from pathlib import Path

import pytest

from rig import api
from rig.lab import Lab
from rig.process import run
from rig.records import Record
from rig.sender import Sender
from rig.wait import wait_for

MINUTE, HOUR = 60, 3600
IDS = {
    "proxy": {"message.id.capacity": 1000},
    "topic *": {"message.id": "key", "retry.match": "unacknowledged"},
}


@pytest.fixture
def lab(older_cluster, pytestconfig, tmp_path):
    with Lab(older_cluster(pytestconfig.getoption("kafka")), tmp_path) as lab:
        yield lab


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("clock") / "stepped_clock.so"
    source = Path(__file__).parent / "clients/c/stepped_clock.c"
    run(["cc", "-shared", "-fPIC", "-o", path, source])
    return path


class WallClock:
    """The wall clock of the proxies that it starts, and of no other process."""

    def __init__(self, library, folder):
        self._library = library
        self._path = folder / "clock-shift"
        self.shift_to(0)

    def shift_to(self, seconds):
        self._seconds = seconds
        draft = self._path.with_suffix(".new")
        draft.write_bytes(struct.pack("q", seconds))
        draft.replace(self._path)

    def start(self, proxy):
        """The time in the proxy's log proves the shift."""
        asan = os.environ.get("ASAN_OPTIONS", "")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(self._library))
            patch.setenv("STEPPED_CLOCK_FILE", str(self._path))
            patch.setenv("ASAN_OPTIONS", f"{asan}:verify_asan_link_order=0")
            before = time.time()
            proxy.start()
        logged = datetime.fromisoformat(proxy.wait_for_log(r"^(\S+) .*\bready$")[1])
        assert before - 1 <= logged.timestamp() - self._seconds <= time.time() + 1


@pytest.fixture
def clock(library, tmp_path):
    return WallClock(library, tmp_path)


def pretend_a_reboot(proxy):
    path = proxy.state_dir / "clock"
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    if path.exists():
        path.write_text(path.read_text().replace(boot, "an-earlier-boot\n"))


@pytest.mark.parametrize("step", [0, 6 * MINUTE, -6 * MINUTE])
def test_a_batch_in_flight_is_stored_once(lab, clock, measured, step):
    proxy, sender = lab.proxy(start=False), Sender(lab.cluster)
    records = [Record(b"%d" % number) for number in range(100)]
    clock.start(proxy)

    clock.shift_to(step)
    with sender.unconfirmed(proxy.address, *records):
        proxy.kill()
    clock.start(proxy)
    api.check(sender.produce(proxy.address, *records).error)

    measured("stored", f"{sender.stored} of {len(records)}")
    assert sender.stored == len(records)


@pytest.mark.parametrize("step", [0, 6 * MINUTE, -6 * MINUTE])
def test_the_notes_of_the_last_moments_are_kept(lab, clock, step):
    proxy, sender = lab.proxy(start=False), Sender(lab.cluster)
    clock.start(proxy)
    api.check(sender.produce(proxy.address, Record(b"a"), Record(b"b")).error)

    proxy.kill()
    clock.shift_to(step)
    clock.start(proxy)

    assert proxy.recovered().answered == 2


@pytest.mark.parametrize("step", [0, -HOUR])
def test_old_notes_do_not_come_back(lab, clock, step):
    """A record that is equal to one from before retry.window is new, and must be written."""
    proxy = lab.proxy({"proxy": {"retry.window": "1s"}}, start=False)
    sender = Sender(lab.cluster)
    clock.start(proxy)
    api.check(sender.produce(proxy.address, Record(b"a")).error)
    proxy.kill()
    expired = time.monotonic() + 1.1

    wait_for("retry.window to pass", lambda: time.monotonic() > expired)
    clock.shift_to(step)
    clock.start(proxy)

    assert proxy.recovered().answered == 0


@pytest.mark.parametrize(
    ("step", "reboots"),
    [(0, False), (2 * HOUR, False), (-2 * HOUR, False), (2 * HOUR, True), (-2 * HOUR, True)],
)
def test_message_ids_last_for_their_window(lab, clock, step, reboots):
    proxy, sender = lab.proxy(IDS, start=False), Sender(lab.cluster)
    clock.start(proxy)
    api.check(sender.produce(proxy.address, Record(b"value", b"id")).error)

    clock.shift_to(step)
    proxy.stop()
    if reboots:
        pretend_a_reboot(proxy)
    clock.start(proxy)
    api.check(sender.produce(proxy.address, Record(b"value", b"id")).error)

    assert sender.stored == 1
