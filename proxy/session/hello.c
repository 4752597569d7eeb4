#include "proxy/session/hello.h"

#include "proxy/auth/users.h"
#include "proxy/base/log.h"
#include "proxy/fleet/fleet.h"
#include "proxy/session/session.h"

#define HELLO_MAX (32 * KIB)
#define TOKEN_LIFETIME_MAX (8760 * HOUR)

static struct uuid as_bytes(struct in6_addr ip)
{
	struct uuid bytes;

	memcpy(&bytes, &ip, sizeof(bytes));
	return bytes;
}

void hello_write(const struct session *session, int64_t home, msec now, struct sink *out)
{
	const struct login *login = &session->login;
	const struct library *library = &session->stats.library;
	struct hello hello = {
	    .listener = span_of(session->listener->section.name),
	    .broker = session->broker,
	    .ip = as_bytes(session->peer.ip),
	    .local_ip = as_bytes(session_local_ip(session)),
	    .port = session->peer.port,
	    .age_ms = now - session->opened,
	    .counts_on = session->correlation.seen.counts_on,
	    .first_correlation_id = session->correlation.seen.first,
	    .home = home,
	    .library = span_of(library->is_stated ? library->name : ""),
	    .library_version = span_of(library->version),
	    .api_versions = session->stats.api_versions,
	};

	if (login->user) {
		hello.user = span_of(login->user);
		hello.password = span_of(login->password);
		hello.login_age_ms = now - login->accepted_at;
	}
	if (login->token_expires)
		hello.token_lifetime_ms =
		    MAX(MIN(login->token_expires - now, TOKEN_LIFETIME_MAX), 1);
	if (session->principal->config->is_for_user)
		hello.user = span_of(session->principal->config->section->name);
	fleet_message_write(&hello_schema, &hello, out);
}

void hello_await(struct session *session)
{
	session->hello.is_awaited = true;
	session->stream.limits.max_frame = HELLO_MAX;
}

static void send_signal(struct session *session, enum relay_signal signal, msec now)
{
	struct buffer *frame = must(buffer_new(POOL_ANSWERS, 1));

	*frame->data = (uint8_t)signal;
	session_send(session, frame, session->liveness.answered_write, now);
}

static const struct listener_config *find_listener(const struct config *config,
                                                   const struct hello *hello, struct reason *why)
{
	EACH(listener, config->listeners) {
		if (!span_equal(span_of(listener->section.name), hello->listener))
			continue;
		if (listener->passthrough ? hello->user.data && hello->password.data &&
		                                hello->user.len <= USER_NAME_MAX
		                          : !hello->password.data)
			return listener->origin;
		fail(why, "its listener \"%s\" has another sasl.passthrough",
		     listener->section.name);
		return NULL;
	}
	fail(why, "it comes from listener \"%.*s\", which this instance lacks",
	     SPAN_ARGS(hello->listener));
	return NULL;
}

static msec moment_before(msec now, int64_t age)
{
	return now - MAX(MIN(age, now - 1), 0);
}

static bool take_login(struct session *session, const struct hello *hello, msec now,
                       struct reason *why)
{
	if (hello->password.data) {
		msec lifetime = MIN(hello->token_lifetime_ms, TOKEN_LIFETIME_MAX);

		session->login =
		    (struct login){.user = xspandup(hello->user),
		                   .password = xspandup(hello->password),
		                   .accepted_at = moment_before(now, hello->login_age_ms),
		                   .token_expires = lifetime > 0 ? now + lifetime : 0};
		return true;
	}
	if (hello->user.data)
		session->login.subject = xspandup(hello->user);
	return !hello->user.data || login_accept(session, why);
}

static bool become_client(struct session *session, const struct listener_config *listener,
                          const struct hello *hello, msec now, struct reason *why)
{
	session->listener = listener;
	session->principal =
	    proxy_principal(session_proxy(session), span_of(listener->principal_name));
	session->broker = MAX(hello->broker, ANY_BROKER);
	session->opened = moment_before(now, hello->age_ms);
	session->peer.port = (uint16_t)hello->port;
	memcpy(&session->peer.ip, &hello->ip, sizeof(hello->ip));
	memcpy(&session->hello.local_ip, &hello->local_ip, sizeof(hello->local_ip));
	session->correlation = (struct correlation_tracker){
	    .seen = {hello->counts_on, session->broker, hello->first_correlation_id},
	    .has_first = true};
	library_state(&session->stats.library, hello->library, hello->library_version);
	session->stats.api_versions = hello->api_versions;
	session->stream.limits.max_frame = (size_t)session_settings(session)->request_max_bytes;
	return take_login(session, hello, now, why);
}

static void refuse(struct session *session, const char *why)
{
	log_warning("closing %s to the fleet's port: %s", session_format(session).text, why);
	session_totals(session)->refused_peers++;
	session_close(session);
}

/* False if the frame is no inquiry. */
static bool answer_inquiry(struct session *session, struct span frame, msec now)
{
	const struct fleet_view *view = session->worker->terms.view;
	struct inquiry_message inquiry;
	struct reason why;

	if (!fleet_message_read(&inquiry_schema, frame, NULL, &inquiry, &why) ||
	    inquiry.listener.data)
		return false;

	bool is_dropped = view && view->generation > inquiry.generation &&
	                  !fleet_view_has_member(view, inquiry.instance);
	send_signal(session, is_dropped ? RELAY_DROPPED : RELAY_ACCEPTED, now);
	session_close(session);
	return true;
}

void hello_take(struct session *session, struct buffer *frame, msec now)
{
	const struct listener_config *listener = NULL;
	struct hello hello;
	struct reason why;

	if (answer_inquiry(session, buffer_span(frame), now)) {
		buffer_unref(frame);
		return;
	}

	bool ok =
	    fleet_message_read(&hello_schema, buffer_span(frame), NULL, &hello, &why) &&
	    (listener = find_listener(config_latest(session_config(session)), &hello, &why)) &&
	    become_client(session, listener, &hello, now, &why);
	explicit_bzero(frame->data, frame->len);
	buffer_unref(frame);
	if (!ok) {
		refuse(session, why.text);
		return;
	}

	enum relay_signal signal = hello.home != session_proxy(session)->fleet->instance
	                               ? RELAY_MISDIRECTED
	                           : home_has_shard(session) ? RELAY_ACCEPTED
	                                                     : RELAY_MOVED;
	session->hello.is_awaited = false;
	session->hello.is_relayed = signal == RELAY_ACCEPTED;
	send_signal(session, signal, now);
	if (!session->hello.is_relayed) {
		session_close(session);
		return;
	}
	session->hello.shard = home_shard(session);
	fleet_count_relayed(session_proxy(session)->fleet, session->hello.shard, 1);
}

void hello_end(struct session *session)
{
	if (session->hello.is_relayed)
		fleet_count_relayed(session_proxy(session)->fleet, session->hello.shard, -1);
}

void hello_step(struct session *session, msec now)
{
	msec deadline = session->opened + session_settings(session)->login_timeout;

	if (!session->hello.is_awaited || session->state != SESSION_OPEN)
		return;
	if (now < deadline)
		timer_set(&session->timer, deadline);
	else
		refuse(session, "it has not said within login.timeout whose connection it relays");
}

void hello_tell_of_move(struct session *session, msec now)
{
	struct hello_state *hello = &session->hello;

	if (!hello->is_relayed || hello->told_of_move || session->liveness.byte_sent ||
	    session->state == SESSION_LINGERING || home_has_shard(session))
		return;
	hello->told_of_move = true;
	send_signal(session, RELAY_MOVED, now);
}
