#include "proxy/base/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAPPED_PREFIX_SIZE 12
#define IP_BITS 128

static const struct in6_addr any_ipv4 = {.s6_addr = {[10] = 0xff, [11] = 0xff}};

bool address_parse(const char *text, struct address *address, struct reason *why)
{
	const char *colon = strrchr(text, ':'), *host = text;
	char *end;

	if (strstr(text, "://"))
		return fail(why, "\"%s\" is a URL; write HOST:PORT", text);
	if (!colon || colon == text || strchr(colon, ']'))
		return fail(why, "\"%s\" is not HOST:PORT", text);

	size_t len = (size_t)(colon - text);
	if (text[0] == '[' && colon[-1] == ']') {
		host++;
		len -= 2;
	} else if (memchr(text, ':', len)) {
		return fail(why, "\"%s\" is not HOST:PORT; an IPv6 address goes in brackets", text);
	}
	if (len == 0 || len >= HOST_SIZE || strcspn(host, " \t\"',[]") < len)
		return fail(why, "\"%s\" has no valid host", text);

	long port = strtol(colon + 1, &end, 10);
	if (*end || port < 1 || port > UINT16_MAX)
		return fail(why, "\"%s\" needs a port from 1 to 65535", text);
	snprintf(address->host, sizeof(address->host), "%.*s", (int)len, host);
	address->port = (uint16_t)port;
	return true;
}

struct address_text address_format(const char *host, int port)
{
	struct address_text out;

	snprintf(out.text, sizeof(out.text), strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
	return out;
}

static bool ip_of(const char *host, struct in6_addr *ip)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST}, *found;

	if (getaddrinfo(host, NULL, &hints, &found) != 0)
		return false;
	*ip = endpoint_of(found->ai_addr).ip;
	freeaddrinfo(found);
	return true;
}

bool address_equal(const struct address *a, const struct address *b)
{
	return a->port == b->port && strcmp(a->host, b->host) == 0;
}

bool host_is_wildcard(const char *host)
{
	struct in6_addr ip;

	return ip_of(host, &ip) &&
	       (IN6_IS_ADDR_UNSPECIFIED(&ip) || IN6_ARE_ADDR_EQUAL(&ip, &any_ipv4));
}

bool host_is_loopback(const char *host)
{
	struct in6_addr ip;

	if (!ip_of(host, &ip))
		return strcasecmp(host, "localhost") == 0;
	return IN6_IS_ADDR_LOOPBACK(&ip) ||
	       (IN6_IS_ADDR_V4MAPPED(&ip) && ip.s6_addr[MAPPED_PREFIX_SIZE] == IN_LOOPBACKNET);
}

struct endpoint endpoint_of(const struct sockaddr *socket_address)
{
	if (socket_address->sa_family == AF_INET6) {
		const struct sockaddr_in6 *six = (const void *)socket_address;

		return (struct endpoint){six->sin6_addr, ntohs(six->sin6_port)};
	}

	const struct sockaddr_in *four = (const void *)socket_address;
	struct endpoint endpoint = {any_ipv4, ntohs(four->sin_port)};
	memcpy(endpoint.ip.s6_addr + MAPPED_PREFIX_SIZE, &four->sin_addr, sizeof(four->sin_addr));
	return endpoint;
}

struct ip_text ip_format(const struct in6_addr *ip)
{
	struct ip_text out;

	if (IN6_IS_ADDR_V4MAPPED(ip))
		inet_ntop(AF_INET, ip->s6_addr + MAPPED_PREFIX_SIZE, out.text, sizeof(out.text));
	else
		inet_ntop(AF_INET6, ip, out.text, sizeof(out.text));
	return out;
}

/* inet_pton() refuses what other parsers take for octal or for a short form, such as 10.1. */
bool range_parse(const char *text, struct ip_range *range, struct reason *why)
{
	char *copy = xstrdup(text), *bits = copy, *host = strsep(&bits, "/"), *end = NULL;
	bool six = strchr(host, ':');
	int first_bit = six ? 0 : MAPPED_PREFIX_SIZE * NBBY;
	long count = bits ? strtol(bits, &end, 10) : IP_BITS - first_bit;

	range->ip = any_ipv4;
	bool ok =
	    inet_pton(six ? AF_INET6 : AF_INET, host, range->ip.s6_addr + first_bit / NBBY) == 1 &&
	    (!bits || (end != bits && !*end)) && count >= 0 && count <= IP_BITS - first_bit;
	range->bits = ok ? first_bit + (int)count : 0;
	free(copy);
	return ok || fail(why, "\"%s\" is not an address or a range, such as 192.0.2.0/24", text);
}

struct address_text range_format(const struct ip_range *range)
{
	bool four = IN6_IS_ADDR_V4MAPPED(&range->ip);
	struct address_text out;

	snprintf(out.text, sizeof(out.text), "%s/%d", ip_format(&range->ip).text,
	         range->bits - (four ? MAPPED_PREFIX_SIZE * NBBY : 0));
	return out;
}

bool ranges_contain(const range_list *ranges, const struct in6_addr *ip)
{
	EACH(range, *ranges) {
		int whole = range->bits / NBBY, rest = range->bits % NBBY;

		if (memcmp(ip, &range->ip, (size_t)whole) == 0 &&
		    (rest == 0 ||
		     (ip->s6_addr[whole] ^ range->ip.s6_addr[whole]) >> (NBBY - rest) == 0))
			return true;
	}
	return false;
}
