/*
 * CRC-32C of bytes that have been checksummed before. The CRC is linear, so neither a change to a
 * few bytes nor a prefix needs another pass over the rest. A wrong CRC stays wrong.
 */
#ifndef PROTOCOL_CRC32C_H
#define PROTOCOL_CRC32C_H

#include "protocol/wire.h"

/* Below this, another pass is faster than the arithmetic. */
#define CRC32C_PASS_MAX 32768

struct checksummed {
	struct span bytes;
	uint32_t crc;
};

/* The CRC of the bytes that had `crc`, followed by `more`. That of no bytes is 0. */
uint32_t crc32c_add(uint32_t crc, struct span more);
uint32_t crc32c_join(uint32_t crc, struct checksummed more);
/* The CRC after `before` has become `after`, which is as long, with `rest` bytes behind it. */
uint32_t crc32c_replace(uint32_t crc, struct span before, struct span after, size_t rest);

#endif
