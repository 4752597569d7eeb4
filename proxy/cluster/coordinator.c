#include "proxy/cluster/coordinator.h"

#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/base/table.h"

#define FIND_COORDINATOR_VERSION 1
#define RETRY_DELAY ((msec)100)
/* Longer than the usual time between commits. */
#define LINK_IDLE (90 * SECOND)
#define IDLE_LINKS_MAX 1024

struct errand {
	struct request_header header;
	struct buffer *frame; /* NULL if there was no memory for it */
	msec deadline;
	errand_done *done; /* NULL once cancelled */
	void *owner;
	struct errand *prev, *next;
};

struct coordinator_line {
	struct upstream *upstream;
	struct errand *errands;
	struct timer timer;
	struct link *link;
	struct call call;
	bool found; /* `link` is to the coordinator; else to any broker */
	bool asking;
	msec next_try, used_at;
	struct reason trouble;
	UT_hash_handle hh;
	struct span group; /* its bytes follow the struct */
};

static void finish_first(struct coordinator_line *line, void *response)
{
	struct errand *errand = line->errands;

	DL_DELETE(line->errands, errand);
	if (errand->done)
		errand->done(errand->owner, response, line->trouble.text);
	buffer_unref(errand->frame);
	free(errand);
}

static void start_over(struct coordinator_line *line)
{
	line->link = NULL;
	line->found = line->asking = false;
	line->next_try = clock_now() + RETRY_DELAY;
	timer_fire_now(&line->timer);
}

static void on_link_failed(void *self, struct link *link, const char *why)
{
	struct coordinator_line *line = self;

	fail(&line->trouble, "%s", why);
	start_over(line);
}

static void connect_to(struct coordinator_line *line, int32_t broker)
{
	link_close(line->link);
	line->link = link_open(line->upstream, broker, (struct link_owner){on_link_failed, line});
}

static void note_absence(int16_t *error, void *absence)
{
	if (*error >= ERR_COORDINATOR_LOAD_IN_PROGRESS && *error <= ERR_NOT_COORDINATOR)
		*(int16_t *)absence = *error;
}

/* If the broker will not say who it is, it gets the errand itself, and refuses it in due form. */
static void take_directions(struct coordinator_line *line, const struct coordinator *coordinator)
{
	line->found = true;
	if (coordinator->error)
		return;
	directory_learn_node(&line->upstream->principal->directory, &coordinator->node);
	connect_to(line, coordinator->node.id);
}

static void on_answer(struct call *call, struct buffer *frame, struct cursor *body)
{
	struct coordinator_line *line = CONTAINER_OF(call, struct coordinator_line, call);
	const struct schema *schema = api_find(call->key)->response;
	struct arena arena = {0};
	void *response = must(arena_alloc(&arena, 1, schema->size));
	bool sound = response_read(call->key, call->version, body, &arena, response);
	int16_t absence = ERR_NONE;

	if (sound)
		schema_visit_errors(schema, response, note_absence, &absence);
	if (!sound || absence) {
		link_abort(line->link, sound ? error_name(absence) : "its answer is malformed");
	} else {
		line->asking = false;
		timer_fire_now(&line->timer);
		if (line->found)
			finish_first(line, response);
		else
			take_directions(line,
			                &((struct find_coordinator_response *)response)->only);
	}
	arena_free(&arena);
}

static void ask(struct coordinator_line *line)
{
	const struct request_header *header = &line->errands->header;

	line->asking = true;
	line->call = (struct call){header->key, header->version, header->correlation_id,
	                           .impatient = true, .answered = on_answer};
	if (line->found) {
		output_frame(link_call(line->link, &line->call), line->errands->frame);
		return;
	}
	connect_to(line, ANY_BROKER);
	line->call.key = API_FIND_COORDINATOR;
	line->call.version = FIND_COORDINATOR_VERSION;
	link_request(line->link, &line->call, span_of(OWN_CLIENT_ID),
	             &(struct find_coordinator_request){.key = line->group});
}

static void line_free(struct coordinator_line *line)
{
	link_close(line->link);
	while (line->errands)
		finish_first(line, NULL);
	timer_free(&line->timer);
	free(line);
}

static bool is_hopeless(const struct errand *errand, msec now)
{
	return !errand->done || !errand->frame || now >= errand->deadline;
}

static void step(void *argument)
{
	struct coordinator_line *line = argument;
	struct upstream *upstream = line->upstream;
	msec now = clock_now();

	if (line->asking)
		return;
	while (line->errands && is_hopeless(line->errands, now))
		finish_first(line, NULL);
	if (line->errands && now >= line->next_try) {
		ask(line);
	} else if (line->errands) {
		timer_set(&line->timer, line->next_try);
	} else if (line->link && now < line->used_at + LINK_IDLE &&
	           HASH_COUNT(upstream->coordinators) <= IDLE_LINKS_MAX) {
		timer_set(&line->timer, line->used_at + LINK_IDLE);
	} else {
		HASH_DEL(upstream->coordinators, line);
		line_free(line);
	}
}

static struct coordinator_line *line_to(struct upstream *upstream, struct span group)
{
	struct coordinator_line *line;

	HASH_FIND(hh, upstream->coordinators, group.data, (unsigned)group.len, line);
	if (line)
		return line;
	line = xcalloc(1, sizeof(*line) + group.len);
	line->upstream = upstream;
	line->group = (struct span){memcpy(line + 1, group.data, group.len), group.len};
	fail(&line->trouble, "the coordinator is too slow");
	timer_init(&line->timer, upstream->loop, step, line);
	HASH_ADD_KEYPTR(hh, upstream->coordinators, line->group.data, (unsigned)group.len, line);
	return line;
}

struct errand *errand_start(struct upstream *upstream, struct span group,
                            const struct request_header *header, const void *request,
                            errand_done *done, void *owner)
{
	struct coordinator_line *line = line_to(upstream, group);
	struct errand *errand = xcalloc(1, sizeof(*errand));
	struct sink out = {0};

	line->used_at = clock_now();
	request_write(header, request, &out, NULL);
	*errand =
	    (struct errand){*header, buffer_adopt(POOL_REQUESTS, &out),
	                    line->used_at + upstream->config->proxy.answer_timeout, done, owner};
	DL_APPEND(line->errands, errand);
	timer_fire_now(&line->timer);
	return errand;
}

void errand_cancel(struct errand *errand)
{
	if (errand)
		errand->done = NULL;
}

void coordinators_free(struct upstream *upstream)
{
	HASH_DESTROY(upstream->coordinators, line_free);
}
