#include "proxy/config/sni.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ID_MARK "{id}"

bool sni_check(const struct listener_config *listener, struct reason *why)
{
	const char *pattern = listener->advertised_host ? listener->advertised_host : "";
	const char *mark = strcasestr(pattern, ID_MARK);

	if (listener->routing != ROUTING_SNI)
		return !mark || fail(why, ID_MARK " in advertised.host is only for routing = sni");
	if (!(listener->protocol & USES_TLS))
		return fail(why, "routing = sni needs security.protocol = SSL or SASL_SSL; without "
		                 "TLS, use routing = single");
	if (!mark || strchr(pattern, '{') != mark || strchr(mark + 1, '{'))
		return fail(why, "routing = sni needs " ID_MARK
		                 " once in advertised.host, such as broker-" ID_MARK
		                 ".gate.example.com");
	return true;
}

static size_t prefix_len(const struct listener_config *listener)
{
	return strcspn(listener->advertised_host, "{");
}

struct sni_host sni_host_of(const struct listener_config *listener, int32_t broker)
{
	const char *pattern = listener->advertised_host;
	char id[sizeof("-2147483648")] = "bootstrap";
	struct sni_host host;

	if (broker >= 0)
		snprintf(id, sizeof(id), "%d", broker);
	snprintf(host.text, sizeof(host.text), "%.*s%s%s", (int)prefix_len(listener), pattern, id,
	         pattern + prefix_len(listener) + strlen(ID_MARK));
	return host;
}

int32_t sni_broker_of(const struct listener_config *listener, const char *host)
{
	size_t others = strlen(listener->advertised_host) - strlen(ID_MARK);
	char digits[sizeof("2147483647")];

	if (strcasecmp(host, sni_host_of(listener, SNI_BOOTSTRAP).text) == 0)
		return SNI_BOOTSTRAP;
	if (strlen(host) <= others)
		return SNI_UNKNOWN;
	snprintf(digits, sizeof(digits), "%.*s", (int)(strlen(host) - others),
	         host + prefix_len(listener));

	long long broker = strtoll(digits, NULL, 10);
	return broker >= 0 && broker <= INT32_MAX &&
	               strcasecmp(host, sni_host_of(listener, (int32_t)broker).text) == 0
	           ? (int32_t)broker
	           : SNI_UNKNOWN;
}
