#include "protocol/crc32c.h"

#include <isa-l/crc.h>

/* These are polynomials with their lowest power in the highest bit. */
#define POLYNOMIAL 0x82f63b78U
#define X_TO_THE_8 0x00800000U

uint32_t crc32c_add(uint32_t crc, struct span more)
{
	return ~crc32_iscsi((uint8_t *)more.data, (int)more.len, ~crc);
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= -(a >> 31) & b;
		b = b >> 1 ^ (-(b & 1) & POLYNOMIAL);
	}
	return product;
}

/* What a difference between two CRCs becomes when the same `len` bytes follow both. */
static uint32_t carry_over(uint32_t difference, size_t len)
{
	for (uint32_t factor = X_TO_THE_8; len; len >>= 1, factor = multiply(factor, factor)) {
		if (len & 1)
			difference = multiply(difference, factor);
	}
	return difference;
}

uint32_t crc32c_join(uint32_t crc, struct checksummed more)
{
	if (more.bytes.len <= CRC32C_PASS_MAX)
		return crc32c_add(crc, more.bytes);
	return carry_over(crc, more.bytes.len) ^ more.crc;
}

uint32_t crc32c_replace(uint32_t crc, struct span before, struct span after, size_t rest)
{
	return crc ^ carry_over(crc32c_add(0, before) ^ crc32c_add(0, after), rest);
}
