/* A test fixture: one gate, with one member that reads partition 0 of one topic. */
#ifndef TESTS_UNIT_GATE_FIXTURE_H
#define TESTS_UNIT_GATE_FIXTURE_H

#include "protocol/api.h"
#include "protocol/errors.h"
#include "proxy/core/group/gate.h"
#include "tests/unit/support.h"

#define QUIET (2 * SECOND)
#define TOPIC LITERAL("in")
/* Version 0, one topic, and its partition 0. */
#define ASSIGNMENT                                                                                 \
	LITERAL("\0\0"                                                                             \
	        "\0\0\0\1"                                                                         \
	        "\0\2in"                                                                           \
	        "\0\0\0\1"                                                                         \
	        "\0\0\0\0")
#define FETCHED_RECORDS 100
#define UNDECIDED (-100)

extern struct group_config config;
extern struct gate gate;
extern struct member_ref member;
extern msec now;
extern struct open_writes open_writes;
extern struct commit_partition partition; /* of the app's commit */
extern struct task task;
extern int16_t verdict;
extern int64_t released; /* the last offset that was sent to the coordinator */
extern const char *warning;

/* The member has joined, and has fetched from the committed offset 10. */
void open_at_10(void);
void tear_down(void);

void on_done(struct task *done, int16_t error);
void pass(msec time);
void learn(int64_t committed);
/* What the member is told, if the coordinator has `committed`. */
int64_t read_back(int64_t committed);
void rejoin(void);
bool fetch(int64_t offset);
void commit(int64_t offset);

#endif
