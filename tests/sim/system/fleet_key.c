/* Takes the place of proxy/auth/fleet_key.c. Without contexts, links between instances are plain.
 */
#include "proxy/auth/fleet_key.h"

#include <xxhash.h>

void fleet_key_init(struct fleet_key *key, const char *secret, const char *fleet_name)
{
	uint64_t hash = XXH3_64bits(secret, strlen(secret));

	*key = (struct fleet_key){.seed = hash, .tag = (int64_t)~hash};
}

void fleet_key_free(struct fleet_key *key)
{
}
