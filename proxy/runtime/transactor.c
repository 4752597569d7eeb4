#include "proxy/runtime/transactor.h"

#include <time.h>

#include "proxy/runtime/handle.h"

struct transactor {
	struct handle handle, plain; /* the second has no transactional ID */
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool stopping;

	/* The job. The thread owns it from when `operation` is set until `done` is called. */
	enum operation operation;
	consignment_list *consignments;
	struct handle_offsets offsets;
};

/* It may be delivered after the transactor has gone. */
struct report {
	struct transactor_setup setup;
	enum operated result;
	struct reason why;
};

static void deliver(void *argument)
{
	struct report *report = argument;

	report->setup.done(report->setup.owner, report->result, report->why.text);
	free(report);
}

static enum operated perform(struct transactor *transactor, struct handle *handle,
                             enum operation operation)
{
	switch (operation) {
	case OPERATION_TAKE_ID:
		return handle_take_id(handle);
	case OPERATION_COMMIT:
		return handle_commit(handle, &transactor->offsets);
	case OPERATION_ABORT:
		return handle_abort(handle);
	default:
		return handle_produce(handle, transactor->consignments);
	}
}

static void carry_out(struct transactor *transactor, enum operation operation)
{
	struct handle *handle =
	    operation == OPERATION_PRODUCE_PLAINLY ? &transactor->plain : &transactor->handle;
	struct report *report = xcalloc(1, sizeof(*report));

	handle->why = (struct reason){0};
	handle->fenced = false;
	report->result = perform(transactor, handle, operation);
	handle_offsets_free(&transactor->offsets);
	report->setup = handle->setup;
	report->why = handle->why;
	loop_post(handle->setup.loop, deliver, report);
}

/* On CLOCK_MONOTONIC, which a step of the wall clock leaves alone. */
static struct timespec moment_after(msec wait)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	msec then = now.tv_sec * SECOND + now.tv_nsec / 1000000 + wait;

	return (struct timespec){.tv_sec = then / SECOND, .tv_nsec = then % SECOND * 1000000};
}

/* Returns NONE after `patience`, or once it is told to stop. */
static enum operation next_job(struct transactor *transactor, msec patience, bool *stopping)
{
	struct timespec deadline = moment_after(patience);

	pthread_mutex_lock(&transactor->lock);
	while (!transactor->operation && !transactor->stopping &&
	       pthread_cond_clockwait(&transactor->changed, &transactor->lock, CLOCK_MONOTONIC,
	                              &deadline) == 0)
		continue;
	enum operation operation = transactor->operation;
	transactor->operation = OPERATION_NONE;
	*stopping = transactor->stopping;
	pthread_mutex_unlock(&transactor->lock);
	return operation;
}

static void *fingerprints(void *argument)
{
	struct transactor *transactor = argument;
	bool stopping = false;

	while (!stopping) {
		enum operation operation = next_job(transactor, MINUTE, &stopping);

		if (operation && !stopping)
			carry_out(transactor, operation);
		handle_poll(&transactor->handle);
		handle_poll(&transactor->plain);
	}
	handle_close(&transactor->handle);
	handle_close(&transactor->plain);
	return NULL;
}

struct transactor *transactor_new(struct transactor_setup setup)
{
	struct transactor *transactor = xcalloc(1, sizeof(*transactor));

	transactor->handle.setup = transactor->plain.setup = setup;
	transactor->handle.id = setup.transactional_id;
	pthread_mutex_init(&transactor->lock, NULL);
	pthread_cond_init(&transactor->changed, NULL);
	must(pthread_create(&transactor->thread, NULL, fingerprints, transactor) == 0 ? transactor
	                                                                              : NULL);
	pthread_setname_np(transactor->thread, "oncegate-txn");
	return transactor;
}

static void tell(struct transactor *transactor, enum operation operation)
{
	pthread_mutex_lock(&transactor->lock);
	transactor->operation = operation;
	transactor->stopping = operation == OPERATION_NONE;
	pthread_cond_signal(&transactor->changed);
	pthread_mutex_unlock(&transactor->lock);
}

void transactor_stop(struct transactor *transactor)
{
	tell(transactor, OPERATION_NONE);
}

bool transactor_free(struct transactor *transactor, msec patience)
{
	struct timespec deadline = moment_after(patience);

	if (pthread_clockjoin_np(transactor->thread, NULL, CLOCK_MONOTONIC, &deadline) != 0)
		return false;
	handle_offsets_free(&transactor->offsets);
	pthread_cond_destroy(&transactor->changed);
	pthread_mutex_destroy(&transactor->lock);
	free(transactor);
	return true;
}

void transactor_take_id(struct transactor *transactor)
{
	tell(transactor, OPERATION_TAKE_ID);
}

void transactor_produce(struct transactor *transactor, enum operation operation,
                        consignment_list *consignments)
{
	transactor->consignments = consignments;
	tell(transactor, operation);
}

void transactor_commit(struct transactor *transactor, const struct offset_commit_request *commit)
{
	if (commit)
		transactor->offsets = handle_offsets_new(commit);
	tell(transactor, OPERATION_COMMIT);
}

void transactor_abort(struct transactor *transactor)
{
	tell(transactor, OPERATION_ABORT);
}
