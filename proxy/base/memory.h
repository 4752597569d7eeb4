/*
 * The accounts behind memory.limit, shared by all threads, and the buffers that are charged to
 * them. The limit is divided so that stalled producers cannot starve consumers, nor the reverse.
 */
#ifndef PROXY_BASE_MEMORY_H
#define PROXY_BASE_MEMORY_H

#include "proxy/base/clock.h"
#include "proxy/base/util.h"

enum pool {
	POOL_REQUESTS, /* half: what clients sent, until it is stored or answered */
	POOL_ANSWERS,  /* a quarter: what brokers sent, until the client has taken it */
	POOL_TABLES,   /* a quarter: what the proxy remembers of clients and their records */
	POOL_COUNT,
};

/* Called before any thread starts. There is no limit until then. */
void memory_set_limit(size_t limit);
/* The pool's share, less what it has given up for connections. */
size_t memory_size(enum pool pool);
size_t memory_used(enum pool pool);

/* Charges always succeed. Whoever can wait asks memory_has_room() first. */
void memory_charge(enum pool pool, size_t size);
void memory_refund(enum pool pool, size_t size);
bool memory_has_room(enum pool pool, size_t size);
/* Whether over a quarter of the pool is in use. Connections then keep less for a slow peer. */
bool memory_is_tight(enum pool pool);

/* How much to ask for in an answer that may be rewritten, which a slow client keeps in memory. */
size_t memory_answer_limit(void);

/*
 * Counts what connections take by being open: their structs, events, output queues and TLS states.
 * Beyond an eighth of the limit, that comes out of the pools for requests and answers, up to a
 * third of each. The tables keep their share, since forgetting records could cost duplicates.
 */
void memory_count_connections(ptrdiff_t change);
size_t memory_of_connections(void);

/* Whether somebody has lately had to wait for the pool, so that stalled peers should be closed. */
void memory_note_wait(enum pool pool, msec now);
bool memory_contended(enum pool pool, msec now);

/* Counted references to bytes. All references to one buffer belong to one thread. */
struct buffer {
	uint8_t *data;
	size_t len;
	enum pool pool;
	unsigned references;
};

/* NULL if the system has no memory. The contents are not initialised. */
MUST_CHECK struct buffer *buffer_new(enum pool pool, size_t len);
/* Takes over the sink's bytes and empties it. NULL if the sink had failed. */
MUST_CHECK struct buffer *buffer_adopt(enum pool pool, struct sink *sink);
/* For the only reference to a buffer from buffer_new(), or for NULL. False changes nothing. */
MUST_CHECK bool buffer_resize(struct buffer **buffer, enum pool pool, size_t len);
struct buffer *buffer_ref(struct buffer *buffer);
/* Accepts NULL. */
void buffer_unref(struct buffer *buffer);
struct span buffer_span(const struct buffer *buffer);

#endif
