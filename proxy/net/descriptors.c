#include "proxy/net/descriptors.h"

#include <stdatomic.h>

#include "proxy/base/log.h"

#define RESERVE_MAX 1024
#define FOR_EACH_THREAD 4
#define SOCKETS_MIN 8
#define WARNING_INTERVAL (10 * SECOND)

static struct descriptors_setup limit = {.open_files = INT32_MAX};
static _Atomic int64_t set_aside, sockets;
static _Atomic msec short_at, warned_at;

void descriptors_set_limit(struct descriptors_setup setup)
{
	limit = setup;
	set_aside =
	    MIN(setup.open_files / 8, RESERVE_MAX) + (int64_t)setup.threads * FOR_EACH_THREAD;
}

int64_t descriptors_open_files(void)
{
	return limit.open_files;
}

static int64_t sockets_max(void)
{
	int64_t left = limit.open_files - set_aside;

	return MAX(left, SOCKETS_MIN);
}

int64_t descriptors_for_clients(void)
{
	return sockets_max() / 2;
}

void descriptors_set_aside(void)
{
	set_aside++;
}

void descriptors_give_back(void)
{
	set_aside--;
}

void descriptors_count(int change)
{
	sockets += change;
}

bool descriptors_has_room(msec now)
{
	if (sockets < sockets_max())
		return true;
	descriptors_note_shortage(now);
	return false;
}

void descriptors_note_shortage(msec now)
{
	if (now - short_at < DESCRIPTORS_RETRY)
		return;
	short_at = now;
	if (now - warned_at >= WARNING_INTERVAL) {
		warned_at = now;
		log_warning(
		    "the limit of %lld open files is reached, so idle connections to brokers "
		    "are closed to make room; raise it",
		    (long long)limit.open_files);
	}
	if (limit.on_shortage)
		limit.on_shortage(limit.owner);
}

msec descriptors_short_at(void)
{
	return short_at;
}
