#include "protocol/codec.h"

#define ZLIB_CONST

#include <lz4frame.h>
#include <snappy-c.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>
#include <zlib.h>
#include <zstd.h>

#define GZIP_WINDOW (MAX_WBITS + 16)
#define GZIP_MEMORY_LEVEL 8
/* Java takes what follows a member for another only if it is longer than a header and a trailer. */
#define GZIP_FRAMING_SIZE 18
#define LZ4_MAGIC_SIZE 4
#define LZ4_HAS_DICTIONARY 0x01
#define LZ4_HAS_CHECKSUM 0x04
#define LZ4_HAS_SIZE 0x08
/* Its longest copy is 64 bytes, and takes 3. */
#define SNAPPY_MAX_RATIO 22
#define XERIAL_MAGIC_SIZE 8
#define XERIAL_BLOCK_SIZE ((size_t)32 << 10)

static const uint8_t gzip_magic[] = {0x1f, 0x8b, Z_DEFLATED};
static const uint8_t lz4_magic[LZ4_MAGIC_SIZE] = {0x04, 0x22, 0x4d, 0x18};
static const uint8_t xerial_header[] = {0x82, 'S', 'N', 'A', 'P', 'P', 'Y', 0,
                                        0,    0,   0,   1,   0,   0,   0,   1};

static bool starts_with(const struct cursor *in, const uint8_t *magic, size_t len)
{
	return cursor_left(in) >= len && memcmp(in->at, magic, len) == 0;
}

/* One call of a streaming decompressor. It advances `in` and `out` by what it used. */
enum step {
	STEP_GOES_ON,
	STEP_DONE,
	STEP_FAILED,
};
typedef enum step step_fn(void *state, struct cursor *in, struct sink *out, size_t room);

static enum inflated inflate_stream(step_fn *step, void *state, struct cursor *in, size_t limit,
                                    struct sink *out)
{
	size_t guess = cursor_left(in) * 4 + 1024;

	for (;;) {
		/* One byte past the limit tells a full output from one that is too large. */
		size_t room = MIN(MAX(out->len, guess), limit + 1 - out->len);
		size_t left = cursor_left(in), filled = out->len;

		if (!sink_room(out, room))
			return INFLATE_TOO_LARGE;
		enum step result = step(state, in, out, room);
		if (out->len > limit)
			return INFLATE_TOO_LARGE;
		if (result == STEP_DONE)
			return INFLATED;
		if (result == STEP_FAILED || (cursor_left(in) == left && out->len == filled))
			return INFLATE_CORRUPT;
	}
}

/* Members may follow one another, and other bytes after a member are ignored. */
static enum step gzip_step(void *state, struct cursor *in, struct sink *out, size_t room)
{
	z_stream *z = state;

	z->next_in = in->at;
	z->avail_in = (uInt)cursor_left(in);
	z->next_out = out->data + out->len;
	z->avail_out = (uInt)room;
	int result = inflate(z, Z_NO_FLUSH);
	in->at = z->next_in;
	out->len += room - z->avail_out;
	if (result != Z_STREAM_END)
		return result == Z_OK ? STEP_GOES_ON : STEP_FAILED;
	if (cursor_left(in) <= GZIP_FRAMING_SIZE ||
	    !starts_with(in, gzip_magic, sizeof(gzip_magic)))
		return STEP_DONE;
	return inflateReset(z) == Z_OK ? STEP_GOES_ON : STEP_FAILED;
}

static enum inflated gzip_inflate(struct span bytes, size_t limit, struct sink *out)
{
	struct cursor in = cursor_over(bytes);
	z_stream z = {0};

	if (inflateInit2(&z, GZIP_WINDOW) != Z_OK)
		return INFLATE_TOO_LARGE;
	enum inflated result = inflate_stream(gzip_step, &z, &in, limit, out);
	inflateEnd(&z);
	return result;
}

static bool gzip_deflate(struct span in, struct sink *out)
{
	z_stream z = {.next_in = in.data, .avail_in = (uInt)in.len};

	if (deflateInit2(&z, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, GZIP_MEMORY_LEVEL,
	                 Z_DEFAULT_STRATEGY) != Z_OK)
		return false;
	z.avail_out = (uInt)deflateBound(&z, in.len);
	z.next_out = sink_room(out, z.avail_out);
	bool done = z.next_out && deflate(&z, Z_FINISH) == Z_STREAM_END;
	out->len += z.total_out;
	deflateEnd(&z);
	return done;
}

static enum inflated snappy_inflate_block(struct span in, size_t limit, struct sink *out)
{
	size_t len;

	if (!in.data ||
	    snappy_uncompressed_length((const char *)in.data, in.len, &len) != SNAPPY_OK ||
	    len > in.len * SNAPPY_MAX_RATIO)
		return INFLATE_CORRUPT;
	char *room = len <= limit - out->len ? (char *)sink_room(out, len) : NULL;
	if (!room)
		return INFLATE_TOO_LARGE;
	if (snappy_uncompress((const char *)in.data, in.len, room, &len) != SNAPPY_OK)
		return INFLATE_CORRUPT;
	out->len += len;
	return INFLATED;
}

/*
 * Writers disagree on the version numbers after the xerial magic, so only the magic counts. Streams
 * may follow one another, and an end that is too short for a block's length is ignored.
 */
static enum inflated snappy_inflate(struct span bytes, size_t limit, struct sink *out)
{
	struct cursor in = cursor_over(bytes);
	enum inflated result = INFLATED;

	if (bytes.len < sizeof(xerial_header) ||
	    !starts_with(&in, xerial_header, XERIAL_MAGIC_SIZE))
		return snappy_inflate_block(bytes, limit, out);
	while (result == INFLATED && cursor_left(&in) >= sizeof(int32_t)) {
		if (starts_with(&in, xerial_header, XERIAL_MAGIC_SIZE))
			cursor_take(&in, sizeof(xerial_header));
		else
			result = snappy_inflate_block(cursor_nullable(&in, cursor_int32(&in)),
			                              limit, out);
	}
	return in.error ? INFLATE_CORRUPT : result;
}

static bool snappy_deflate(struct span bytes, struct sink *out)
{
	struct cursor in = cursor_over(bytes);

	sink_put(out, xerial_header, sizeof(xerial_header));
	while (cursor_left(&in) > 0) {
		struct span block = cursor_take(&in, MIN(cursor_left(&in), XERIAL_BLOCK_SIZE));
		size_t position = sink_open_length(out);
		size_t len = snappy_max_compressed_length(block.len);
		char *room = (char *)sink_room(out, len);

		if (!room || snappy_compress((const char *)block.data, block.len, room, &len))
			return false;
		out->len += len;
		sink_close_length(out, position);
	}
	return true;
}

static enum step lz4_step(void *state, struct cursor *in, struct sink *out, size_t room)
{
	size_t used = cursor_left(in);
	size_t wanted = LZ4F_decompress(state, out->data + out->len, &room, in->at, &used, NULL);

	if (LZ4F_isError(wanted))
		return STEP_FAILED;
	in->at += used;
	out->len += room;
	return wanted == 0 ? STEP_DONE : STEP_GOES_ON;
}

static uint8_t lz4_header_checksum(const uint8_t *descriptor, size_t len)
{
	return (uint8_t)(XXH32(descriptor, len, 0) >> 8);
}

/*
 * Brokers ignore a frame's content size and content checksum. liblz4 would check them, so it gets
 * a header that announces neither. Returns the frame's own flags, or -1.
 */
static int lz4_begin_frame(LZ4F_dctx *state, struct cursor *in, bool checks_header)
{
	uint8_t header[LZ4F_HEADER_SIZE_MIN];
	size_t len = LZ4F_headerSize(in->at, cursor_left(in)), used = sizeof(header);
	LZ4F_frameInfo_t ignored;

	if (!starts_with(in, lz4_magic, LZ4_MAGIC_SIZE) || LZ4F_isError(len) ||
	    len > cursor_left(in))
		return -1;

	const uint8_t *start = in->at, flags = start[LZ4_MAGIC_SIZE];
	cursor_take(in, len);
	if ((flags & LZ4_HAS_DICTIONARY) ||
	    (checks_header && start[len - 1] != lz4_header_checksum(start + LZ4_MAGIC_SIZE,
	                                                            len - LZ4_MAGIC_SIZE - 1)))
		return -1;
	memcpy(header, start, sizeof(header));
	header[LZ4_MAGIC_SIZE] &= (uint8_t) ~(LZ4_HAS_SIZE | LZ4_HAS_CHECKSUM);
	header[sizeof(header) - 1] =
	    lz4_header_checksum(header + LZ4_MAGIC_SIZE, sizeof(header) - LZ4_MAGIC_SIZE - 1);
	return LZ4F_isError(LZ4F_getFrameInfo(state, &ignored, header, &used)) ? -1 : flags;
}

static enum inflated lz4_inflate_frame(struct cursor *in, bool checks_header, size_t limit,
                                       struct sink *out)
{
	LZ4F_dctx *state;

	if (LZ4F_isError(LZ4F_createDecompressionContext(&state, LZ4F_VERSION)))
		return INFLATE_TOO_LARGE;

	int flags = lz4_begin_frame(state, in, checks_header);
	enum inflated result =
	    flags < 0 ? INFLATE_CORRUPT : inflate_stream(lz4_step, state, in, limit, out);
	LZ4F_freeDecompressionContext(state);
	if (result == INFLATED && (flags & LZ4_HAS_CHECKSUM))
		cursor_int32(in);
	return in->error ? INFLATE_CORRUPT : result;
}

/* Brokers read one frame, and ignore all that follows it. */
static enum inflated lz4_inflate(struct span bytes, size_t limit, struct sink *out)
{
	struct cursor in = cursor_over(bytes);

	return lz4_inflate_frame(&in, true, limit, out);
}

enum inflated codec_inflate_old_lz4(struct span bytes, bool checks_header, size_t limit,
                                    struct sink *out)
{
	struct cursor in = cursor_over(bytes);
	enum inflated result;

	do
		result = lz4_inflate_frame(&in, checks_header, limit, out);
	while (result == INFLATED && starts_with(&in, lz4_magic, LZ4_MAGIC_SIZE));
	return result;
}

static bool lz4_deflate(struct span in, struct sink *out)
{
	/* Brokers and Java clients refuse linked blocks, which are liblz4's default. */
	LZ4F_preferences_t preferences = {.frameInfo.blockMode = LZ4F_blockIndependent};
	size_t len = LZ4F_compressFrameBound(in.len, &preferences);
	uint8_t *room = sink_room(out, len);

	if (!room ||
	    LZ4F_isError(len = LZ4F_compressFrame(room, len, in.data, in.len, &preferences)))
		return false;
	out->len += len;
	return true;
}

struct zstd_reader {
	ZSTD_DCtx *context;
	bool has_ended_a_frame;
};

/* Frames may follow one another, and brokers let any but the first be cut short. */
static enum step zstd_step(void *state, struct cursor *in, struct sink *out, size_t room)
{
	struct zstd_reader *reader = state;
	ZSTD_inBuffer from = {in->at, cursor_left(in), 0};
	ZSTD_outBuffer to = {out->data + out->len, room, 0};
	size_t wanted = ZSTD_decompressStream(reader->context, &to, &from);

	if (ZSTD_isError(wanted))
		return STEP_FAILED;
	in->at += from.pos;
	out->len += to.pos;
	reader->has_ended_a_frame |= wanted == 0;
	return reader->has_ended_a_frame && cursor_left(in) == 0 && (wanted == 0 || to.pos < room)
	           ? STEP_DONE
	           : STEP_GOES_ON;
}

static enum inflated zstd_inflate(struct span bytes, size_t limit, struct sink *out)
{
	struct zstd_reader reader = {ZSTD_createDCtx()};
	struct cursor in = cursor_over(bytes);

	if (!reader.context)
		return INFLATE_TOO_LARGE;
	enum inflated result = inflate_stream(zstd_step, &reader, &in, limit, out);
	ZSTD_freeDCtx(reader.context);
	return result;
}

static bool zstd_deflate(struct span in, struct sink *out)
{
	size_t len = ZSTD_compressBound(in.len);
	uint8_t *room = sink_room(out, len);

	if (!room ||
	    ZSTD_isError(len = ZSTD_compress(room, len, in.data, in.len, ZSTD_CLEVEL_DEFAULT)))
		return false;
	out->len += len;
	return true;
}

static const struct {
	enum inflated (*inflate)(struct span in, size_t limit, struct sink *out);
	bool (*deflate)(struct span in, struct sink *out);
} codecs[CODEC_COUNT] = {
    [CODEC_GZIP] = {gzip_inflate, gzip_deflate},
    [CODEC_SNAPPY] = {snappy_inflate, snappy_deflate},
    [CODEC_LZ4] = {lz4_inflate, lz4_deflate},
    [CODEC_ZSTD] = {zstd_inflate, zstd_deflate},
};

enum inflated codec_inflate(enum codec codec, struct span in, size_t limit, struct sink *out)
{
	if (codec == CODEC_NONE || codec >= CODEC_COUNT)
		return INFLATE_CORRUPT;
	return codecs[codec].inflate(in, limit, out);
}

void codec_deflate(enum codec codec, struct span in, struct sink *out)
{
	if (!codecs[codec].deflate(in, out))
		out->failed = true;
}
