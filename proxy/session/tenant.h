/* One worker's state for one Kafka user: connections, producers and gates. None of it is shared. */
#ifndef PROXY_SESSION_TENANT_H
#define PROXY_SESSION_TENANT_H

#include "proxy/runtime/gate_table.h"
#include "proxy/runtime/producer_table.h"
#include "proxy/session/key_reader.h"
#include "proxy/session/login.h"

struct tenant {
	struct worker *worker;
	struct upstream upstream;
	struct producer_table producers;
	struct key_reader key_reader;
	struct gate_table gates;
	char *password; /* of a user that is passed through */
	msec password_accepted_at;
	atomic_uint sessions;
	struct timer sweep;
	UT_hash_handle hh;
	char name[PRINCIPAL_MAX_LEN + 1];
};

/*
 * Finds or creates the tenant. `name` is a principal's name; for a passed-through user, that is
 * followed by PASSTHROUGH_MARK and the user's name. An unknown name, from an old journal, gets a
 * tenant that is locked out.
 */
struct tenant *tenant_get(struct worker *worker, struct span name);
/* Takes a password or token that the cluster has accepted, unless it has accepted another since. */
void tenant_unlock(struct tenant *tenant, const struct login *login, msec now);
/* Picks up the principal's password and the [group] sections after a reload. */
void tenant_renew(struct tenant *tenant);
bool tenant_busy(const struct tenant *tenant);
/* The tenant's sessions must be gone, and its gate table stopped. */
void tenant_free(struct tenant *tenant);

#endif
