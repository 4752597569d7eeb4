/* Starts and ends instances of the proxy, and gives each its own static variables. */
#include <assert.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

#include "proxy/auth/keyring.h"
#include "proxy/base/log.h"
#include "proxy/base/memory.h"
#include "proxy/config/arguments.h"
#include "proxy/server/server.h"
#include "tests/sim/system/system.h"

#define UPTIME_AT_START HOUR
#define STATICS_MAX (256 * KIB)

/* statics.ld gathers the proxy's static variables between these. */
extern uint64_t proxy_statics[], proxy_statics_end[];

struct process *current;

static struct process *processes;
static struct process *resident; /* whose statics are in place */
static uint64_t initial_statics[STATICS_MAX / sizeof(uint64_t)];
static int lives;
static jmp_buf death;

WRAPPED(clock_gettime);
WRAPPED(getentropy);
WRAPPED(log_write);

/* --- Static variables --- */

static size_t statics_size(void)
{
	return (uintptr_t)proxy_statics_end - (uintptr_t)proxy_statics;
}

/* The sanitizer's own gaps lie between the variables, so memcpy() would be reported. */
__attribute__((no_sanitize("address", "undefined"))) static void copy_statics(volatile uint64_t *to,
                                                                              const uint64_t *from)
{
	for (size_t i = 0, count = statics_size() / sizeof(*to); i < count; i++)
		to[i] = from[i];
}

static void make_resident(struct process *process)
{
	if (resident == process)
		return;
	if (resident)
		copy_statics(resident->statics, proxy_statics);
	copy_statics(proxy_statics, process->statics);
	resident = process;
}

/* --- The life of a process --- */

struct process *process_new(uint32_t ip)
{
	struct process *process = world_alloc(sizeof(*process));

	process->id = processes ? processes->id + 1 : 0;
	process->ip = ip;
	process->descriptor_limit = DESCRIPTORS_MAX;
	process->statics = world_alloc(statics_size());
	process->entropy.seed = engine.seed + ((uint64_t)(process->id + 1) << 48);
	LL_PREPEND(processes, process);
	return process;
}

static void *run_main(void *unused)
{
	char path[2 * PATH_SIZE], *argv[] = {"oncegate", "--config", path, NULL};
	struct config *config = config_new();
	enum action action;
	struct reason why;

	snprintf(path, sizeof(path), "%s", files_path(current, "oncegate.ini"));
	if (!arguments_read(3, argv, &action, config, &why) || !keyring_load(config, &why))
		broken("start: %s", why.text);
	if (current->memory_limit)
		config->proxy.memory_limit = (int64_t)current->memory_limit;
	if (!engine.failed && !server_run(config, 3, argv))
		broken("start: proxy %d has ended with a failure", current->id);
	keyring_free(config);
	config_free(config);
	return NULL;
}

static void start_main(void *unused)
{
	thread_start(run_main, NULL);
}

void process_start(void *argument)
{
	struct process *process = argument;

	assert(!process->running);
	trace("proxy %d starts", process->id);
	files_prepare(process);
	copy_statics(process->statics, initial_statics);
	process->running = true;
	process->starts++;
	process->life = ++lives;
	process_call(process, start_main, NULL);
}

static void release(struct process *process)
{
	threads_end(process);
	events_end(process);
	descriptors_close(process);
	files_close(process);
	heap_clear(&process->heap);
	process->running = process->draining = false;
	process->steps_to_live = 0;
	process->frozen_until = 0;
	if (resident == process)
		resident = NULL;
}

void process_kill(struct process *process)
{
	assert(!current);
	if (!process->running)
		return;
	trace("proxy %d is killed", process->id);
	release(process);
	if (process->ended)
		process->ended(process, true);
}

void process_vanish(struct process *process, msec back_at)
{
	tcp_cut(process->ip, ALL_NETWORKS, back_at);
	for (int i = 0; i < process->descriptor_count; i++) {
		if (process->descriptors[i] && process->descriptors[i]->peer)
			socket_abort(process->descriptors[i]);
	}
	process_kill(process);
}

void process_exit(struct process *process)
{
	if (process->heap.used > 0)
		broken("bounds: proxy %d has leaked %zu bytes", process->id, process->heap.used);
	for (int i = 0; i < process->descriptor_count; i++) {
		if (process->descriptors[i])
			broken("bounds: proxy %d has leaked a descriptor", process->id);
	}
	release(process);
	if (process->ended)
		process->ended(process, false);
}

void process_drain(struct process *process)
{
	if (process->running && !process->draining && process->bases) {
		process->draining = true;
		events_signal(process, SIGTERM);
	}
}

static void finish_run(struct process *process, bool killed)
{
	engine.finished = true;
}

void process_stop(struct process *process, msec patience)
{
	process->ended = finish_run;
	process_drain(process);
	if (process->running)
		engine_run_until(engine.now + patience, NULL);
	if (process->running)
		broken("settling: proxy %d still has work when it is to stop", process->id);
}

/* The proxy's one thread-local variable is a count that a large change hands on and clears. */
static void clear_thread_locals(void)
{
	memory_count_connections((ptrdiff_t)GIB);
	memory_count_connections(-(ptrdiff_t)GIB);
}

void process_call(struct process *process, void (*function)(void *), void *argument)
{
	volatile bool has_returned = false;

	assert(!current && process->running);
	make_resident(process);
	current = process;
	if (_setjmp(death) == 0) {
		function(argument);
		has_returned = true;
	}
	clear_thread_locals();
	process = current;
	current = NULL;
	if (!has_returned)
		process_kill(process);
}

/* Only a callback can be left by a jump, since a thread has another stack. */
void process_may_die(void)
{
	if (current->steps_to_live > 0 && !thread_is_running() && --current->steps_to_live == 0)
		_longjmp(death, 1);
}

void system_init(void)
{
	assert(statics_size() <= STATICS_MAX);
	copy_statics(initial_statics, proxy_statics);
	atexit(files_remove_all);
}

void system_reset(void)
{
	for (struct process *process = processes; process; process = process->next) {
		release(process);
		files_discard(process);
	}
	processes = NULL;
	lives = 0;
	tcp_reset();
	heap_clear(&world_heap);
}

/* --- Time, randomness and the log --- */

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	msec now = clock == CLOCK_REALTIME ? engine.now + (current ? current->clock_skew : 0)
	                                   : engine.now - START_TIME + UPTIME_AT_START;

	*time = (struct timespec){now / SECOND, now % SECOND * 1000000};
	return 0;
}

int __wrap_getentropy(void *to, size_t len)
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)to)[i] = (uint8_t)random_next(&current->entropy);
	return 0;
}

void __wrap_log_write(struct log_site *site, enum log_level level, const char *format, ...)
{
	char message[LOG_MESSAGE_SIZE];
	va_list args;

	if (current->logged)
		current->logged(current, format);
	if (!engine.verbose)
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	trace("proxy %d: %s", current->id, message);
}
