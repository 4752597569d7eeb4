/* With routing = sni, advertised.host is a pattern that gives each broker a name. */
#ifndef PROXY_CONFIG_SNI_H
#define PROXY_CONFIG_SNI_H

#include "proxy/config/config.h"

/* In place of a broker's ID. The first has the word "bootstrap" where the ID would be. */
#define SNI_BOOTSTRAP (-1)
#define SNI_UNKNOWN (-2)

struct sni_host {
	char text[HOST_SIZE + sizeof("2147483647")];
};

MUST_CHECK bool sni_check(const struct listener_config *listener, struct reason *why);
struct sni_host sni_host_of(const struct listener_config *listener, int32_t broker);
int32_t sni_broker_of(const struct listener_config *listener, const char *host);

#endif
