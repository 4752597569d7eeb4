/*
 * A thread runs only until it waits, so locks are never contended. A thread with an event loop
 * waits in event_base_dispatch() for all its life, and the engine calls its callbacks.
 */
#include <assert.h>
#include <pthread.h>
#include <ucontext.h>
#include <utlist.h>

#include "tests/sim/system/system.h"

#define THREADS_MAX 512
#define STACK_SIZE (256 * KIB)

struct thread {
	struct process *process;
	void *(*function)(void *);
	void *argument;
	const void *waits_on;
	bool ended;
	int stack;
	ucontext_t context;
	struct thread *next;
};

static _Alignas(16) uint8_t stacks[THREADS_MAX][STACK_SIZE];
static bool stack_is_used[THREADS_MAX];
static ucontext_t engine_context;
static struct thread *running;

WRAPPED(pthread_create);
WRAPPED(pthread_join);
WRAPPED(pthread_setname_np);
WRAPPED(pthread_cond_wait);
WRAPPED(pthread_cond_signal);

static void switch_to(void *thread)
{
	running = thread;
	swapcontext(&engine_context, &running->context);
	running = NULL;
}

static void resume(void *argument)
{
	struct thread *thread = argument;
	struct process *process = thread->process;

	if (!thread->ended)
		process_call(process, switch_to, thread);
	if (thread->ended && thread == process->threads)
		process_exit(process);
}

static void enter(void)
{
	running->function(running->argument);
	running->ended = true;
	thread_wake(running);
}

/* A process ends with its first thread. */
static struct thread *thread_new(void *(*function)(void *), void *argument)
{
	struct thread *thread = world_alloc(sizeof(*thread));

	*thread = (struct thread){.process = current, .function = function, .argument = argument};
	while (stack_is_used[thread->stack])
		assert(++thread->stack < THREADS_MAX);
	stack_is_used[thread->stack] = true;
	getcontext(&thread->context);
	thread->context.uc_stack = (stack_t){.ss_sp = stacks[thread->stack], .ss_size = STACK_SIZE};
	thread->context.uc_link = &engine_context;
	makecontext(&thread->context, enter, 0);
	LL_APPEND(current->threads, thread);
	schedule(engine.now, resume, thread);
	return thread;
}

void thread_start(void *(*function)(void *), void *argument)
{
	thread_new(function, argument);
}

void thread_wait(const void *on)
{
	running->waits_on = on;
	swapcontext(&running->context, &engine_context);
}

void thread_wake(const void *on)
{
	for (struct thread *thread = current->threads; thread; thread = thread->next) {
		if (thread->waits_on != on)
			continue;
		thread->waits_on = NULL;
		schedule(engine.now, resume, thread);
	}
}

bool thread_is_running(void)
{
	return running;
}

void threads_end(struct process *process)
{
	for (struct thread *thread = process->threads; thread; thread = thread->next) {
		thread->ended = true;
		stack_is_used[thread->stack] = false;
	}
	process->threads = NULL;
}

int __wrap_pthread_create(pthread_t *id, const pthread_attr_t *attributes,
                          void *(*function)(void *), void *argument)
{
	*id = (pthread_t)thread_new(function, argument);
	return 0;
}

int __wrap_pthread_join(pthread_t id, void **result)
{
	struct thread *thread = current->threads;

	while ((pthread_t)thread != id)
		thread = thread->next;
	while (!thread->ended)
		thread_wait(thread);
	return 0;
}

int __wrap_pthread_setname_np(pthread_t id, const char *name)
{
	return 0;
}

int __wrap_pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock)
{
	pthread_mutex_unlock(lock);
	thread_wait(condition);
	return pthread_mutex_lock(lock);
}

int __wrap_pthread_cond_signal(pthread_cond_t *condition)
{
	thread_wake(condition);
	return 0;
}
