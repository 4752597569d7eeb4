#include "protocol/errors.h"

const char *error_name(int16_t code)
{
	switch (code) {
#define X(name, value)                                                                             \
	case value:                                                                                \
		return #name;
		KAFKA_ERRORS(X)
#undef X
	default:
		return "see Kafka's list of error codes";
	}
}
