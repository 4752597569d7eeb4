/* Hash tables: uthash, with a faster hash function than its own. */
#ifndef PROXY_BASE_TABLE_H
#define PROXY_BASE_TABLE_H

#include <xxhash.h>

#define HASH_FUNCTION(key, len, hash) ((hash) = (unsigned)XXH3_64bits(key, len))
#include <uthash.h>

/* Empties a table, and calls `destroy` on each of its items. */
#define HASH_DESTROY(table, destroy)                                                               \
	do {                                                                                       \
		__typeof__(table) item_ = (table), next_;                                          \
		HASH_CLEAR(hh, table);                                                             \
		for (; item_; item_ = next_) {                                                     \
			next_ = item_->hh.next;                                                    \
			(destroy)(item_);                                                          \
		}                                                                                  \
	} while (0)

#endif
