/* The Kafka error codes that oncegate gives or acts on. */
#ifndef PROTOCOL_ERRORS_H
#define PROTOCOL_ERRORS_H

#include <stdbool.h>
#include <stdint.h>

#define KAFKA_ERRORS(X)                                                                            \
	X(UNKNOWN_SERVER_ERROR, -1)                                                                \
	X(NONE, 0)                                                                                 \
	X(OFFSET_OUT_OF_RANGE, 1)                                                                  \
	X(CORRUPT_MESSAGE, 2)                                                                      \
	X(UNKNOWN_TOPIC_OR_PARTITION, 3)                                                           \
	X(LEADER_NOT_AVAILABLE, 5)                                                                 \
	X(NOT_LEADER_OR_FOLLOWER, 6)                                                               \
	X(REQUEST_TIMED_OUT, 7)                                                                    \
	X(MESSAGE_TOO_LARGE, 10)                                                                   \
	X(OFFSET_METADATA_TOO_LARGE, 12)                                                           \
	X(NETWORK_EXCEPTION, 13)                                                                   \
	X(COORDINATOR_LOAD_IN_PROGRESS, 14)                                                        \
	X(COORDINATOR_NOT_AVAILABLE, 15)                                                           \
	X(NOT_COORDINATOR, 16)                                                                     \
	X(INVALID_TOPIC, 17)                                                                       \
	X(RECORD_LIST_TOO_LARGE, 18)                                                               \
	X(NOT_ENOUGH_REPLICAS, 19)                                                                 \
	X(NOT_ENOUGH_REPLICAS_AFTER_APPEND, 20)                                                    \
	X(INVALID_REQUIRED_ACKS, 21)                                                               \
	X(ILLEGAL_GENERATION, 22)                                                                  \
	X(INCONSISTENT_GROUP_PROTOCOL, 23)                                                         \
	X(UNKNOWN_MEMBER_ID, 25)                                                                   \
	X(INVALID_SESSION_TIMEOUT, 26)                                                             \
	X(REBALANCE_IN_PROGRESS, 27)                                                               \
	X(TOPIC_AUTHORIZATION_FAILED, 29)                                                          \
	X(GROUP_AUTHORIZATION_FAILED, 30)                                                          \
	X(CLUSTER_AUTHORIZATION_FAILED, 31)                                                        \
	X(INVALID_TIMESTAMP, 32)                                                                   \
	X(UNSUPPORTED_SASL_MECHANISM, 33)                                                          \
	X(ILLEGAL_SASL_STATE, 34)                                                                  \
	X(UNSUPPORTED_VERSION, 35)                                                                 \
	X(TOPIC_ALREADY_EXISTS, 36)                                                                \
	X(INVALID_REQUEST, 42)                                                                     \
	X(UNSUPPORTED_FOR_MESSAGE_FORMAT, 43)                                                      \
	X(POLICY_VIOLATION, 44)                                                                    \
	X(OUT_OF_ORDER_SEQUENCE_NUMBER, 45)                                                        \
	X(DUPLICATE_SEQUENCE_NUMBER, 46)                                                           \
	X(INVALID_PRODUCER_EPOCH, 47)                                                              \
	X(KAFKA_STORAGE_ERROR, 56)                                                                 \
	X(SASL_AUTHENTICATION_FAILED, 58)                                                          \
	X(UNKNOWN_PRODUCER_ID, 59)                                                                 \
	X(GROUP_ID_NOT_FOUND, 69)                                                                  \
	X(FETCH_SESSION_ID_NOT_FOUND, 70)                                                          \
	X(TOPIC_DELETION_DISABLED, 73)                                                             \
	X(FENCED_LEADER_EPOCH, 74)                                                                 \
	X(UNKNOWN_LEADER_EPOCH, 75)                                                                \
	X(UNSUPPORTED_COMPRESSION_TYPE, 76)                                                        \
	X(OFFSET_NOT_AVAILABLE, 78)                                                                \
	X(MEMBER_ID_REQUIRED, 79)                                                                  \
	X(FENCED_INSTANCE_ID, 82)                                                                  \
	X(INVALID_RECORD, 87)                                                                      \
	X(UNSTABLE_OFFSET_COMMIT, 88)                                                              \
	X(UNKNOWN_TOPIC_ID, 100)                                                                   \
	X(FENCED_MEMBER_EPOCH, 110)                                                                \
	X(STALE_MEMBER_EPOCH, 113)

enum {
#define X(name, code) ERR_##name = (code),
	KAFKA_ERRORS(X)
#undef X
};

const char *error_name(int16_t code);

/* Whether the request has to be sent again, perhaps to another coordinator. */
static inline bool error_is_of_coordinator(int16_t code)
{
	return code >= ERR_COORDINATOR_LOAD_IN_PROGRESS && code <= ERR_NOT_COORDINATOR;
}

/* The nearest code that Kafka 0.10 had. One that means "try again" stays one. */
int16_t error_for_old_clients(int16_t code);

#endif
