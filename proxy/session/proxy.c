#include "proxy/session/proxy.h"

#include "proxy/session/worker.h"

struct worker *proxy_home(struct proxy *proxy, struct span client_key)
{
	struct span principal = client_key_principal(client_key), hashed = client_key;

	/* A passed-through user's next login must reach the worker that has its journal entries. */
	if (memchr(principal.data, PASSTHROUGH_MARK, principal.len))
		hashed = principal;
	/* A link's consumer and producer must meet, though their client.ids may differ. */
	else if (proxy->config->has_links || late_links_has(&proxy->late_links, client_key))
		hashed = client_key_host(client_key);

	size_t index = XXH3_64bits(hashed.data, hashed.len) % (size_t)proxy->workers.count;
	return &proxy->workers.items[index];
}

struct principal *proxy_principal(const struct proxy *proxy, struct span name)
{
	struct principal *principal = proxy->principals;

	while (principal && !span_equal(span_of(principal->config->name), name))
		principal = principal->next;
	return principal;
}
