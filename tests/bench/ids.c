/* The ID index, and LMDB at the same job. ids.py builds and runs it. All rates are by CPU time. */
#include <err.h>
#include <lmdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "proxy/core/ids/id_extract.h"
#include "proxy/state/id_file.h"

#define WINDOW HOUR
#define BATCH 100
/* LMDB is filled in larger steps, only to save time. */
#define FILL_BATCH 1000000

struct run {
	int64_t in_window, timed; /* IDs in the window, and IDs that are measured */
	msec ends_at;
};

static double cpu_seconds(void)
{
	return (double)clock() / CLOCKS_PER_SEC;
}

static void print_rate(const char *what, const struct run *run, double began)
{
	printf("%-28s %9.0f IDs/s\n", what, (double)run->timed / (cpu_seconds() - began));
}

static void print_size(const char *what, size_t size, int64_t count)
{
	printf("%-28s %9.1f bytes an ID\n", what, (double)size / (double)count);
}

/* The clock runs so that one ID expires for each that comes. */
static msec time_of(const struct run *run, int64_t number)
{
	return run->ends_at - (run->in_window + run->timed - number) * WINDOW / run->in_window;
}

/* Of a record with a key as long as a UUID, and a value of 100 bytes. */
static struct id_entry entry_of(int64_t number)
{
	static const uint8_t value[100];
	int64_t key[5] = {number};
	struct record record = {.key = {(const uint8_t *)key, 36}, .value = {value, sizeof(value)}};
	struct id_entry entry = {.value = (uint32_t)XXH3_64bits(value, sizeof(value))};

	if (id_extract(&(struct id_source){ID_KEY}, &record, 1, &entry.id) != ID_FOUND)
		errx(EXIT_FAILURE, "a record has no ID");
	return entry;
}

static void index_write(struct id_index *id_index, int64_t first, msec now)
{
	struct reservations *reservations = reservations_new(id_index, BATCH, WINDOW);

	for (; reservations->count < BATCH; reservations->count++)
		reservations->items[reservations->count].entry =
		    entry_of(first + reservations->count);
	if (!reservations_take(reservations, true, now))
		errx(EXIT_FAILURE, "a reservation has to wait");
	reservations_settle(reservations, true, now);
}

static void measure_index(const struct run *run, char *folder)
{
	struct proxy_config config = {.state_dir = folder, .id_capacity = run->in_window};
	int64_t end = run->in_window + run->timed;
	struct id_file id_file;
	struct reason why;

	if (!id_file_open(&id_file, &config, &why))
		errx(EXIT_FAILURE, "%s", why.text);
	for (int64_t number = 0; number < run->in_window; number += BATCH)
		index_write(&id_file.id_index, number, time_of(run, number));

	/* Each page then costs a fault, as it does whenever the kernel has written it out. */
	if (msync(id_file.file.image, id_file.file.size, MS_SYNC) != 0)
		err(EXIT_FAILURE, "msync");

	double began = cpu_seconds();
	for (int64_t number = run->in_window; number < end; number += BATCH)
		index_write(&id_file.id_index, number, time_of(run, number));
	print_rate("index, new IDs", run, began);

	began = cpu_seconds();
	for (int64_t number = run->in_window; number < end; number += BATCH)
		index_write(&id_file.id_index, number, run->ends_at);
	print_rate("index, repeats", run, began);
	print_size("index", id_file.file.size, run->in_window);
	id_file_close(&id_file);
}

static void check(int error)
{
	if (error)
		errx(EXIT_FAILURE, "LMDB: %s", mdb_strerror(error));
}

/* One call finds and stores, and nothing ever expires. Both are in LMDB's favour. */
static void lmdb_write(MDB_env *env, int64_t first, int64_t count, int expected)
{
	MDB_txn *txn;
	MDB_dbi table;

	check(mdb_txn_begin(env, NULL, 0, &txn));
	check(mdb_dbi_open(txn, NULL, 0, &table));
	for (int64_t number = first; number < first + count; number++) {
		struct id_entry entry = entry_of(number);
		uint32_t value_and_expiry[2] = {entry.value};

		if (mdb_put(txn, table, &(MDB_val){sizeof(entry.id), &entry.id},
		            &(MDB_val){sizeof(value_and_expiry), value_and_expiry},
		            MDB_NOOVERWRITE) != expected)
			errx(EXIT_FAILURE, "LMDB gives an unexpected answer");
	}
	check(mdb_txn_commit(txn));
}

static void time_lmdb(const struct run *run, MDB_env *env, const char *what, int expected)
{
	double began = cpu_seconds();

	for (int64_t done = 0; done < run->timed; done += BATCH)
		lmdb_write(env, run->in_window + done, BATCH, expected);
	print_rate(what, run, began);
}

static void measure_lmdb(const struct run *run, const char *folder)
{
	MDB_env *env;
	MDB_stat pages;

	check(mdb_env_create(&env));
	check(mdb_env_set_mapsize(env, (size_t)(run->in_window + run->timed) * 256));
	check(mdb_env_open(env, folder, MDB_WRITEMAP | MDB_NOSYNC | MDB_NOMETASYNC, 0600));
	for (int64_t number = 0; number < run->in_window; number += FILL_BATCH)
		lmdb_write(env, number, MIN(FILL_BATCH, run->in_window - number), MDB_SUCCESS);
	check(mdb_env_sync(env, true));
	time_lmdb(run, env, "LMDB, new IDs", MDB_SUCCESS);
	time_lmdb(run, env, "LMDB, repeats", MDB_KEYEXIST);
	check(mdb_env_stat(env, &pages));
	print_size("LMDB, pages in use",
	           (pages.ms_branch_pages + pages.ms_leaf_pages) * pages.ms_psize,
	           (int64_t)pages.ms_entries);
	mdb_env_close(env);
}

int main(int argc, char **argv)
{
	if (argc != 5)
		errx(2, "usage: ids HELD TIMED STATE_DIR LMDB_DIR");

	struct run run = {
	    .in_window = strtoll(argv[1], NULL, 10),
	    .timed = strtoll(argv[2], NULL, 10),
	    .ends_at = clock_now(),
	};
	if (run.timed < BATCH || run.timed > run.in_window || run.in_window % BATCH ||
	    run.timed % BATCH)
		errx(2, "both counts must be multiples of %d, and TIMED at most HELD", BATCH);
	measure_index(&run, argv[3]);
	measure_lmdb(&run, argv[4]);
	return EXIT_SUCCESS;
}
