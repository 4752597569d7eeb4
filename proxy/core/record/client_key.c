#include "proxy/core/record/client_key.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#define ID_SHOWN 128

struct span client_key_make(struct client_key *name, const struct in6_addr *ip,
                            const char *principal, struct span client_id)
{
	size_t principal_len = strlen(principal);
	uint8_t *at = mempcpy(name->bytes, ip, sizeof(*ip));

	assert(principal_len <= PRINCIPAL_MAX_LEN && client_id.len <= CLIENT_ID_MAX_LEN);
	*at++ = (uint8_t)principal_len;
	at = mempcpy(at, principal, principal_len);
	if (client_id.len > 0)
		at = mempcpy(at, client_id.data, client_id.len);
	return (struct span){name->bytes, (size_t)(at - name->bytes)};
}

bool client_key_is_at(struct span name, const struct in6_addr *ip)
{
	return memcmp(name.data, ip, sizeof(*ip)) == 0;
}

struct span client_key_principal(struct span name)
{
	struct cursor in = cursor_over(name);

	cursor_take(&in, sizeof(struct in6_addr));
	return cursor_take(&in, (uint8_t)cursor_int8(&in));
}

struct span client_key_id(struct span name)
{
	struct cursor in = cursor_over(name);

	cursor_take(&in, sizeof(struct in6_addr));
	cursor_take(&in, (uint8_t)cursor_int8(&in));
	return cursor_rest(&in);
}

bool client_key_is_valid(struct span name)
{
	struct span id = client_key_id(name);

	return id.data && id.len <= CLIENT_ID_MAX_LEN;
}

struct client_text client_key_format(struct span name)
{
	struct span id = client_key_id(name), principal = client_key_principal(name);
	struct client_text out;
	struct in6_addr ip;

	memcpy(&ip, name.data, sizeof(ip));
	id.len = MIN(id.len, ID_SHOWN);
	snprintf(out.text, sizeof(out.text), "client %s \"%.*s\"%s%.*s", ip_format(&ip).text,
	         SPAN_ARGS(id), principal.len ? " as " : "", SPAN_ARGS(principal));
	return out;
}
