/*
 * An operating system for the proxy to run on. The proxy is linked as it is, from server_run()
 * down, and its calls to libevent and to the C library end here: `wrapped` lists the latter.
 *
 *    process.c   starts, signals and kills instances; their clock, randomness and log
 *    thread.c    threads, as coroutines that run until they wait
 *    event.c     libevent's loops, on the engine's clock
 *    syscalls.c  descriptors, and the calls on sockets; tcp.c has the sockets themselves
 *    files.c     a real folder for each instance, and what a kill must close
 *    fleet_key.c leaves the links between instances plain
 *    heap.c      malloc, so that a kill frees everything and memory can be judged
 *
 * The models around the proxy are "the world". What they allocate lasts until the seed ends.
 */
#ifndef TESTS_SIM_SYSTEM_SYSTEM_H
#define TESTS_SIM_SYSTEM_SYSTEM_H

#include <setjmp.h>

#include "tests/sim/engine.h"
#include "tests/sim/system/tcp.h"

/* Declares both sides of a function that the linker is told to wrap. */
#define WRAPPED(function) __typeof__(function) __real_##function, __wrap_##function

#define DESCRIPTORS_MAX 1024 /* unless the workload sets another limit */
#define FILES_MAX 8
#define PATH_SIZE 128

struct heap {
	struct block *blocks;
	size_t used, peak;
};

/* One instance of the proxy, with its host and its disk, through any number of restarts. */
struct process {
	/* The workload sets these. */
	const char *config;  /* the file's text, after the heading [proxy] */
	size_t memory_limit; /* may be below what the file allows; 0 for the file's */
	int descriptor_limit;
	int boots;         /* the host's boot ID */
	int steps_to_live; /* it is killed at that many calls of process_may_die(); 0 for never */
	msec frozen_until;
	msec clock_skew;                                             /* of its wall clock */
	void (*ended)(struct process *process, bool killed);         /* may be NULL */
	void (*logged)(struct process *process, const char *format); /* likewise */

	int id;
	uint32_t ip;
	char folder[PATH_SIZE]; /* its state.dir */
	int starts;
	int life; /* numbers the starts of all processes, from 1 */
	bool running, draining;
	struct heap heap;

	uint64_t *statics; /* its copy of the proxy's static variables */
	struct random entropy;
	struct thread *threads;
	struct event_base *bases;
	struct socket **descriptors;
	int descriptor_count, first_free; /* of that table; none below the second is free */
	int files[FILES_MAX];
	struct span mappings[FILES_MAX];
	struct process *next;
};

/* The process whose code runs now, or NULL in the world's. */
extern struct process *current;

void system_init(void);
/* Ends the processes that still run, and frees the world. */
void system_reset(void);

/* process.c */
struct process *process_new(uint32_t ip);
void process_start(void *argument);
void process_kill(struct process *process);
/* Kills it with its host: nobody hears of that until the host is back. */
void process_vanish(struct process *process, msec back_at);
/* Sends SIGTERM. */
void process_drain(struct process *process);
/* Drains it, and checks that it stops in time and has freed everything. */
void process_stop(struct process *process, msec patience);
/* Runs code of the proxy's from the world. The process may be dead afterwards. */
void process_call(struct process *process, void (*function)(void *), void *argument);
/* For a wrapper to call wherever a kill would be of interest. It may not return. */
void process_may_die(void);
void process_exit(struct process *process);

/* thread.c */
void thread_start(void *(*function)(void *), void *argument);
/* Parks the calling thread until thread_wake() is called with the same address. */
void thread_wait(const void *on);
void thread_wake(const void *on);
bool thread_is_running(void);
void threads_end(struct process *process);

/* event.c */
/* The socket may have become ready. */
void events_note(const struct socket *socket);
void events_signal(struct process *process, int number);
void events_end(struct process *process);

/* syscalls.c */
struct socket *descriptor_find(const struct process *process, int fd);
void descriptors_close(struct process *process);

/* files.c */
void files_prepare(struct process *process);
/* Valid until the next call. */
const char *files_path(const struct process *process, const char *name);
/* The file's bytes, in the world's memory. */
struct span files_read(const struct process *process, const char *name);
void files_write(const struct process *process, const char *name, struct span content);
void files_discard(const struct process *process);
void files_forget(struct process *process, int fd);
void files_close(struct process *process);
void files_remove_all(void);

/* heap.c */
extern struct heap world_heap;
/* Memory of the world's, even while the proxy's code runs. The second zeroes it. */
void *world_malloc(size_t size);
void *world_alloc(size_t size);
void heap_clear(struct heap *heap);

#endif
