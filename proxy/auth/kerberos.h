/* Kerberos through MIT's libraries: tickets from a keytab, and the client of SASL GSSAPI (RFC
 * 4752). */
#ifndef PROXY_AUTH_KERBEROS_H
#define PROXY_AUTH_KERBEROS_H

#include "proxy/auth/credential.h"

/* Asks the KDC for a ticket to one broker. This blocks, and cannot be cancelled. */
MUST_CHECK bool kerberos_get_ticket(const struct credential_request *request,
                                    struct credential *ticket, struct reason *why);

/* A login has only that one ticket, so it can never turn to the KDC. NULL on failure. */
struct kerberos_login *kerberos_login_new(const struct credential *ticket, struct reason *why);
/* Answers the broker's token, or an empty one at first. `is_last` says that the answer ends the
 * login. */
MUST_CHECK bool kerberos_login_step(struct kerberos_login *login, struct span challenge,
                                    struct sink *answer, bool *is_last, struct reason *why);
/* Accepts NULL. */
void kerberos_login_free(struct kerberos_login *login);

#endif
