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

int16_t error_for_old_clients(int16_t code)
{
	switch (code) {
	case ERR_KAFKA_STORAGE_ERROR:
	case ERR_FENCED_LEADER_EPOCH:
	case ERR_UNKNOWN_LEADER_EPOCH:
	case ERR_OFFSET_NOT_AVAILABLE:
	case ERR_UNKNOWN_TOPIC_ID:
		return ERR_NOT_LEADER_OR_FOLLOWER;
	case ERR_INVALID_RECORD:
		return ERR_CORRUPT_MESSAGE;
	case ERR_UNSUPPORTED_COMPRESSION_TYPE:
		return ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT;
	case ERR_GROUP_ID_NOT_FOUND:
	case ERR_STALE_MEMBER_EPOCH:
		return ERR_ILLEGAL_GENERATION;
	case ERR_FENCED_INSTANCE_ID:
		return ERR_UNKNOWN_MEMBER_ID;
	case ERR_UNSTABLE_OFFSET_COMMIT:
		return ERR_COORDINATOR_LOAD_IN_PROGRESS;
	case ERR_TOPIC_DELETION_DISABLED:
		return ERR_INVALID_REQUEST;
	default:
		return (int16_t)(code <= ERR_POLICY_VIOLATION ? code : ERR_UNKNOWN_SERVER_ERROR);
	}
}
