/* Parses, formats and compares host names, IP addresses and address ranges. */
#ifndef PROXY_BASE_ADDRESS_H
#define PROXY_BASE_ADDRESS_H

#include <netinet/in.h>

#include "protocol/schema.h"
#include "proxy/base/util.h"

#define HOST_SIZE 256

/* A name or a numeric address, without brackets, and a port. */
struct address {
	char host[HOST_SIZE];
	uint16_t port;
};

struct address_text {
	char text[HOST_SIZE + sizeof("[]:65535")];
};

/* Takes HOST:PORT or [IPv6]:PORT. */
MUST_CHECK bool address_parse(const char *text, struct address *address, struct reason *why);
struct address_text address_format(const char *host, int port);
bool address_equal(const struct address *a, const struct address *b);

/* Whether `host` means "every interface", which nobody can connect to. */
bool host_is_wildcard(const char *host);
/* Of names, only "localhost" counts. */
bool host_is_loopback(const char *host);

/* An end of a connection. IPv4 addresses are mapped, so a peer is the same on either stack. */
struct endpoint {
	struct in6_addr ip;
	uint16_t port;
};

struct ip_text {
	char text[INET6_ADDRSTRLEN];
};

struct endpoint endpoint_of(const struct sockaddr *socket_address);
struct ip_text ip_format(const struct in6_addr *ip);

struct ip_range {
	struct in6_addr ip;
	int bits; /* of the mapped address */
};

typedef ARRAY_OF(struct ip_range) range_list;

/* Takes ADDRESS or ADDRESS/BITS. */
MUST_CHECK bool range_parse(const char *text, struct ip_range *range, struct reason *why);
struct address_text range_format(const struct ip_range *range);
bool ranges_contain(const range_list *ranges, const struct in6_addr *ip);

#endif
