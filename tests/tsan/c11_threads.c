/*
 * librdkafka uses C11's threads, which glibc runs without calling the pthread functions that
 * ThreadSanitizer watches. Linked into the proxy, these take their place.
 */
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <threads.h>

struct start {
	thrd_start_t func;
	void *arg;
};

static int status_of(int error)
{
	if (error == ETIMEDOUT)
		return thrd_timedout;
	return error ? thrd_error : thrd_success;
}

static void *run(void *arg)
{
	struct start start = *(struct start *)arg;

	free(arg);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return (void *)(intptr_t)start.func(start.arg);
}

int thrd_create(thrd_t *thr, thrd_start_t func, void *arg)
{
	struct start *start = malloc(sizeof(*start));

	if (!start)
		return thrd_nomem;
	*start = (struct start){func, arg};

	int error = pthread_create(thr, NULL, run, start);
	if (error)
		free(start);
	return status_of(error);
}

int thrd_join(thrd_t thr, int *res)
{
	void *returned = NULL;
	int error = pthread_join(thr, &returned);

	if (res)
		*res = (int)(intptr_t)returned;
	return status_of(error);
}

void call_once(once_flag *flag, void (*func)(void))
{
	pthread_once((pthread_once_t *)flag, func);
}

int mtx_lock(mtx_t *mutex)
{
	return status_of(pthread_mutex_lock((pthread_mutex_t *)mutex));
}

int mtx_unlock(mtx_t *mutex)
{
	return status_of(pthread_mutex_unlock((pthread_mutex_t *)mutex));
}

void mtx_destroy(mtx_t *mutex)
{
	pthread_mutex_destroy((pthread_mutex_t *)mutex);
}

int cnd_wait(cnd_t *cond, mtx_t *mutex)
{
	return status_of(pthread_cond_wait((pthread_cond_t *)cond, (pthread_mutex_t *)mutex));
}

int cnd_timedwait(cnd_t *cond, mtx_t *mutex, const struct timespec *time_point)
{
	return status_of(
	    pthread_cond_timedwait((pthread_cond_t *)cond, (pthread_mutex_t *)mutex, time_point));
}

/* Nor does ThreadSanitizer watch this join. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int pthread_clockjoin_np(pthread_t thread, void **result, clockid_t clock,
                         const struct timespec *until)
{
	struct timespec now, wall;

	clock_gettime(clock, &now);
	clock_gettime(CLOCK_REALTIME, &wall);
	wall.tv_sec += until->tv_sec - now.tv_sec + 1;
	return pthread_timedjoin_np(thread, result, &wall);
}
