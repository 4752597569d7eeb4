#include "proxy/auth/hasher.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <utlist.h>

struct hashing {
	struct hashing_request request;
	struct scram_secret secret;
	atomic_bool cancelled;
	struct hashing *prev, *next;
	uint8_t password[];
};

struct hasher {
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct hashing *queue;
	int count;
	bool stopping;
};

static void deliver(void *argument)
{
	struct hashing *hashing = argument;

	if (!hashing->cancelled)
		hashing->request.done(hashing->request.owner, &hashing->secret.keys);
	explicit_bzero(hashing, sizeof(*hashing) + hashing->request.password.len);
	free(hashing);
}

/* NULL once it is stopping and none is left. */
static struct hashing *next_hashing(struct hasher *hasher)
{
	pthread_mutex_lock(&hasher->lock);
	while (!hasher->queue && !hasher->stopping)
		pthread_cond_wait(&hasher->changed, &hasher->lock);

	struct hashing *hashing = hasher->queue;
	if (hashing) {
		DL_DELETE(hasher->queue, hashing);
		hasher->count--;
	}
	pthread_mutex_unlock(&hasher->lock);
	return hashing;
}

static void *run(void *hasher)
{
	for (struct hashing *hashing; (hashing = next_hashing(hasher));) {
		if (!hashing->cancelled)
			scram_derive(&hashing->secret, hashing->request.password);
		loop_post(hashing->request.loop, deliver, hashing);
	}
	return NULL;
}

struct hasher *hasher_new(void)
{
	struct hasher *hasher = xcalloc(1, sizeof(*hasher));

	pthread_mutex_init(&hasher->lock, NULL);
	pthread_cond_init(&hasher->changed, NULL);
	must(pthread_create(&hasher->thread, NULL, run, hasher) == 0 ? hasher : NULL);
	pthread_setname_np(hasher->thread, "oncegate-hasher");
	return hasher;
}

void hasher_free(struct hasher *hasher)
{
	pthread_mutex_lock(&hasher->lock);
	hasher->stopping = true;
	pthread_cond_signal(&hasher->changed);
	pthread_mutex_unlock(&hasher->lock);
	pthread_join(hasher->thread, NULL);
	pthread_cond_destroy(&hasher->changed);
	pthread_mutex_destroy(&hasher->lock);
	free(hasher);
}

struct hashing *hashing_start(struct hasher *hasher, struct hashing_request request)
{
	struct hashing *hashing = NULL;

	pthread_mutex_lock(&hasher->lock);
	if (request.urgent || hasher->count < HASHINGS_MAX) {
		hashing = xcalloc(1, sizeof(*hashing) + request.password.len);
		request.password.data =
		    memcpy(hashing->password, request.password.data, request.password.len);
		hashing->request = request;
		hashing->secret.salt = *request.salt;
		if (request.urgent)
			DL_PREPEND(hasher->queue, hashing);
		else
			DL_APPEND(hasher->queue, hashing);
		hasher->count++;
		pthread_cond_signal(&hasher->changed);
	}
	pthread_mutex_unlock(&hasher->lock);
	return hashing;
}

void hashing_cancel(struct hashing *hashing)
{
	if (hashing)
		hashing->cancelled = true;
}
