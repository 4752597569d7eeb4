#include "proxy/admin/roll_call.h"

#define PATIENCE SECOND

static void conclude(void *argument)
{
	struct roll_call *call = argument;

	tally_reset(&call->total);
	call->busy = call->awaited = 0;
	EACH(respondent, call->respondents) {
		if (respondent->census)
			tally_add(&call->total, &respondent->census->tally);
		call->busy += respondent->asked;
		respondent->awaited = false;
	}
	call->done(call->owner);
}

static void on_answered(void *argument)
{
	struct respondent *respondent = argument;
	struct roll_call *call = respondent->call;

	census_free(respondent->census);
	respondent->census = respondent->answer;
	if (respondent->awaited && --call->awaited == 0)
		timer_fire_now(&call->deadline);
	respondent->asked = respondent->awaited = false;
}

/* On the worker's thread. */
static void answer(void *argument)
{
	struct respondent *respondent = argument;

	respondent->answer = worker_census(respondent->worker, respondent->list_clients);
	loop_post(respondent->call->loop, on_answered, respondent);
}

/* One that is still asked from an earlier call is neither asked again nor waited for. */
void roll_call_begin(struct roll_call *call, bool list_clients)
{
	EACH(respondent, call->respondents) {
		if (respondent->asked || !respondent->worker->started)
			continue;
		respondent->asked = respondent->awaited = true;
		respondent->list_clients = list_clients;
		call->awaited++;
		loop_post(&respondent->worker->loop, answer, respondent);
	}
	timer_set(&call->deadline, clock_now() + (call->awaited > 0 ? PATIENCE : 0));
}

void roll_call_init(struct roll_call *call, struct crew *crew, struct loop *loop,
                    void (*done)(void *owner), void *owner)
{
	*call = (struct roll_call){.loop = loop, .done = done, .owner = owner};
	call->respondents.items = xcalloc((size_t)crew->workers.count, sizeof(struct respondent));
	EACH(worker, crew->workers)
		call->respondents.items[call->respondents.count++] =
		    (struct respondent){call, worker};
	timer_init(&call->deadline, loop, conclude, call);
	tally_init(&call->total, crew->config->groups.count);
}

void roll_call_free(struct roll_call *call)
{
	EACH(respondent, call->respondents)
		census_free(respondent->census);
	free(call->respondents.items);
	timer_free(&call->deadline);
	tally_free(&call->total);
}
