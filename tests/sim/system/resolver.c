#include <event2/dns.h>

#include "tests/sim/system/system.h"

struct evdns_base *evdns_base_new(struct event_base *base, int flags)
{
	return (void *)base;
}
void evdns_base_free(struct evdns_base *base, int fail)
{
}
int evdns_base_resolv_conf_parse(struct evdns_base *base, int flags, const char *const name)
{
	return 0;
}
int evdns_base_set_option(struct evdns_base *base, const char *option, const char *value)
{
	return 0;
}
struct evdns_getaddrinfo_request *evdns_getaddrinfo(struct evdns_base *base, const char *host,
                                                    const char *port,
                                                    const struct evutil_addrinfo *hints,
                                                    evdns_getaddrinfo_cb done, void *argument)
{
	struct evutil_addrinfo *found = NULL;
	int error = evutil_getaddrinfo(host, port, hints, &found);

	done(error, found, argument);
	return NULL;
}
