"""The journal at start: sound, damaged, somebody else's, or impossible to write."""

import os
import random
import stat
from dataclasses import dataclass

import pytest
from crc32c import crc32c

from rig import api
from rig.cluster import Cluster
from rig.proxy import Recovered
from rig.records import Record
from rig.sender import Sender

# The layout of docs/internals/formats.md, at a size where a sample of offsets hits what matters.
SIZE = 32 << 10
SMALL = {"proxy": {"journal.size": SIZE}}
FORMAT_AT, PREAMBLE_CRC_AT, HEADER_CRC_END, TAIL_AT, HEAD_AT = 16, 20, 300, 304, 312
DIRECTORY_AT, BLOCK, BLOCKS = 320, 1024, SIZE // 2048
RING_AT = BLOCK + BLOCKS * BLOCK
MARK, AFTER_MARK, BODY = 4, 8, 20
FLIGHT_STARTS = 0xF1

# Root writes anywhere, unless it gives that right up.
WITHOUT_OVERRIDE = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
UNPRIVILEGED = WITHOUT_OVERRIDE if os.geteuid() == 0 else []


def number_at(image, offset):
    return int.from_bytes(image[offset : offset + 4], "big")


def live_regions(image):
    """The offsets at which a change must be noticed, by what they hold."""
    flight = BLOCK + BLOCK * (image.index(FLIGHT_STARTS, DIRECTORY_AT) - DIRECTORY_AT)
    notes, marks = [], []
    note = RING_AT + number_at(image, TAIL_AT)
    while note < RING_AT + number_at(image, HEAD_AT):
        end = note + BODY + number_at(image, note)
        notes += range(note, end)
        marks += range(note + MARK, note + AFTER_MARK)
        note = end + -end % 8
    return {
        "header": [*range(HEADER_CRC_END), *range(TAIL_AT, DIRECTORY_AT)],
        "directory": range(DIRECTORY_AT, DIRECTORY_AT + BLOCKS),
        "flight": range(flight + AFTER_MARK, flight + BODY + number_at(image, flight)),
        "notes": notes,
        "marks": marks,
    }


def corrupt(image, offset, chance):
    # Not the one change that no reader could see: a directory byte turned into "free".
    flip = chance.choice([bits for bits in range(1, 256) if bits != FLIGHT_STARTS])
    return image[:offset] + bytes([image[offset] ^ flip]) + image[offset + 1 :]


def cut(image, offset, _chance):
    # An empty file is a new journal.
    return image[: max(offset, 1)]


@dataclass
class Crash:
    sender: Sender
    image: bytes


def crash(cluster, proxy):
    """Kills the proxy with three records acknowledged, and a fourth stored but unconfirmed."""
    sender = Sender(cluster)
    for value in (b"a", b"b", b"c"):
        sender.produce(proxy.address, Record(value))
    with sender.unconfirmed(proxy.address, Record(b"open")):
        proxy.kill()
    return Crash(sender, proxy.journal_path.read_bytes())


def assert_recovers(lab, proxy, sender):
    proxy.start()
    assert proxy.recovered() == Recovered(batches=1, unacknowledged=0, answered=3)
    assert sender.produce(proxy.address, Record(b"open")).offset == 3
    assert lab.log(sender.topic).values == [b"a", b"b", b"c", b"open"]


def test_a_sound_journal_prevents_the_duplicate(lab, cluster):
    proxy = lab.proxy(SMALL)

    assert_recovers(lab, proxy, crash(cluster, proxy).sender)


def test_without_a_journal_a_kill_duplicates(lab, cluster):
    proxy = lab.proxy({"proxy": {"journal": "false"}})
    sender = Sender(cluster)

    with sender.unconfirmed(proxy.address, Record(b"open")):
        proxy.kill()
    proxy.start()
    sender.produce(proxy.address, Record(b"open"))

    assert lab.log(sender.topic).values == [b"open", b"open"]
    assert not proxy.journal_path.exists()


@pytest.mark.parametrize("per_region", [6, pytest.param(100, marks=pytest.mark.long)])
@pytest.mark.parametrize("damage", [corrupt, cut])
def test_a_damaged_journal_loses_no_record(lab, cluster, measured, damage, per_region):
    proxy = lab.proxy(SMALL)
    crashed = crash(cluster, proxy)
    regions = live_regions(crashed.image)
    live = {offset for region in regions.values() for offset in region}
    chance = random.Random(per_region)
    offsets = [
        offset
        for region in (*regions.values(), range(SIZE))
        for offset in chance.choices(region, k=per_region)
    ]
    expected, noticed = [b"a", b"b", b"c", b"open"], 0

    for offset in offsets:
        proxy.journal_path.write_bytes(damage(crashed.image, offset, chance))
        proxy.start()
        if "is damaged: " in proxy.current_log:
            noticed += 1
            assert proxy.recovered()[:2] == (0, 0), f"at {offset}: it must not be trusted"
        else:
            assert damage is corrupt, f"a cut at {offset} went unnoticed"
            assert offset not in live, f"a change at {offset} went unnoticed"
            assert proxy.recovered().batches == 1
        repeat = crashed.sender.produce(proxy.address, *map(Record, (b"a", b"b", b"c")))
        assert repeat.offset == len(expected), f"at {offset}: a deliberate repeat was dropped"
        expected += [b"a", b"b", b"c"]
        proxy.stop()

    measured("starts", f"{len(offsets)}, of which {noticed} reported damage")
    assert lab.log(crashed.sender.topic).values == expected


def test_only_its_owner_can_read_the_journal(proxy):
    assert stat.S_IMODE(proxy.journal_path.stat().st_mode) == 0o600
    assert stat.S_IMODE(proxy.state_dir.stat().st_mode) == 0o700


def test_a_second_proxy_on_the_folder_is_refused(lab, cluster):
    first = lab.proxy(SMALL)
    second = lab.proxy({"proxy": {"state.dir": first.state_dir}}, start=False)
    sender = Sender(cluster)
    # The connection stays open, since its close would be journalled too.
    with sender.connect(first.address) as connection:
        sender.send(connection, Record(b"before"))
        assert api.receive_produced(connection).error == 0
        image = first.journal_path.read_bytes()

        assert f"another oncegate is using the journal {first.journal_path}" in second.refusal()

        assert first.journal_path.read_bytes() == image
    assert sender.produce(first.address, Record(b"after")).offset == 1


def test_open_batches_wait_for_their_own_cluster(lab, cluster, tmp_path):
    proxy = lab.proxy(SMALL)
    crashed = crash(cluster, proxy)
    stray = lab.proxy({"proxy": {**SMALL["proxy"], "state.dir": proxy.state_dir}}, start=False)

    with Cluster(tmp_path / "other", size=1, version=cluster.version) as other:
        stray.config["cluster"]["bootstrap.servers"] = other.direct
        assert "has unsettled writes for cluster" in stray.refusal()
        assert proxy.journal_path.read_bytes() == crashed.image

        assert_recovers(lab, proxy, crashed.sender)
        proxy.stop()

        stray.start()
        assert "It has nothing to resend, and starts anew" in stray.current_log
        assert stray.recovered() == (0, 0, 0)
        stray.stop()


def test_a_newer_format_is_left_alone(lab, cluster):
    proxy = lab.proxy(SMALL)
    image = crash(cluster, proxy).image
    newer = number_at(image, FORMAT_AT) + 1
    preamble = image[:FORMAT_AT] + newer.to_bytes(4, "big")
    image = preamble + crc32c(preamble).to_bytes(4, "big") + image[PREAMBLE_CRC_AT + 4 :]
    proxy.journal_path.write_bytes(image)

    assert f"has format {newer}, and this oncegate reads format" in proxy.refusal()
    assert proxy.journal_path.read_bytes() == image


@pytest.mark.parametrize("has_journal", [False, True])
def test_a_full_disk_is_refused(lab, has_journal):
    proxy = lab.proxy(SMALL, start=has_journal)
    if has_journal:
        proxy.stop()
    image = proxy.journal_path.read_bytes() if has_journal else b""
    proxy.config["proxy"]["journal.size"] = 8 * SIZE

    log = proxy.refusal(wrapper=["prlimit", f"--fsize={4 * SIZE}"])

    assert f"cannot reserve {8 * SIZE} bytes for the journal" in log
    assert proxy.journal_path.read_bytes() == image


def test_a_read_only_folder_is_refused(lab):
    proxy = lab.proxy(SMALL, start=False)
    proxy.state_dir.mkdir(mode=0o500)

    log = proxy.refusal(wrapper=UNPRIVILEGED)

    assert f"cannot open the journal {proxy.journal_path}: Permission denied" in log


def test_a_read_only_journal_is_refused_and_keeps_its_batches(lab, cluster):
    proxy = lab.proxy(SMALL)
    crashed = crash(cluster, proxy)
    proxy.journal_path.chmod(0o400)

    log = proxy.refusal(wrapper=UNPRIVILEGED)

    assert f"cannot open the journal {proxy.journal_path}: Permission denied" in log
    proxy.journal_path.chmod(0o600)
    assert_recovers(lab, proxy, crashed.sender)
