/*
 * A link's consumer and producer must meet on one worker. A proxy that starts with a [group] sees
 * to that by leaving the client.id out of every client's hash. If the first [group] comes by a
 * reload, that would move all producers away from their histories. So then only the clients that
 * turn out to belong to a link are hashed in that way, and this table has them. All threads share
 * it.
 */
#ifndef PROXY_SESSION_LATE_LINKS_H
#define PROXY_SESSION_LATE_LINKS_H

#include <pthread.h>
#include <stdatomic.h>

#include "protocol/messages/produce.h"
#include "proxy/session/request.h"

/* With this many, all clients count. */
#define LATE_LINKS_MAX 10000

struct late_links {
	pthread_mutex_t lock;
	struct late_client *clients;
	atomic_uint count; /* it only grows, so a session can tell that its home may have changed */
};

bool late_links_has(struct late_links *links, struct span client_key);
void late_links_free(struct late_links *links);

/* Adds the client if the request names a group that has a section. */
void late_links_note_request(struct request *req);
/* Adds the client if the write may be an output. Returns whether it is new. */
bool late_links_note_write(struct request *req, const struct produce_request *request);

#endif
