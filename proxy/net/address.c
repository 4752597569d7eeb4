#include "proxy/net/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAPPED_PREFIX_SIZE 12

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

bool host_is_wildcard(const char *host)
{
	static const struct in6_addr any_ipv4 = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST}, *found;

	if (getaddrinfo(host, NULL, &hints, &found) != 0)
		return false;
	struct in6_addr ip = endpoint_of(found->ai_addr).ip;
	freeaddrinfo(found);
	return IN6_IS_ADDR_UNSPECIFIED(&ip) || IN6_ARE_ADDR_EQUAL(&ip, &any_ipv4);
}

struct endpoint endpoint_of(const struct sockaddr *socket_address)
{
	if (socket_address->sa_family == AF_INET6) {
		const struct sockaddr_in6 *six = (const void *)socket_address;

		return (struct endpoint){six->sin6_addr, ntohs(six->sin6_port)};
	}

	const struct sockaddr_in *four = (const void *)socket_address;
	struct endpoint endpoint = {{.s6_addr = {[10] = 0xff, [11] = 0xff}}, ntohs(four->sin_port)};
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
