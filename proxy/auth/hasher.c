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

struct line {
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct hashing *queue;
	int count;
	bool stopping;
};

/* A hashing cannot be interrupted, so the urgent ones have a thread to themselves. */
struct hasher {
	struct line ordinary, urgent;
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
static struct hashing *next_hashing(struct line *line)
{
	pthread_mutex_lock(&line->lock);
	while (!line->queue && !line->stopping)
		pthread_cond_wait(&line->changed, &line->lock);

	struct hashing *hashing = line->queue;
	if (hashing) {
		DL_DELETE(line->queue, hashing);
		line->count--;
	}
	pthread_mutex_unlock(&line->lock);
	return hashing;
}

static void *run(void *line)
{
	for (struct hashing *hashing; (hashing = next_hashing(line));) {
		if (!hashing->cancelled)
			scram_derive(&hashing->secret, hashing->request.password);
		loop_post(hashing->request.loop, deliver, hashing);
	}
	return NULL;
}

static void line_open(struct line *line)
{
	pthread_mutex_init(&line->lock, NULL);
	pthread_cond_init(&line->changed, NULL);
	must(pthread_create(&line->thread, NULL, run, line) == 0 ? line : NULL);
	pthread_setname_np(line->thread, "oncegate-hasher");
}

static void line_close(struct line *line)
{
	pthread_mutex_lock(&line->lock);
	line->stopping = true;
	pthread_cond_signal(&line->changed);
	pthread_mutex_unlock(&line->lock);
	pthread_join(line->thread, NULL);
	pthread_cond_destroy(&line->changed);
	pthread_mutex_destroy(&line->lock);
}

struct hasher *hasher_new(void)
{
	struct hasher *hasher = xcalloc(1, sizeof(*hasher));

	line_open(&hasher->ordinary);
	line_open(&hasher->urgent);
	return hasher;
}

void hasher_free(struct hasher *hasher)
{
	line_close(&hasher->ordinary);
	line_close(&hasher->urgent);
	free(hasher);
}

struct hashing *hashing_start(struct hasher *hasher, struct hashing_request request)
{
	struct line *line = request.urgent ? &hasher->urgent : &hasher->ordinary;
	struct hashing *hashing = NULL;

	pthread_mutex_lock(&line->lock);
	if (request.urgent || line->count < HASHINGS_MAX) {
		hashing = xcalloc(1, sizeof(*hashing) + request.password.len);
		request.password.data =
		    memcpy(hashing->password, request.password.data, request.password.len);
		hashing->request = request;
		hashing->secret.salt = *request.salt;
		DL_APPEND(line->queue, hashing);
		line->count++;
		pthread_cond_signal(&line->changed);
	}
	pthread_mutex_unlock(&line->lock);
	return hashing;
}

void hashing_cancel(struct hashing *hashing)
{
	if (hashing)
		hashing->cancelled = true;
}
