#include "proxy/commands/trial.h"

#include "protocol/errors.h"
#include "protocol/messages/fetch.h"
#include "proxy/base/log.h"

#define FETCH_VERSION 10

static void note_error(int16_t *error, void *trial)
{
	((struct trial *)trial)->error = *error;
}

static void on_answer(struct broker_request *request, struct buffer *frame, struct cursor *body)
{
	struct trial *trial = CONTAINER_OF(request, struct trial, request);
	const struct schema *schema = api_find(request->key)->response;
	void *response = must(arena_alloc(&trial->arena, 1, schema->size));

	if (!response_read(request->key, request->version, body, &trial->arena, response)) {
		broker_conn_abort(trial->conn, "its answer is malformed");
		return;
	}
	trial->frame = buffer_ref(frame);
	trial->response = response;
	trial->error = ERR_NONE;
	schema_visit_errors(schema, response, note_error, trial);
	loop_stop(trial->upstream->loop);
}

static void on_failed(void *self, struct broker_conn *conn, const char *why)
{
	struct trial *trial = self;

	fprintf(stderr, "oncegate: %s cannot be tried: %s\n", trial->subject, log_escape(why).text);
	trial->conn = NULL;
	loop_stop(trial->upstream->loop);
}

void trial_open(struct trial *trial, struct upstream *upstream, const char *subject)
{
	*trial = (struct trial){.upstream = upstream, .subject = subject};
	trial->conn = broker_conn_open(
	    upstream, ANY_ADDRESS,
	    (struct broker_conn_owner){.failed = on_failed, .self = trial, .for_client = true});
}

static void forget_answer(struct trial *trial)
{
	buffer_unref(trial->frame);
	arena_free(&trial->arena);
	trial->arena = (struct arena){0};
	trial->response = trial->frame = NULL;
}

bool trial_close(struct trial *trial)
{
	forget_answer(trial);
	broker_conn_close(trial->conn);
	return trial->conn;
}

int16_t trial_send(struct trial *trial, int16_t key, int16_t version, const void *body)
{
	forget_answer(trial);
	trial->error = ERR_NETWORK_EXCEPTION;
	if (!trial->conn)
		return trial->error;
	trial->request = (struct broker_request){
	    .key = key, .version = version, .has_timeout = true, .answered = on_answer};
	broker_conn_send(trial->conn, &trial->request, span_of(OWN_CLIENT_ID), body);
	loop_run(trial->upstream->loop);
	return trial->error;
}

int16_t trial_read(struct trial *trial, struct span topic)
{
	struct fetch_partition partition = {.leader_epoch = -1, .log_start_offset = -1};
	struct fetch_topic read = {.name = topic, .partitions = {&partition, 1}};

	return trial_send(trial, API_FETCH, FETCH_VERSION,
	                  &(struct fetch_request){.replica = -1,
	                                          .session_epoch = NO_FETCH_SESSION,
	                                          .topics = {&read, 1}});
}
