/*
 * The four compression codecs, framed as Kafka frames them. A batch may be passed on unchanged or
 * built anew, so what is read from it must be what a broker reads, whatever follows its first
 * frame.
 */
#ifndef PROTOCOL_CODEC_H
#define PROTOCOL_CODEC_H

#include "protocol/wire.h"

enum codec {
	CODEC_NONE,
	CODEC_GZIP,
	CODEC_SNAPPY,
	CODEC_LZ4,
	CODEC_ZSTD,
	CODEC_COUNT,
};

enum inflated {
	INFLATED,
	INFLATE_CORRUPT,
	INFLATE_TOO_LARGE,
};

/* Fills the empty sink `out` with at most `limit` bytes. Snappy may be raw or xerial. */
MUST_CHECK enum inflated codec_inflate(enum codec codec, struct span in, size_t limit,
                                       struct sink *out);

/*
 * The same for lz4 in a message set. That has no count to show that messages are missing, so all
 * frames are read. In format 0, most writers get the header's checksum wrong.
 */
MUST_CHECK enum inflated codec_inflate_old_lz4(struct span bytes, bool checks_header, size_t limit,
                                               struct sink *out);

/* Appends to `out`, in a form that every client reads. Failure shows in out->failed. */
void codec_deflate(enum codec codec, struct span in, struct sink *out);

#endif
