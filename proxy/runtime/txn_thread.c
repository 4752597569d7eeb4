#include "proxy/runtime/txn_thread.h"

#include <time.h>

#include "proxy/runtime/txn_rdkafka.h"

struct txn_thread {
	struct txn_rdkafka client, plain; /* the second has no transactional ID */
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool stopping;

	/* The job. The thread owns it from when `operation` is set until `done` is called. */
	enum operation operation;
	txn_batch_list *batches;
	log_start_list *log_starts;
	struct txn_rdkafka_offsets offsets;
};

/* The result of a job. It may reach the loop after the transaction thread has gone. */
struct job_result {
	struct txn_thread_setup setup;
	enum operated result;
	struct reason why;
};

static void on_job_done(void *argument)
{
	struct job_result *done = argument;

	done->setup.done(done->setup.owner, done->result, done->why.text);
	free(done);
}

static enum operated perform(struct txn_thread *txn_thread, struct txn_rdkafka *client,
                             enum operation operation)
{
	switch (operation) {
	case OPERATION_TAKE_ID:
		return txn_rdkafka_take_id(client);
	case OPERATION_COMMIT:
		return txn_rdkafka_commit(client, &txn_thread->offsets);
	case OPERATION_ABORT:
		return txn_rdkafka_abort(client);
	case OPERATION_LIST_OFFSETS:
		return txn_rdkafka_list_offsets(client, txn_thread->log_starts);
	default:
		return txn_rdkafka_produce(client, txn_thread->batches);
	}
}

static void run_job(struct txn_thread *txn_thread, enum operation operation)
{
	struct txn_rdkafka *client =
	    operation == OPERATION_PRODUCE_PLAINLY ? &txn_thread->plain : &txn_thread->client;
	struct job_result *done = xcalloc(1, sizeof(*done));

	client->why = (struct reason){0};
	client->fenced = false;
	done->result = perform(txn_thread, client, operation);
	txn_rdkafka_offsets_free(&txn_thread->offsets);
	done->setup = client->setup;
	done->why = client->why;
	loop_post(client->setup.loop, on_job_done, done);
}

/* On CLOCK_MONOTONIC, which a step of the wall clock leaves alone. */
static struct timespec moment_after(msec wait)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	msec then = now.tv_sec * SECOND + now.tv_nsec / 1000000 + wait;

	return (struct timespec){.tv_sec = then / SECOND, .tv_nsec = then % SECOND * 1000000};
}

/* Returns OPERATION_NONE after `patience`, or once the thread is told to stop. */
static enum operation next_job(struct txn_thread *txn_thread, msec patience, bool *stopping)
{
	struct timespec deadline = moment_after(patience);

	pthread_mutex_lock(&txn_thread->lock);
	while (!txn_thread->operation && !txn_thread->stopping &&
	       pthread_cond_clockwait(&txn_thread->changed, &txn_thread->lock, CLOCK_MONOTONIC,
	                              &deadline) == 0)
		continue;
	enum operation operation = txn_thread->operation;
	txn_thread->operation = OPERATION_NONE;
	*stopping = txn_thread->stopping;
	pthread_mutex_unlock(&txn_thread->lock);
	return operation;
}

static void *run(void *argument)
{
	struct txn_thread *txn_thread = argument;
	bool stopping = false;

	while (!stopping) {
		enum operation operation = next_job(txn_thread, MINUTE, &stopping);

		if (operation && !stopping)
			run_job(txn_thread, operation);
		txn_rdkafka_poll(&txn_thread->client);
		txn_rdkafka_poll(&txn_thread->plain);
	}
	txn_rdkafka_close(&txn_thread->client);
	txn_rdkafka_close(&txn_thread->plain);
	return NULL;
}

static void destroy(struct txn_thread *txn_thread)
{
	txn_rdkafka_offsets_free(&txn_thread->offsets);
	pthread_cond_destroy(&txn_thread->changed);
	pthread_mutex_destroy(&txn_thread->lock);
	free(txn_thread);
}

struct txn_thread *txn_thread_new(struct txn_thread_setup setup, struct reason *why)
{
	struct txn_thread *txn_thread = xcalloc(1, sizeof(*txn_thread));

	txn_thread->client.setup = txn_thread->plain.setup = setup;
	txn_thread->client.id = setup.transactional_id;
	pthread_mutex_init(&txn_thread->lock, NULL);
	pthread_cond_init(&txn_thread->changed, NULL);

	int error = pthread_create(&txn_thread->thread, NULL, run, txn_thread);
	if (error) {
		fail(why,
		     "cannot start the link's thread: %s; it is tried again, so raise the limit on "
		     "threads or memory",
		     strerror(error));
		destroy(txn_thread);
		return NULL;
	}
	pthread_setname_np(txn_thread->thread, "oncegate-txn");
	return txn_thread;
}

static void submit(struct txn_thread *txn_thread, enum operation operation)
{
	pthread_mutex_lock(&txn_thread->lock);
	txn_thread->operation = operation;
	txn_thread->stopping = operation == OPERATION_NONE;
	pthread_cond_signal(&txn_thread->changed);
	pthread_mutex_unlock(&txn_thread->lock);
}

void txn_thread_stop(struct txn_thread *txn_thread)
{
	submit(txn_thread, OPERATION_NONE);
}

bool txn_thread_free(struct txn_thread *txn_thread, msec patience)
{
	struct timespec deadline = moment_after(patience);

	if (pthread_clockjoin_np(txn_thread->thread, NULL, CLOCK_MONOTONIC, &deadline) != 0)
		return false;
	destroy(txn_thread);
	return true;
}

void txn_thread_take_id(struct txn_thread *txn_thread)
{
	submit(txn_thread, OPERATION_TAKE_ID);
}

void txn_thread_produce(struct txn_thread *txn_thread, enum operation operation,
                        txn_batch_list *batches)
{
	txn_thread->batches = batches;
	submit(txn_thread, operation);
}

void txn_thread_commit(struct txn_thread *txn_thread, const struct offset_commit_request *commit)
{
	if (commit)
		txn_thread->offsets = txn_rdkafka_offsets_new(commit);
	submit(txn_thread, OPERATION_COMMIT);
}

void txn_thread_abort(struct txn_thread *txn_thread)
{
	submit(txn_thread, OPERATION_ABORT);
}

void txn_thread_list_offsets(struct txn_thread *txn_thread, log_start_list *log_starts)
{
	txn_thread->log_starts = log_starts;
	submit(txn_thread, OPERATION_LIST_OFFSETS);
}
