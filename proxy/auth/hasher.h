/* Threads that hash passwords, which takes milliseconds that no worker can spare. */
#ifndef PROXY_AUTH_HASHER_H
#define PROXY_AUTH_HASHER_H

#include "proxy/auth/scram.h"
#include "proxy/net/loop.h"

/* How many client logins can wait. The proxy's own logins are urgent, and never wait for those. */
#define HASHINGS_MAX 4096

/* Called on the thread of the loop that asked. The hashing is gone afterwards. */
typedef void hashing_done(void *owner, const struct scram_keys *keys);

struct hashing_request {
	struct loop *loop;
	const struct scram_salt *salt;
	struct span password; /* it is copied */
	bool urgent;
	hashing_done *done;
	void *owner;
};

/* Starts the threads. Returns NULL and sets `why` if the system refuses one. */
struct hasher *hasher_new(struct reason *why);
/* All hashings must be done or cancelled. */
void hasher_free(struct hasher *hasher);

/* NULL if too many are waiting, unless it is urgent. */
struct hashing *hashing_start(struct hasher *hasher, struct hashing_request request);
/* Accepts NULL. */
void hashing_cancel(struct hashing *hashing);

#endif
