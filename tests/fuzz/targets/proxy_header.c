/* Input: the first bytes of a connection. */
#include "protocol/proxy_header.h"

#include "tests/fuzz/fuzz.h"

#define AT_FAMILY 13

static void check_source(const struct proxy_header *header, const uint8_t *bytes)
{
	bool is_ipv4 = bytes[AT_FAMILY] >> 4 == 1;
	size_t size = is_ipv4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	const uint8_t *source = bytes + PROXY_HEADER_MIN_SIZE, *port = source + 2 * size;

	assert(port + 2 * sizeof(header->port) <= bytes + header->size);
	assert(!is_ipv4 || IN6_IS_ADDR_V4MAPPED(&header->ip));
	assert(memcmp(header->ip.s6_addr + sizeof(header->ip) - size, source, size) == 0);
	assert(header->port == (port[0] << 8 | port[1]));
}

/* A header may arrive in pieces, and none of them may be refused or give an address. */
static void check_piece(const struct proxy_header *whole, struct span piece)
{
	struct cursor in = cursor_over(piece);
	struct proxy_header header;
	bool read = proxy_header_read(&in, &header);

	assert(read && header.size == whole->size);
	assert(header.has_source == (whole->has_source && piece.len >= whole->size));
}

void fuzz(struct cursor *input)
{
	struct span bytes = {input->at, cursor_left(input)};
	struct proxy_header header;

	if (!proxy_header_read(input, &header))
		return;
	assert(header.size >= PROXY_HEADER_MIN_SIZE && header.size <= PROXY_HEADER_MAX_SIZE);
	if (header.size > bytes.len) {
		assert(!header.has_source);
		return;
	}
	if (header.has_source)
		check_source(&header, bytes.data);
	check_piece(&header, (struct span){bytes.data, PROXY_HEADER_MIN_SIZE});
	check_piece(&header,
	            (struct span){bytes.data, MAX(header.size - 1, PROXY_HEADER_MIN_SIZE)});
	check_piece(&header, (struct span){bytes.data, header.size});
}

void make_seeds(void)
{
	struct span ipv4 = LITERAL("\x21\x11\0\14"
	                           "\300\0\2\1\300\0\2\2\1\2\3\4");
	struct sink bytes = {0};

	sink_put(&bytes, ipv4.data, ipv4.len);
	add_seed(LITERAL(PROXY_SIGNATURE), &bytes);
}
