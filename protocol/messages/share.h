/* The responses to ShareFetch and ShareAcknowledge, which name the brokers of moved partitions. */
#ifndef PROTOCOL_MESSAGES_SHARE_H
#define PROTOCOL_MESSAGES_SHARE_H

#include "protocol/messages/discovery.h"

struct share_response {
	int32_t throttle_ms;
	int16_t error;
	struct span error_message;
	int32_t lock_timeout_ms;
	struct span topics;
	ARRAY_OF(struct metadata_broker) brokers;
};

extern const struct schema share_fetch_response_schema, share_acknowledge_response_schema;

#endif
