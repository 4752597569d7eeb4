#include "proxy/core/record/client_key.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#define ID_SHOWN 128

struct span client_key_make(struct client_key *key, const struct in6_addr *ip,
                            const char *principal, struct span client_id)
{
	size_t principal_len = strlen(principal);
	uint8_t *at = mempcpy(key->bytes, ip, sizeof(*ip));

	assert(principal_len <= PRINCIPAL_MAX_LEN && client_id.len <= CLIENT_ID_MAX_LEN);
	*at++ = (uint8_t)principal_len;
	at = mempcpy(at, principal, principal_len);
	if (client_id.len > 0)
		at = mempcpy(at, client_id.data, client_id.len);
	return (struct span){key->bytes, (size_t)(at - key->bytes)};
}

bool client_key_is_at(struct span key, const struct in6_addr *ip)
{
	return memcmp(key.data, ip, sizeof(*ip)) == 0;
}

struct ip_text client_key_address(struct span key)
{
	struct in6_addr ip;

	memcpy(&ip, key.data, sizeof(ip));
	return ip_format(&ip);
}

struct span client_key_principal(struct span key)
{
	struct cursor in = cursor_over(key);

	cursor_take(&in, sizeof(struct in6_addr));
	return cursor_take(&in, (uint8_t)cursor_int8(&in));
}

struct span client_key_host(struct span key)
{
	return (struct span){key.data, key.len - client_key_id(key).len};
}

struct span client_key_id(struct span key)
{
	struct cursor in = cursor_over(key);

	cursor_take(&in, sizeof(struct in6_addr));
	cursor_take(&in, (uint8_t)cursor_int8(&in));
	return cursor_rest(&in);
}

bool client_key_is_valid(struct span key)
{
	struct span id = client_key_id(key);

	return id.data && id.len <= CLIENT_ID_MAX_LEN;
}

struct client_text client_key_format(struct span key)
{
	struct span id = client_key_id(key), principal = client_key_principal(key);
	struct client_text out;

	id.len = MIN(id.len, ID_SHOWN);
	snprintf(out.text, sizeof(out.text), "client %s \"%.*s\"%s%.*s",
	         client_key_address(key).text, SPAN_ARGS(id), principal.len ? " as " : "",
	         SPAN_ARGS(principal));
	return out;
}
