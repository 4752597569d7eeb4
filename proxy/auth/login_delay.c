#include "proxy/auth/login_delay.h"

#include <pthread.h>
#include <stdlib.h>
#include <xxhash.h>

/* The tables are indexed by a hash, and a newcomer replaces whoever had its slot. */
#define ADDRESS_SLOTS 4096
#define NAME_SLOTS 16384
#define FAILURES_COUNTED (FREE_FAILURES + 8)
/* One host can use any address of its IPv6 network. */
#define IPV6_NETWORK_SIZE 8

struct failures {
	uint64_t address;
	int count;
	msec last;
};

struct login_delays {
	pthread_mutex_t lock;
	uint64_t seed;
	struct failures failures[ADDRESS_SLOTS];
	uint64_t right_names[NAME_SLOTS];
};

struct login_delays *login_delays_new(uint64_t seed)
{
	struct login_delays *delays = xcalloc(1, sizeof(*delays));

	pthread_mutex_init(&delays->lock, NULL);
	delays->seed = seed;
	return delays;
}

void login_delays_free(struct login_delays *delays)
{
	if (delays)
		pthread_mutex_destroy(&delays->lock);
	free(delays);
}

static uint64_t hash_address(const struct login_delays *delays, const struct in6_addr *ip)
{
	return XXH3_64bits_withSeed(ip, IN6_IS_ADDR_V4MAPPED(ip) ? sizeof(*ip) : IPV6_NETWORK_SIZE,
	                            delays->seed);
}

static int count_failures(const struct login_delays *delays, uint64_t address, msec now)
{
	const struct failures *slot = &delays->failures[address % ADDRESS_SLOTS];

	return slot->address == address && now - slot->last < FAILURES_LAST ? slot->count : 0;
}

msec login_delay(struct login_delays *delays, const struct in6_addr *ip, const char *name, msec now)
{
	uint64_t address = hash_address(delays, ip);
	uint64_t login = XXH3_64bits_withSeed(name, strlen(name), address);

	pthread_mutex_lock(&delays->lock);

	int count = delays->right_names[login % NAME_SLOTS] == login
	                ? 0
	                : count_failures(delays, address, now);
	pthread_mutex_unlock(&delays->lock);
	return count < FREE_FAILURES
	           ? 0
	           : MIN(LOGIN_DELAY_FIRST << (count - FREE_FAILURES), LOGIN_DELAY_MAX);
}

void login_delays_note(struct login_delays *delays, const struct in6_addr *ip, const char *name,
                       bool was_right, msec now)
{
	uint64_t address = hash_address(delays, ip);
	uint64_t login = XXH3_64bits_withSeed(name, strlen(name), address);
	uint64_t *right_name = &delays->right_names[login % NAME_SLOTS];

	pthread_mutex_lock(&delays->lock);
	if (was_right) {
		*right_name = login;
	} else {
		*right_name = *right_name == login ? 0 : *right_name;
		delays->failures[address % ADDRESS_SLOTS] = (struct failures){
		    address, MIN(count_failures(delays, address, now) + 1, FAILURES_COUNTED), now};
	}
	pthread_mutex_unlock(&delays->lock);
}
