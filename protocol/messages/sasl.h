/* SaslHandshake and SaslAuthenticate. */
#ifndef PROTOCOL_MESSAGES_SASL_H
#define PROTOCOL_MESSAGES_SASL_H

#include "protocol/schema.h"

struct sasl_handshake_request {
	struct span mechanism;
};

struct sasl_handshake_response {
	int16_t error;
	ARRAY_OF(struct span) mechanisms;
};

struct sasl_authenticate_request {
	struct span token;
};

struct sasl_authenticate_response {
	int16_t error;
	struct span error_message;
	struct span token;
	int64_t lifetime_ms;
};

extern const struct schema sasl_handshake_request_schema, sasl_handshake_response_schema;
extern const struct schema sasl_authenticate_request_schema, sasl_authenticate_response_schema;

#endif
