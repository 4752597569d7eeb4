/* Input: a codec, a limit, and bytes, which serve both as compressed ones and as plain ones. */
#include "protocol/codec.h"

#include "tests/fuzz/fuzz.h"

#define OLD_LZ4 CODEC_COUNT

static enum inflated inflate(unsigned framing, struct span packed, size_t limit, struct sink *out)
{
	sink_free(out);
	return framing == OLD_LZ4 ? codec_inflate_old_lz4(packed, false, limit, out)
	                          : codec_inflate(framing, packed, limit, out);
}

static void deflate(unsigned framing, struct span plain, struct sink *out)
{
	codec_deflate(framing == OLD_LZ4 ? CODEC_LZ4 : framing, plain, out);
}

/* The limit is exact. */
static void check_inflates_to(unsigned framing, struct span packed, struct span plain)
{
	struct sink out = {0};

	assert(inflate(framing, packed, plain.len, &out) == INFLATED);
	assert(span_equal(sink_span(&out), plain));
	assert(plain.len == 0 ||
	       inflate(framing, packed, plain.len - 1, &out) == INFLATE_TOO_LARGE);
	sink_free(&out);
}

void fuzz(struct cursor *input)
{
	unsigned framing = 1 + choose(input, OLD_LZ4);
	size_t limit = INFLATE_LIMIT >> choose(input, 18);
	struct span bytes = cursor_rest(input);
	struct sink plain = {0}, packed = {0};

	if (input->error)
		return;
	if (inflate(framing, bytes, limit, &plain) == INFLATED) {
		assert(plain.len <= limit);
		check_inflates_to(framing, bytes, sink_span(&plain));
	}
	deflate(framing, bytes, &packed);
	check_inflates_to(framing, sink_span(&packed), bytes);
	sink_free(&plain);
	sink_free(&packed);
}

void make_seeds(void)
{
	for (unsigned framing = 1; framing <= OLD_LZ4; framing++) {
		struct sink packed = {0};

		deflate(framing, LITERAL("again and again and again and again"), &packed);
		deflate(framing, LITERAL("a second frame"), &packed);
		add_seed(OPTIONS(framing - 1, 0), &packed);
		deflate(framing, LITERAL("again and again and again and again"), &packed);
		add_seed(OPTIONS(framing - 1, 0), &packed);
	}
}
