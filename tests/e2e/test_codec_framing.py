"""The proxy takes the same odd framings of a compressed batch as a broker, and the same records."""

import gzip
import struct

import lz4.frame
import pytest
import snappy
import zstandard
from crc32c import crc32c

from rig import api, messages, old_api
from rig.compression import CODECS
from rig.records import Batch, Record
from rig.relay import Fault
from rig.wait import wait_for
from rig.wire import Api, Connection, Writer

HEADER_SIZE = 61
SKIPPABLE_FRAME = struct.pack("<II", 0x184D2A50, 2) + b"ab"
TAILS = {
    "one zero": bytes(1),
    "three zeros": bytes(3),
    "four zeros": bytes(4),
    "many zeros": bytes(100),
    "text": b"and some more bytes, which are no frame at all",
    "a skippable frame": SKIPPABLE_FRAME,
}


def framings_of(codec):
    pack = CODECS[codec].compress
    return {
        "two frames": lambda plain: pack(plain[:20]) + pack(plain[20:]),
        "an empty frame first": lambda plain: pack(b"") + pack(plain),
        "an empty frame last": lambda plain: pack(plain) + pack(b""),
        "the frame twice": lambda plain: pack(plain) * 2,
        "two bytes of another frame": lambda plain: pack(plain) + pack(plain)[:2],
        "six bytes of another frame": lambda plain: pack(plain) + pack(plain)[:6],
        "most of another frame": lambda plain: pack(plain) + pack(plain)[:18],
        "zeros between frames": lambda plain: pack(plain[:20]) + bytes(16) + pack(plain[20:]),
        "a skippable frame first": lambda plain: SKIPPABLE_FRAME + pack(plain),
        "one byte short": lambda plain: pack(plain)[:-1],
        "four bytes short": lambda plain: pack(plain)[:-4],
        **{f"then {name}": lambda plain, t=tail: pack(plain) + t for name, tail in TAILS.items()},
    }


def damaged(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def lz4_frame(plain, **options):
    return lz4.frame.compress(plain, block_linked=False, **options)


def zstd_with_checksum(plain):
    return zstandard.ZstdCompressor(write_checksum=True).compress(plain)


FRAMINGS = {(codec, name): pack for codec in CODECS for name, pack in framings_of(codec).items()}
FRAMINGS |= {
    ("gzip", "a wrong size"): lambda plain: damaged(gzip.compress(plain)),
    ("lz4", "checksums"): lambda plain: lz4_frame(
        plain, content_checksum=True, block_checksum=True
    ),
    ("lz4", "a wrong checksum"): lambda plain: damaged(lz4_frame(plain, content_checksum=True)),
    ("lz4", "no room for its checksum"): lambda plain: lz4_frame(plain, content_checksum=True)[:-4],
    ("lz4", "a wrong size"): lambda plain: lz4_frame(plain * 2)[:15] + lz4_frame(plain)[15:],
    ("lz4", "a wrong header"): lambda plain: damaged(lz4_frame(plain)[:15]) + lz4_frame(plain)[15:],
    ("zstd", "a wrong checksum"): lambda plain: damaged(zstd_with_checksum(plain)),
    ("snappy-xerial", "then half a header"): lambda plain: (
        CODECS["snappy-xerial"].compress(plain) + b"\x82SNAils and other bytes"
    ),
    ("snappy-xerial", "an empty block"): lambda plain: (
        CODECS["snappy-xerial"].compress(plain) + struct.pack(">i", 1) + snappy.compress(b"")
    ),
}
# Kafka is known to store these.
COMMON = [
    ("snappy-xerial", "two frames"),
    ("gzip", "then many zeros"),
    ("lz4", "then many zeros"),
]


def values_of(framing):
    return [f"{framing} {number}".encode() for number in range(3)]


def batch_in(framing):
    plain = Batch([Record(value) for value in values_of(framing)]).encode()
    attributes = struct.pack(">h", CODECS[framing[0]].number)
    covered = attributes + plain[23:HEADER_SIZE] + FRAMINGS[framing](plain[HEADER_SIZE:])
    return struct.pack(">qiibI", 0, 9 + len(covered), -1, 2, crc32c(covered)) + covered


def errors_at(address, topic):
    with Connection(address) as connection:
        return {each: api.produce(connection, topic, batch_in(each)).error for each in FRAMINGS}


@pytest.fixture
def topic(cluster):
    """The broker stores what it has read without compression, so that the checker can read it."""
    return lambda: cluster.create_topic(replicas=[1], configs={"compression.type": "uncompressed"})


def test_a_batch_is_stored_if_and_only_if_a_broker_stores_it(lab, cluster, proxy, topic, measured):
    control, proxied = topic(), topic()
    direct = errors_at(cluster.brokers[1].direct, control)
    stored = [framing for framing in FRAMINGS if direct[framing] == 0]
    assert set(COMMON) < set(stored) < set(FRAMINGS)

    with Connection(proxy.address) as connection:
        taken = [f for f in stored if api.produce(connection, proxied, batch_in(f)).error == 0]
        measured("stored of those Kafka stores", f"{len(taken)} of {len(stored)}")
        assert taken == stored
        for framing in FRAMINGS.keys() - stored:
            error = api.produce(connection, proxied, batch_in(framing)).error
            assert error == api.Error.INVALID_RECORD, framing
    assert lab.log(proxied).values == lab.log(control).values


@pytest.mark.parametrize("framing", COMMON, ids=" ".join)
def test_such_batches_are_merged_with_all_their_records(lab, cluster, proxy, topic, framing):
    topic, count = topic(), 5
    with Connection(proxy.address, topic) as connection:
        assert api.produce(connection, topic, batch_in(framing)).error == 0
        with cluster.relay.stall_answers(topic, Api.PRODUCE):
            api.send_produce(connection, topic, batch_in(framing))
            cluster.relay.wait_for_fault(Fault.STALL_ANSWERS, topic)
            for _ in range(count - 2):
                api.send_produce(connection, topic, batch_in(framing))
            # The proxy has read the writes once it has passed on a request that follows them.
            connection.send(Api.METADATA, 1, Writer().count(0))
            wait_for("the Metadata request", lambda: cluster.relay.requests(Api.METADATA, topic))
        assert [api.receive_produced(connection).error for _ in range(count - 1)] == [0] * 4

    assert cluster.relay.requests(Api.PRODUCE, topic) < count
    assert lab.log(topic).values == values_of(framing) * count


def test_an_old_consumer_gets_the_records_of_such_batches(cluster, proxy):
    topic = cluster.create_topic(replicas=[1])
    with Connection(cluster.brokers[1].direct) as connection:
        for framing in COMMON:
            api.check(api.produce(connection, topic, batch_in(framing)).error)

    with Connection(proxy.broker_address(1)) as connection:
        fetched = old_api.fetch(connection, 2, topic, {0: 0})[0]
    assert [r.value for r in fetched.records] == [v for each in COMMON for v in values_of(each)]


def test_no_message_is_dropped_from_a_later_lz4_frame(lab, proxy, topic):
    """A message set has no count that would show the loss."""
    topic, pack = topic(), CODECS["lz4"].compress
    frames = b"".join(pack(messages.message(1, Record(value))) for value in (b"one", b"two"))
    wrapper = messages.message(1, Record(frames + bytes(8)), CODECS["lz4"].number)

    with Connection(proxy.address) as connection:
        assert old_api.produce(connection, 2, topic, wrapper).error == 0
    assert lab.log(topic).values == [b"one", b"two"]
