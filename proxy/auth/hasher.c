#include "proxy/auth/hasher.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <utlist.h>

struct hashing {
	struct hashing_request request;
	struct scram_secret secret;
	struct queue *queue;
	atomic_bool cancelled;
	struct hashing *prev, *next;
	uint8_t password[];
};

struct queue {
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct hashing *waiting;
	int count;
	bool stopping;
};

/* A hashing cannot be interrupted, so the urgent ones have a thread to themselves. */
struct hasher {
	struct queue ordinary, urgent;
};

static void deliver(void *argument)
{
	struct hashing *hashing = argument;

	if (!hashing->cancelled)
		hashing->request.done(hashing->request.owner, &hashing->secret.keys);
	explicit_bzero(hashing, sizeof(*hashing) + hashing->request.password.len);
	free(hashing);
}

/* Waits for work. Returns NULL once the queue is stopping and empty. */
static struct hashing *next_hashing(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	while (!queue->waiting && !queue->stopping)
		pthread_cond_wait(&queue->changed, &queue->lock);

	struct hashing *hashing = queue->waiting;
	if (hashing) {
		DL_DELETE(queue->waiting, hashing);
		queue->count--;
	}
	pthread_mutex_unlock(&queue->lock);
	return hashing;
}

/* The loop of a cancelled hashing may be gone. */
static void finish(struct queue *queue, struct hashing *hashing)
{
	pthread_mutex_lock(&queue->lock);
	if (hashing->cancelled)
		deliver(hashing);
	else
		loop_post(hashing->request.loop, deliver, hashing);
	pthread_mutex_unlock(&queue->lock);
}

static void *run(void *queue)
{
	for (struct hashing *hashing; (hashing = next_hashing(queue));) {
		if (!hashing->cancelled)
			scram_derive(&hashing->secret, hashing->request.password);
		finish(queue, hashing);
	}
	return NULL;
}

static bool queue_start(struct queue *queue, struct reason *why)
{
	pthread_mutex_init(&queue->lock, NULL);
	pthread_cond_init(&queue->changed, NULL);

	int error = pthread_create(&queue->thread, NULL, run, queue);
	if (error) {
		pthread_cond_destroy(&queue->changed);
		pthread_mutex_destroy(&queue->lock);
		return fail(why, "cannot start a thread to hash passwords: %s", strerror(error));
	}
	pthread_setname_np(queue->thread, "oncegate-hasher");
	return true;
}

static void queue_stop(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->stopping = true;
	pthread_cond_signal(&queue->changed);
	pthread_mutex_unlock(&queue->lock);
	pthread_join(queue->thread, NULL);
	pthread_cond_destroy(&queue->changed);
	pthread_mutex_destroy(&queue->lock);
}

struct hasher *hasher_new(struct reason *why)
{
	struct hasher *hasher = xcalloc(1, sizeof(*hasher));

	if (queue_start(&hasher->ordinary, why)) {
		if (queue_start(&hasher->urgent, why))
			return hasher;
		queue_stop(&hasher->ordinary);
	}
	free(hasher);
	return NULL;
}

void hasher_free(struct hasher *hasher)
{
	queue_stop(&hasher->ordinary);
	queue_stop(&hasher->urgent);
	free(hasher);
}

struct hashing *hashing_start(struct hasher *hasher, struct hashing_request request)
{
	struct queue *queue = request.urgent ? &hasher->urgent : &hasher->ordinary;
	struct hashing *hashing = NULL;

	pthread_mutex_lock(&queue->lock);
	if (request.urgent || queue->count < HASHINGS_MAX) {
		hashing = xcalloc(1, sizeof(*hashing) + request.password.len);
		request.password.data =
		    memcpy(hashing->password, request.password.data, request.password.len);
		hashing->request = request;
		hashing->queue = queue;
		hashing->secret.salt = *request.salt;
		DL_APPEND(queue->waiting, hashing);
		queue->count++;
		pthread_cond_signal(&queue->changed);
	}
	pthread_mutex_unlock(&queue->lock);
	return hashing;
}

void hashing_cancel(struct hashing *hashing)
{
	struct queue *queue = hashing ? hashing->queue : NULL;

	if (!queue)
		return;
	pthread_mutex_lock(&queue->lock);
	hashing->cancelled = true;
	pthread_mutex_unlock(&queue->lock);
}
