/*
 * Gets a producer ID for a producer's sender: one InitProducerId request, on a connection that
 * lasts only as long as the request.
 */
#ifndef PROXY_RUNTIME_PRODUCER_ID_REQUEST_H
#define PROXY_RUNTIME_PRODUCER_ID_REQUEST_H

#include "proxy/runtime/producer_io.h"

/* Does nothing while a request is under way. The sender is given the ID, or the refusal. */
void producer_id_request_start(struct producer_io *io);
/* Closes the request's connection, if there is one. */
void producer_id_request_close(struct producer_io *io);

#endif
