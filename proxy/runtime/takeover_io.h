/* Sends the requests of one client's takeovers, and reports what comes of them. */
#ifndef PROXY_RUNTIME_TAKEOVER_IO_H
#define PROXY_RUNTIME_TAKEOVER_IO_H

#include "proxy/core/fleet/takeover.h"
#include "proxy/runtime/producer_io.h"

struct takeover_table {
	struct producer_io *io;
	struct takeover_setup setup; /* the owner sets it before the first write */
	struct takeover_io *takeovers;
	bool found_unsettled; /* by the last claim, or by takeover_has_unsettled() on any partition
	                       */
};

/* As takeover_allows(), for the write's partition. */
MUST_CHECK bool takeover_table_allows(struct takeover_table *table,
                                      const struct partition_write *write, msec now);
void takeover_table_note_stored(struct takeover_table *table, const struct partition_queue *queue,
                                msec now);
/* Forgets the predecessor. */
void takeover_table_clear(struct takeover_table *table);

#endif
