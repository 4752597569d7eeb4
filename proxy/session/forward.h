/*
 * Carries requests to the session's broker, over a link that is opened at the first need. An answer
 * is passed on as it came, uncopied, unless its API has an editor.
 *
 * When the link fails, the connection closes as a direct one would. Questions that any broker can
 * answer are asked elsewhere instead: they may stand in line with writes that are still going well.
 */
#ifndef PROXY_SESSION_FORWARD_H
#define PROXY_SESSION_FORWARD_H

#include "proxy/session/session.h"

void forward_begin(struct exchange *exchange, msec now);
/* Sends `request` in place of what the client sent. */
void forward_changed(struct exchange *exchange, const void *request, msec now);
/* For an exchange that is being freed; its link must be closed or done with it. */
void forward_cancel(struct exchange *exchange);

/* Sends what is due to be asked again. */
void forward_retry(struct session *session, msec now);
bool forward_is_full(const struct session *session);
/* Stops reading answers while the client is behind, or while too many wait for their turn. */
void forward_pace(struct session *session, bool client_is_behind);
void forward_hang_up(struct session *session);

#endif
