"""The codecs of Kafka's record batches."""

import gzip
from collections.abc import Callable
from typing import NamedTuple

import lz4.frame
import snappy
import zstandard

from rig.wire import Reader, Writer

_XERIAL_HEADER = b"\x82SNAPPY\0" + bytes([0, 0, 0, 1, 0, 0, 0, 1])
_XERIAL_BLOCK = 32 * 1024


class Codec(NamedTuple):
    number: int
    compress: Callable[[bytes], bytes]
    decompress: Callable[[bytes], bytes]


def _compress_xerial(data: bytes) -> bytes:
    framed = Writer().raw(_XERIAL_HEADER)
    for start in range(0, len(data), _XERIAL_BLOCK):
        framed.blob(snappy.compress(data[start : start + _XERIAL_BLOCK]))
    return bytes(framed.data)


def _decompress_snappy(data: bytes) -> bytes:
    if not data.startswith(_XERIAL_HEADER[:8]):
        return bytes(snappy.decompress(data))
    framed = Reader(data[len(_XERIAL_HEADER) :])
    plain = bytearray()
    while framed.remaining:
        plain += snappy.decompress(framed.blob())
    return bytes(plain)


def _compress_lz4(data: bytes) -> bytes:
    # Kafka reads only independent blocks.
    return bytes(lz4.frame.compress(data, block_linked=False, store_size=False))


def _decompress_zstd(data: bytes) -> bytes:
    return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()


# In the order of their numbers. A batch that is read back says "snappy" for either framing.
CODECS = {
    "none": Codec(0, bytes, bytes),
    "gzip": Codec(1, gzip.compress, gzip.decompress),
    "snappy": Codec(2, snappy.compress, _decompress_snappy),
    "lz4": Codec(3, _compress_lz4, lz4.frame.decompress),
    "zstd": Codec(4, zstandard.compress, _decompress_zstd),
    "snappy-xerial": Codec(2, _compress_xerial, _decompress_snappy),
}
