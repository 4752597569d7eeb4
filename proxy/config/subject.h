/* Certificates' subjects, as people copy them from keytool, openssl and Kafka's ACLs. */
#ifndef PROXY_CONFIG_SUBJECT_H
#define PROXY_CONFIG_SUBJECT_H

/* Spells it as RFC 2253 does, but for the order of its parts. The caller frees the result. */
char *subject_normalise(const char *text);

#endif
