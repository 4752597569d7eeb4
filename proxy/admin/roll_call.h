/*
 * Asks every worker for a census, from the main thread and without waiting. A worker that does not
 * answer within a second counts as busy, and its last census stands in.
 */
#ifndef PROXY_ADMIN_ROLL_CALL_H
#define PROXY_ADMIN_ROLL_CALL_H

#include "proxy/session/worker.h"

struct respondent {
	struct roll_call *call;
	struct worker *worker;
	struct census *census; /* NULL until it has answered once */
	bool asked, awaited;
	/* While it is asked, these belong to the worker's thread. */
	bool list_clients;
	struct census *answer;
};

struct roll_call {
	struct loop *loop;
	ARRAY_OF(struct respondent) respondents;
	struct timer deadline;
	void (*done)(void *owner);
	void *owner;
	int awaited;

	/* These are up to date when `done` is called. */
	struct tally total;
	int busy;
};

void roll_call_init(struct roll_call *call, struct crew *crew, struct loop *loop,
                    void (*done)(void *owner), void *owner);
/* Only once the workers are gone, and the loop's mail has been delivered. */
void roll_call_free(struct roll_call *call);
/* `done` follows once, and never from inside this. The last call must be done. */
void roll_call_begin(struct roll_call *call, bool list_clients);

#endif
