/*
 * Shares out the limit of open files, among all threads. Clients get half of the sockets, so that
 * each can have a connection to a broker. When those run out, idle ones are closed, and whoever
 * needs a socket waits. A reserve stays for files, admin connections, name lookups and librdkafka.
 */
#ifndef PROXY_NET_DESCRIPTORS_H
#define PROXY_NET_DESCRIPTORS_H

#include "proxy/base/clock.h"
#include "proxy/base/util.h"

/* How long to wait before asking for a socket again. */
#define DESCRIPTORS_RETRY ((msec)20)

struct descriptors_setup {
	int64_t open_files;
	int threads;
	/* Must have idle connections to brokers closed. Called on any thread. */
	void (*on_shortage)(void *owner);
	void *owner;
};

/* Called before any thread starts. There is no limit until then. */
void descriptors_set_limit(struct descriptors_setup setup);
int64_t descriptors_open_files(void);
int64_t descriptors_for_clients(void);

/* Takes a descriptor out of the budget for good, as for a listening socket. */
void descriptors_set_aside(void);
void descriptors_give_back(void);
/* Counts sockets of connections as they open and close. */
void descriptors_count(int change);

/* Whether another socket may be opened. If not, it notes a shortage. */
bool descriptors_has_room(msec now);
/* For a call that has failed with EMFILE. */
void descriptors_note_shortage(msec now);
/* When the last shortage was noted; or 0. */
msec descriptors_short_at(void);

#endif
