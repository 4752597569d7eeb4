/* Reads one shard's claims from the fleet's topic, and appends this instance's. */
#ifndef PROXY_FLEET_SHARD_LOG_H
#define PROXY_FLEET_SHARD_LOG_H

#include "proxy/cluster/partition_request.h"
#include "proxy/fleet/view.h"

struct shard_log {
	struct fleet *fleet;
	int index;
	struct claim_table table;
	struct uuid topic_id;
	int64_t position; /* -1 until the first offset has been found */
	int64_t end;      /* from before that search */

	struct partition_request *request;
	msec sent_at, not_before;
	msec announce_at;   /* NEVER once this home has appended a claim */
	msec failing_since; /* or 0 */
	msec read_at;       /* when the last Fetch was sent that reached the end; 0 if none has */
	bool must_read;     /* for the owner to set too */
	bool is_overtaken;  /* a later generation has appended a claim since the first reading */
	struct claim_request *waiting, *appended;
};

void shard_log_open(struct shard_log *log, struct fleet *fleet, int index);
/* Its requests end as CLAIM_DROPPED. */
void shard_log_close(struct shard_log *log);
/* Takes over the request. */
void shard_log_claim(struct shard_log *log, struct claim_request *request);
/* Returns when to call it again if nothing else happens. */
msec shard_log_step(struct shard_log *log, msec now);

/* Sends the request back to its worker. */
void claim_request_finish(struct claim_request *request, enum claim_result result);

#endif
