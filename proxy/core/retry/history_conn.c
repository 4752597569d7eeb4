#include "proxy/core/retry/history_conn.h"

#include <assert.h>

#include "proxy/core/retry/history.h"

/* Every connection has a table of partitions, and most of those stay small. */
#undef HASH_INITIAL_NUM_BUCKETS
#undef HASH_INITIAL_NUM_BUCKETS_LOG2
#define HASH_INITIAL_NUM_BUCKETS 4U
#define HASH_INITIAL_NUM_BUCKETS_LOG2 2U

/* More closes than this, one after the other and with no retry after them, make a pool. */
#define CLOSES_OF_ONE_PROCESS 3
/* A connection that lasts longer belongs to no pool, though it may share a pool's client.id. */
#define SHORT_LIVED MINUTE
/* A producer that has written before cannot begin with this correlation ID, or a lower one. */
#define FIRST_CORRELATION_ID 1

static struct history_conn *history_conn_new(struct history *history,
                                             const struct history_conn_setup *setup)
{
	struct history_conn *conn = xcalloc(1, sizeof(*conn));

	*conn = (struct history_conn){.history = history,
	                              .id = setup->id,
	                              .opened = setup->opened,
	                              .first_answer = NEVER,
	                              .first_success = NEVER,
	                              .tcp_ack = setup->tcp_ack,
	                              .owner = setup->owner,
	                              .correlation = setup->correlation,
	                              .oldest_answered_new = INT64_MAX,
	                              .references = 1};
	history_table_resize(history->histories, 0, heap_size(sizeof(*conn)));
	return conn;
}

struct history_conn *history_conn_open(struct history *history,
                                       const struct history_conn_setup *setup, msec now)
{
	history->last_connect = now;
	history->newest_conn = MAX(history->newest_conn, setup->id);
	history->reconnect_timestamp = history->newest_timestamp;
	return history_conn_new(history, setup);
}

struct history_conn *history_conn_before_restart(struct history *history)
{
	if (!history->before_restart) {
		history->before_restart =
		    history_conn_new(history, &(struct history_conn_setup){.id = -1});
		history_conn_end(history->before_restart, CLOSE_BROKEN, 0);
	}
	return history->before_restart;
}

void history_conn_release(struct history_conn *conn)
{
	if (--conn->references > 0)
		return;
	history_table_resize(conn->history->histories, heap_size(sizeof(*conn)), 0);
	free(conn);
}

void history_conn_set_close_may_hide(struct history_conn *conn, bool may_hide)
{
	struct history *history = conn->history;

	may_hide = may_hide && !conn->ended;
	if (may_hide && (history->hidden_closes == 0 || conn->opened < history->hidden_opened))
		history->hidden_opened = conn->opened;
	history->hidden_closes += may_hide - conn->close_may_hide;
	conn->close_may_hide = may_hide;
}

bool history_conn_is_other_producer(const struct history_conn *conn, const struct history_conn *old)
{
	const struct correlation *own = &conn->correlation, *other = &old->correlation;

	if (!own->counts_on)
		return false;
	if (old == conn->history->before_restart)
		return own->first <= FIRST_CORRELATION_ID;
	return !other->counts_on || (own->broker == other->broker && own->first <= other->last);
}

/* --- Closes --- */

static int recent_closes(const struct history *history, enum close_kind close, msec now)
{
	const struct closes *closes = &history->closes[close];

	return now - closes->last < history->histories->window ? closes->count : 0;
}

/* One process has a connection to each broker, and closing them all counts once. */
static void count_close(struct history_conn *conn, msec now)
{
	struct closes *closes = &conn->history->closes[conn->close];

	if (conn->opened < closes->last || conn->last_request == 0)
		return;
	*closes = (struct closes){
	    MIN(recent_closes(conn->history, conn->close, now), CLOSES_OF_ONE_PROCESS) + 1, now};
	conn->awaits_retry = true;
}

void history_conn_end(struct history_conn *conn, enum close_kind close, msec now)
{
	if (conn->ended)
		return;
	conn->ended = true;
	conn->history->last_close = now;
	conn->ended_at = now;
	conn->close = conn->open_sets > 0 ? CLOSE_BROKEN : close;
	history_conn_set_close_may_hide(conn, false);
	if (conn->close != CLOSE_BROKEN)
		count_close(conn, now);
}

bool history_conn_is_pooled(const struct history_conn *conn, msec now)
{
	return conn->close != CLOSE_BROKEN && conn->last_request - conn->opened < SHORT_LIVED &&
	       recent_closes(conn->history, conn->close, now) > CLOSES_OF_ONE_PROCESS;
}

bool history_is_pool(const struct history *history, msec now)
{
	return MAX(recent_closes(history, CLOSE_ORDERLY, now),
	           recent_closes(history, CLOSE_RESET, now)) > CLOSES_OF_ONE_PROCESS;
}

void history_conn_note_retry(struct history_conn *conn)
{
	if (conn->awaits_retry && conn->history->closes[conn->close].count > 0)
		conn->history->closes[conn->close].count--;
	conn->awaits_retry = false;
}

/* --- Requests --- */

static void note_arrival(struct history_conn *conn, msec now)
{
	const struct history *history = conn->history;
	msec last_sign = MAX(conn->last_request, conn->opened);

	if (now - last_sign >= SILENCE && history->last_connect >= last_sign &&
	    history->newest_conn > conn->id) {
		conn->silent_since = last_sign;
		conn->resumed = now;
	}
	conn->last_request = now;
}

/* A job's first requests, one for each partition, can leave in any order. */
static struct conn_partition *
conn_partition_get(struct history_conn *conn, const struct history_partition *partition, msec now)
{
	struct conn_partition *sent;

	HASH_FIND_PTR(conn->partitions, &partition, sent);
	if (sent)
		return sent;
	sent = xcalloc(1, sizeof(*sent));
	sent->partition = partition;
	sent->began = now;
	sent->awaits_first = history_conn_is_starting(conn, now);
	sent->oldest_new = INT64_MAX;
	memory_charge(POOL_REQUESTS, CONN_PARTITION_SIZE);

	size_t before = HASH_HEAP_SIZE(conn->partitions);
	HASH_ADD_PTR(conn->partitions, partition, sent);
	history_table_resize(conn->history->histories, before, HASH_HEAP_SIZE(conn->partitions));
	return sent;
}

void history_conn_add_set(struct fingerprint_set *set)
{
	struct history_conn *conn = set->conn;

	note_arrival(conn, set->arrived);
	set->is_late = set->arrived - conn->resumed < SILENCE;
	set->oldest_new_before = conn->oldest_answered_new;
	set->conn_partition = conn_partition_get(conn, set->partition, set->arrived);
	set->conn_partition->sets++;
	set->is_first = set->conn_partition->awaits_first;
	set->conn_partition->awaits_first = false;
	set->conn_partition->last = set->entries[set->count - 1];
	conn->open_sets += set->answer == ANSWER_OPEN;
}

void history_conn_add_slice(struct fingerprint_set *slice, const struct fingerprint_set *whole)
{
	slice->conn_partition = whole->conn_partition;
	slice->conn_partition->sets++;
	slice->is_first = whole->is_first;
	slice->has_copies = whole->has_copies;
	slice->conn->open_sets += slice->answer == ANSWER_OPEN;
}

static void note_pause(struct history_conn *conn, msec now)
{
	if (!conn->ended && now - conn->last_answer >= SILENCE)
		conn->pause = (struct answer_pause){
		    conn->last_answer, now, history_conn_tcp_ack(conn, now) == TCP_ACK_OVERDUE};
}

void history_conn_note_answer(const struct fingerprint_set *set, bool error_left, msec now)
{
	struct history_conn *conn = set->conn;
	bool is_delivered = set->answer == ANSWER_SUCCESS || error_left;

	assert(conn->open_sets > 0);
	conn->open_sets--;
	conn->first_answer = MIN(conn->first_answer, now);
	if (is_delivered)
		note_pause(conn, now);
	conn->last_answer = now;
	if (set->answer == ANSWER_SUCCESS)
		conn->first_success = MIN(conn->first_success, now);
	else if (set->is_first)
		set->conn_partition->awaits_first = true;
	if (is_delivered && set->settled && !set->has_copies && set->newest_timestamp > 0)
		conn->oldest_answered_new = MIN(conn->oldest_answered_new, set->newest_timestamp);
	if (is_delivered)
		return;
	/* A request can be read after the close has been seen. */
	history_conn_end(conn, CLOSE_BROKEN, now);
	conn->close = CLOSE_BROKEN;
	conn->awaits_retry = false;
}

static void conn_partition_free(struct history_conn *conn, struct conn_partition *sent)
{
	struct history_table *histories = conn->history->histories;
	size_t before = HASH_HEAP_SIZE(conn->partitions);

	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(conn->partitions, sent);
	history_table_resize(histories, before, HASH_HEAP_SIZE(conn->partitions));
	if (sent->is_kept)
		history_table_resize(histories, CONN_PARTITION_SIZE, 0);
	else
		memory_refund(POOL_REQUESTS, CONN_PARTITION_SIZE);
	free(sent);
}

void history_conn_remove_set(struct fingerprint_set *set)
{
	if (!set->conn_partition || --set->conn_partition->sets > 0)
		return;
	/* What the new records were is forgotten here, so the worst is assumed of them. */
	if (set->conn_partition->new_sets > 0)
		set->conn->oldest_answered_new = INT64_MIN;
	conn_partition_free(set->conn, set->conn_partition);
}

bool history_conn_was_silent(const struct history_conn *conn, msec at)
{
	return at - conn->last_request >= SILENCE ||
	       (at - conn->silent_since >= SILENCE && at <= conn->resumed);
}

/* The result is cached: every record of a retry needs it, and it costs the owner a system call. */
enum tcp_ack history_conn_tcp_ack(struct history_conn *conn, msec now)
{
	if (conn->tcp_ack && conn->ack_read_at != now)
		conn->last_ack = conn->tcp_ack(conn->owner, now);
	conn->ack_read_at = now;
	return conn->last_ack;
}
