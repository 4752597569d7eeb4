/*
 * Gives the transaction threads the backoff that their librdkafka handles lack. Those retry after a
 * millisecond, which keeps commits fast, and would go on so for as long as a partition lacks
 * replicas. Here a retry waits in proportion to how long the link's operation has taken.
 */
#ifndef PROXY_SESSION_HANDLERS_TXN_BACKOFF_H
#define PROXY_SESSION_HANDLERS_TXN_BACKOFF_H

#include "proxy/session/request.h"

/* Forwards a transaction thread's Produce, and delays an answer that will make it retry. */
void txn_backoff_produce(struct request *req);
/* For AddOffsetsToTxn and EndTxn. Delays those that a transaction thread repeats. */
void handle_txn_request(struct request *req);

#endif
