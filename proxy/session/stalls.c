#include "proxy/session/stalls.h"

#include "proxy/base/log.h"
#include "proxy/session/session.h"

/* For a client that holds much of the memory for which others wait. TCP retransmits sooner. */
#define BRIEF_PATIENCE SECOND
#define MUCH_INPUT (4 * KIB)
#define MUCH_OUTPUT (64 * KIB)
/* After this many request.timeouts, a minute by default, clients have given a request up. */
#define TIMEOUTS_IN_A_REQUEST 6

static msec patience(const struct session *session, bool holds_much)
{
	msec timeout = session_settings(session)->request_timeout;

	return holds_much ? MIN(timeout, BRIEF_PATIENCE) : timeout;
}

static const char *check_request(const struct session *session, msec now)
{
	const struct stream *stream = &session->stream;
	bool holds_much =
	    stream_held(stream) >= MUCH_INPUT && input_memory_is_crowded(POOL_REQUESTS);

	if (memory_contended(POOL_REQUESTS, now) &&
	    now - stream->paced_at > patience(session, holds_much))
		return "memory is short and it has stopped in the middle of a request, or trickles";
	if (now - stream->last_read > TIMEOUTS_IN_A_REQUEST * patience(session, false))
		return "it has sent part of a request, and nothing for a long time since";
	return NULL;
}

/* A client that does not read also keeps its later requests in memory. */
static const char *check_answers(const struct session *session, msec now)
{
	const struct stream *stream = &session->stream;
	bool holds_much = stream_unsent(stream) + session->answer_bytes >= MUCH_OUTPUT;
	bool is_awaited = memory_contended(POOL_ANSWERS, now);
	bool is_in_the_way =
	    is_awaited || (session->requests && memory_contended(POOL_REQUESTS, now)) ||
	    (session->copied_unsent >= MUCH_OUTPUT && memory_is_tight(POOL_ANSWERS));

	if (is_in_the_way && now - stream->last_write > patience(session, holds_much && is_awaited))
		return "memory is short and it does not read its answers";
	return NULL;
}

void stalls_check(struct session *session, msec now)
{
	bool owes_request = stream_mid_frame(&session->stream);
	bool is_owed_answers = stream_unsent(&session->stream) > 0;

	if (session->internal || !(owes_request || is_owed_answers))
		return;

	const char *why = owes_request ? check_request(session, now) : NULL;
	if (!why && is_owed_answers)
		why = check_answers(session, now);
	if (!why) {
		timer_set(&session->timer, now + BRIEF_PATIENCE / 2);
		return;
	}
	log_warning("closing %s: %s", session_format(session).text, why);
	session_close(session);
	session->close_by = now;
}
