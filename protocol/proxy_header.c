#include "protocol/proxy_header.h"

enum {
	COMMAND_LOCAL = 0x20,
	COMMAND_PROXY = 0x21,
	FAMILY_IPV4 = 1,
	FAMILY_IPV6 = 2,
};

static void read_source(struct cursor *in, size_t ip_size, struct proxy_header *header)
{
	struct span source = cursor_take(in, ip_size);

	cursor_take(in, ip_size);
	header->port = (uint16_t)cursor_int16(in);
	cursor_int16(in);
	if (in->error || !source.data)
		return;
	header->has_source = true;
	header->ip.s6_addr[10] = header->ip.s6_addr[11] = 0xff;
	memcpy(header->ip.s6_addr + sizeof(header->ip) - ip_size, source.data, ip_size);
}

bool proxy_header_read(struct cursor *in, struct proxy_header *header)
{
	struct span signature = {(const uint8_t *)PROXY_SIGNATURE, sizeof(PROXY_SIGNATURE) - 1};

	if (!span_equal(cursor_take(in, signature.len), signature))
		cursor_fail(in, "it does not begin with a PROXY v2 header");

	int command = (uint8_t)cursor_int8(in), family = (uint8_t)cursor_int8(in) >> 4;
	size_t len = (uint16_t)cursor_int16(in);
	*header = (struct proxy_header){.size = PROXY_HEADER_MIN_SIZE + len};
	if (command != COMMAND_LOCAL && command != COMMAND_PROXY)
		cursor_fail(in, "its PROXY header has an unknown version or command");
	if (header->size > PROXY_HEADER_MAX_SIZE)
		cursor_fail(in, "its PROXY header is longer than 4096 bytes");
	if (cursor_left(in) < len || command == COMMAND_LOCAL ||
	    (family != FAMILY_IPV4 && family != FAMILY_IPV6))
		return !in->error;

	struct cursor addresses = cursor_over(cursor_take(in, len));
	read_source(&addresses,
	            family == FAMILY_IPV4 ? sizeof(struct in_addr) : sizeof(struct in6_addr),
	            header);
	if (addresses.error)
		cursor_fail(in, "its PROXY header is too short for its addresses");
	return !in->error;
}
