/*
 * Carries one client connection's requests to its home, and the answers back, over a connection of
 * its own. The relay counts the answers that it is owed. So when the shard moves, it can wait for
 * them, close, and leave the client's connection open for the next home.
 *
 *    dialing --> handshake --> hello --> open --> leaving --> closing
 *
 * The home must know how the client's connection has ended. An orderly close is passed on as one. A
 * failure is passed on as a reset, and so is the death of this instance.
 */
#ifndef PROXY_SESSION_RELAY_H
#define PROXY_SESSION_RELAY_H

#include "proxy/core/retry/history_conn.h"
#include "proxy/fleet/view.h"
#include "proxy/session/request.h"

struct relay;
struct worker;

/* Sets session->relay. home_note_answer() or home_note_failure() follows. */
void relay_open(struct session *session, const struct member_view *member);
const struct member_view *relay_member(const struct relay *relay);
void relay_send(struct relay *relay, struct request *req, msec now);
/* It takes no more requests, and goes once the open ones are answered. */
void relay_leave(struct relay *relay);
/* It goes at its next step, and the client's connection too if answers are open. */
void relay_break(struct relay *relay, const char *why);
void relay_note_close(struct relay *relay, enum close_kind close);

/* These accept NULL. */
bool relay_takes_requests(const struct relay *relay);
bool relay_is_full(const struct relay *relay);
bool relay_owes_answers(const struct relay *relay);
/* Call it in each of the session's steps, after its requests. It may clear session->relay. */
void relay_step(struct relay *relay, msec now);

/* The session is going. Its relay, if it has one, lasts until its requests have left. */
void relay_end(struct session *session, msec now);
void relay_free_all_closing(struct worker *worker);

#endif
