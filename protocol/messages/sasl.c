#include "protocol/messages/sasl.h"

/* clang-format off */
#define STRUCT struct sasl_handshake_request
const struct schema sasl_handshake_request_schema = SCHEMA(
	{FIELD(mechanism)});
#undef STRUCT

#define STRUCT struct sasl_handshake_response
const struct schema sasl_handshake_response_schema = SCHEMA(
	{ERROR(error)},
	{ARRAY(mechanisms, string_schema)});
#undef STRUCT

#define STRUCT struct sasl_authenticate_request
const struct schema sasl_authenticate_request_schema = SCHEMA(
	{BYTES(token)});
#undef STRUCT

#define STRUCT struct sasl_authenticate_response
const struct schema sasl_authenticate_response_schema = SCHEMA(
	{ERROR(error)},
	{FIELD(error_message), .nullable = true},
	{BYTES(token)},
	{FIELD(lifetime_ms), .since = 1});
#undef STRUCT
/* clang-format on */
