/*
 * The journal keeps what must outlive the process, in a block of memory that the caller has mapped
 * from a file. All threads share it. It does no I/O, and does not know what its items mean.
 *
 * It has two areas. An in-flight batch takes a slot of blocks wherever there is room, and keeps it
 * until it is freed, so a stuck batch pins only its own space. Other items are appended to a ring,
 * and last until newer ones overwrite them. Every change takes effect with one final store, so the
 * process may die between any two instructions.
 *
 * layout.h has the format.
 */
#ifndef PROXY_CORE_JOURNAL_JOURNAL_H
#define PROXY_CORE_JOURNAL_JOURNAL_H

#include <pthread.h>
#include <stdatomic.h>

#include "protocol/crc32c.h"
#include "protocol/schema.h"
#include "proxy/base/clock.h"
#include "proxy/base/util.h"

#define JOURNAL_FORMAT 1
#define JOURNAL_BLOCK KIB
#define JOURNAL_MIN_SIZE (32 * KIB)
#define JOURNAL_ID_SIZE 128

struct journal_identity {
	uint64_t seed; /* of the fingerprints in it */
	char boot[JOURNAL_ID_SIZE];
	char cluster[JOURNAL_ID_SIZE]; /* empty until the cluster has been reached */
};

struct journal {
	pthread_mutex_t lock;
	uint8_t *image;
	size_t size;
	struct journal_identity identity;
	atomic_uint_fast64_t last_serial;

	uint8_t *directory, *blocks;
	size_t block_count, blocks_used;
	struct extent *free_extents;

	uint8_t *ring;
	size_t ring_size;
	uint64_t tail, head; /* in bytes ever written; modulo ring_size, offsets in the ring */
};

/* The blocks of one in-flight batch; none if `count` is 0. */
struct journal_slot {
	uint32_t first, count;
};

struct journal_item {
	msec time;
	struct span body;
	struct journal_slot slot; /* of a batch */
	bool acked;               /* of a ring item */
};

enum journal_condition {
	JOURNAL_SOUND,
	JOURNAL_REBOOTED, /* the system may have gone down before it wrote all of it */
	JOURNAL_DAMAGED,
	JOURNAL_TOO_NEW,
};

/* What an image holds. The bodies are copies, so the image may change afterwards. */
struct journal_contents {
	enum journal_condition condition;
	struct reason problem;
	bool identified;
	struct journal_identity identity;
	ARRAY_OF(struct journal_item) ring_items, batches; /* ring items are oldest first */

	/* Whoever keeps the IDs of the items' topics may set these; see topic_ids_get(). */
	struct uuid (*topic_id)(void *topic_ids, const char *topic, msec *since);
	void *topic_ids;
};

/* Reads an image, however damaged. The ring's items from before `ring_since` are left out. */
void journal_scan(struct span image, const char *boot, msec ring_since,
                  struct journal_contents *contents);
void journal_contents_free(struct journal_contents *contents);

/* Starts an empty journal, whatever the image held. */
void journal_create(struct journal *journal, uint8_t *image, size_t size,
                    const struct journal_identity *identity);
/* Continues a sound journal. The batches in `contents` keep their slots. */
void journal_resume(struct journal *journal, uint8_t *image, size_t size,
                    const struct journal_contents *contents);
void journal_close(struct journal *journal);

/* Whether a batch of this size could ever get a slot. */
bool journal_can_fit(const struct journal *journal, size_t len);
/*
 * Stores the two parts as one body. False if that has to wait. `blocks_in_use` is what the producer
 * has already: the fuller the area, the less that may be.
 */
MUST_CHECK bool journal_put_batch(struct journal *journal, msec time, struct span first,
                                  struct checksummed second, size_t blocks_in_use,
                                  struct journal_slot *slot);
void journal_free_slot(struct journal *journal, struct journal_slot slot);

/*
 * Appends an item to the ring, and returns its position. An item that is too large empties the ring
 * instead and returns 0, since no item may be read back without all that followed it.
 */
uint64_t journal_append(struct journal *journal, msec time, struct span body, bool acked);
/* Does nothing if the item has been overwritten. */
void journal_set_acked(struct journal *journal, uint64_t position);

#endif
