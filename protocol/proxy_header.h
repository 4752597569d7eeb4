/* Version 2 of the PROXY protocol, by which a load balancer says whose connection it carries. */
#ifndef PROTOCOL_PROXY_HEADER_H
#define PROTOCOL_PROXY_HEADER_H

#include <netinet/in.h>

#include "protocol/wire.h"

#define PROXY_HEADER_MIN_SIZE 16
#define PROXY_HEADER_MAX_SIZE 4096
#define PROXY_SIGNATURE "\r\n\r\n\0\r\nQUIT\n"

struct proxy_header {
	size_t size;
	bool has_source;    /* not for the balancer's own connections */
	struct in6_addr ip; /* IPv4 is mapped */
	uint16_t port;
};

/*
 * Takes the first PROXY_HEADER_MIN_SIZE bytes or more. The header is complete if they are at least
 * header->size. A failure leaves its reason in the cursor.
 */
MUST_CHECK bool proxy_header_read(struct cursor *in, struct proxy_header *header);

#endif
