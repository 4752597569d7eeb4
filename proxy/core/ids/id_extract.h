/* Finds a record's message ID in its key, a header or its JSON value. */
#ifndef PROXY_CORE_IDS_ID_EXTRACT_H
#define PROXY_CORE_IDS_ID_EXTRACT_H

#include <xxhash.h>

#include "protocol/batch.h"
#include "proxy/config/config.h"

enum id_extracted {
	ID_FOUND,
	ID_MISSING, /* or null, or empty; in JSON, also anything but a string or a number */
	ID_BAD_JSON,
};

/* With ID_FOUND, `id` is set to a hash of the message ID. */
enum id_extracted id_extract(const struct id_source *source, const struct record *record,
                             uint64_t seed, XXH128_hash_t *id);

#endif
