#include "proxy/runtime/txn_rdkafka.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/errors.h"
#include "proxy/core/produce/partition_queue.h"

/* The gate ends a transaction well before the coordinator would fence it. */
#define TIMEOUT_MARGIN (30 * SECOND)
#define AS_LONG_AS_THE_TRANSACTION (-1)
/* Long enough for a leader election. The app's rewind waits for it. */
#define LIST_OFFSETS_PATIENCE (10 * SECOND)
#define LIST_OFFSETS_RETRY_US 200000

struct txn_rdkafka_topic {
	rd_kafka_topic_t *topic;
	UT_hash_handle hh;
};

static const char *const settings[][2] = {
    {"bootstrap.servers", TXN_THREAD_HOST "-1:9092"},
    {"allow.auto.create.topics", "false"},
    /* A job is queued whole and then flushed, so it never lingers this long. */
    {"linger.ms", "1000"},
    {"batch.num.messages", "1000000"},
    {"queue.buffering.max.messages", "10000000"},
    /* The broker's limit is the one that counts. */
    {"message.max.bytes", "1000000000"},
    /* Before librdkafka 2.3, a higher value can end in a false fatal error. */
    {"max.in.flight.requests.per.connection", "1"},
    /* A commit often has to retry for a moment. Longer retries are paced by txn_backoff.c. */
    {"retry.backoff.ms", "1"},
    {"reconnect.backoff.ms", "20"},
    {"reconnect.backoff.max.ms", "500"},
};

static const char *const codec_names[CODEC_COUNT] = {"none", "gzip", "snappy", "lz4", "zstd"};

/* --- Callbacks --- */

/* Any address will do, since on_connect() ignores it. */
static int on_resolve(const char *host, const char *port, const struct addrinfo *hints,
                      struct addrinfo **found, void *opaque)
{
	if (hints)
		return getaddrinfo(
		    "127.0.0.1", NULL,
		    &(struct addrinfo){.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM},
		    found);
	freeaddrinfo(*found);
	return 0;
}

static int on_connect(int fd, const struct sockaddr *address, int address_len, const char *name,
                      void *opaque)
{
	struct txn_rdkafka *client = opaque;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0)
		return errno;
	dup3(pair[0], fd, O_CLOEXEC);
	close(pair[0]);
	client->connections++;
	client->setup.connected(client->setup.owner, pair[1],
	                        (int32_t)strtol(name + strlen(TXN_THREAD_HOST), NULL, 10));
	return 0;
}

static void on_log(const rd_kafka_t *kafka, int level, const char *facility, const char *text)
{
	log_debug("librdkafka: %s", text);
}

static void on_delivery(rd_kafka_t *kafka, const rd_kafka_message_t *message, void *opaque)
{
	struct txn_batch *txn_batch = message->_private;
	rd_kafka_timestamp_type_t type;
	int64_t timestamp = rd_kafka_message_timestamp(message, &type);
	/* librdkafka's own codes are negative, and those of brokers are Kafka's. */
	int16_t error = (int16_t)message->err;

	if (error && !error_is_permanent(txn_batch->error)) {
		fail(&((struct txn_rdkafka *)opaque)->why, "a write to %s-%d failed: %s",
		     txn_batch->tp->topic, txn_batch->tp->partition,
		     rd_kafka_err2str(message->err));
		txn_batch->error = error;
	}
	if (txn_batch->delivered == 0 && type == RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME)
		txn_batch->log_append_time = timestamp;
	if (txn_batch->delivered == 0 && message->offset >= 0)
		txn_batch->base_offset = message->offset;
	else if (message->offset != txn_batch->base_offset + txn_batch->delivered)
		txn_batch->base_offset = -1;
	txn_batch->delivered++;
}

/* --- Opening and closing --- */

static void set_option(rd_kafka_conf_t *conf, const char *key, const char *value)
{
	struct reason why;

	if (rd_kafka_conf_set(conf, key, value, why.text, sizeof(why.text)) != RD_KAFKA_CONF_OK)
		log_error("librdkafka: %s", why.text);
}

static void set_duration(rd_kafka_conf_t *conf, const char *key, msec value)
{
	char text[32];

	snprintf(text, sizeof(text), "%lld", (long long)value);
	set_option(conf, key, text);
}

static rd_kafka_conf_t *configure(struct txn_rdkafka *client)
{
	const struct txn_thread_setup *setup = &client->setup;
	rd_kafka_conf_t *conf = rd_kafka_conf_new();

	for (size_t i = 0; i < COUNT_OF(settings); i++)
		set_option(conf, settings[i][0], settings[i][1]);
	set_option(conf, "client.id", setup->client_id);
	set_option(conf, "enable.idempotence", "true");
	if (client->id)
		set_option(conf, "transactional.id", client->id);
	set_duration(conf, client->id ? "transaction.timeout.ms" : "message.timeout.ms",
	             setup->transaction_timeout + TIMEOUT_MARGIN);
	set_duration(conf, "socket.timeout.ms", MIN(setup->request_timeout, TIMEOUT_MARGIN));
	rd_kafka_conf_set_opaque(conf, client);
	rd_kafka_conf_set_resolve_cb(conf, on_resolve);
	rd_kafka_conf_set_connect_cb(conf, on_connect);
	rd_kafka_conf_set_log_cb(conf, on_log);
	rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
	return conf;
}

static void topic_free(struct txn_rdkafka_topic *topic)
{
	rd_kafka_topic_destroy(topic->topic);
	free(topic);
}

void txn_rdkafka_close(struct txn_rdkafka *client)
{
	HASH_DESTROY(client->topics, topic_free);
	if (client->kafka)
		rd_kafka_destroy(client->kafka);
	client->kafka = NULL;
	client->in_transaction = false;
}

void txn_rdkafka_poll(struct txn_rdkafka *client)
{
	if (client->kafka)
		rd_kafka_poll(client->kafka, 0);
}

static bool is_fencing(rd_kafka_resp_err_t error)
{
	return error == RD_KAFKA_RESP_ERR__FENCED || error == RD_KAFKA_RESP_ERR_PRODUCER_FENCED ||
	       error == RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH;
}

static enum operated failure(const struct txn_rdkafka *client)
{
	return client->id && client->fenced ? OPERATION_FENCED : OPERATION_FAILED;
}

/*
 * Frees `error`. After an error the handle is closed, and opening the next one ends its
 * transaction.
 */
static bool succeeded(struct txn_rdkafka *client, const char *step, rd_kafka_error_t *error)
{
	if (!error)
		return true;

	rd_kafka_resp_err_t code = rd_kafka_error_code(error);
	client->fenced = is_fencing(code);
	client->unauthorized = code == RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
	if (client->unauthorized)
		fail(&client->why,
		     "cannot %s: its Kafka user needs the ACL Write on the transactional ID %s",
		     step, client->setup.transactional_id);
	else
		fail(&client->why, "cannot %s: %s", step, rd_kafka_error_string(error));
	if (rd_kafka_error_txn_requires_abort(error))
		rd_kafka_error_destroy(
		    rd_kafka_abort_transaction(client->kafka, (int)client->setup.request_timeout));
	txn_rdkafka_close(client);
	rd_kafka_error_destroy(error);
	return false;
}

static bool open_handle(struct txn_rdkafka *client)
{
	if (client->kafka)
		return true;

	rd_kafka_conf_t *conf = configure(client);
	client->unauthorized = false;
	client->kafka =
	    rd_kafka_new(RD_KAFKA_PRODUCER, conf, client->why.text, sizeof(client->why.text));
	if (!client->kafka) {
		rd_kafka_conf_destroy(conf);
		return false;
	}
	return !client->id || succeeded(client, "begin transactions",
	                                rd_kafka_init_transactions(
	                                    client->kafka, (int)client->setup.request_timeout));
}

static bool reopen_as(struct txn_rdkafka *client, const char *id)
{
	txn_rdkafka_close(client);
	client->id = id;
	return open_handle(client);
}

/*
 * An earlier release may have left a transaction open under the former ID, and the ACLs may allow
 * no other. That ID then has to do, although it fences no other instance.
 */
enum operated txn_rdkafka_take_id(struct txn_rdkafka *client)
{
	const struct txn_thread_setup *setup = &client->setup;

	if (setup->former_id && !client->former_id_ended)
		client->former_id_ended =
		    reopen_as(client, setup->former_id) || client->unauthorized;
	if (reopen_as(client, setup->transactional_id)) {
		client->why = (struct reason){0};
		return OPERATED;
	}
	return client->unauthorized && setup->former_id && reopen_as(client, setup->former_id)
	           ? OPERATED
	           : OPERATION_FAILED;
}

/* --- Transactions --- */

static bool begin(struct txn_rdkafka *client)
{
	if (client->in_transaction)
		return true;
	client->in_transaction =
	    open_handle(client) &&
	    succeeded(client, "begin a transaction", rd_kafka_begin_transaction(client->kafka));
	return client->in_transaction;
}

/*
 * An EndTxn that was sent twice may still arrive, and would end the next transaction of this epoch.
 * The new epoch is taken within the job, while the app still waits. Later it could abort outputs
 * that another instance has acknowledged, with nobody to make the app rewind.
 */
static enum operated end(struct txn_rdkafka *client, unsigned connections)
{
	client->in_transaction = false;
	return client->connections == connections || reopen_as(client, client->id)
	           ? OPERATED
	           : OPERATION_FAILED;
}

enum operated txn_rdkafka_abort(struct txn_rdkafka *client)
{
	unsigned connections = client->connections;

	if (!succeeded(
	        client, "abort the transaction",
	        rd_kafka_abort_transaction(client->kafka, (int)client->setup.request_timeout)))
		return failure(client);
	return end(client, connections);
}

enum operated txn_rdkafka_commit(struct txn_rdkafka *client,
                                 const struct txn_rdkafka_offsets *offsets)
{
	if (!begin(client) ||
	    (offsets->list &&
	     !succeeded(client, "add the offsets to the transaction",
	                rd_kafka_send_offsets_to_transaction(client->kafka, offsets->list,
	                                                     offsets->member, TIMEOUT_MARGIN))))
		return failure(client);

	unsigned connections = client->connections;
	if (!succeeded(client, "commit the transaction",
	               rd_kafka_commit_transaction(client->kafka, AS_LONG_AS_THE_TRANSACTION)))
		return failure(client);
	return end(client, connections);
}

struct txn_rdkafka_offsets txn_rdkafka_offsets_new(const struct offset_commit_request *commit)
{
	char *group = xspandup(commit->group), *member = xspandup(commit->member);
	char *instance = commit->instance.data ? xspandup(commit->instance) : NULL;
	struct txn_rdkafka_offsets offsets = {
	    .list = rd_kafka_topic_partition_list_new(1),
	    .member = rd_kafka_consumer_group_metadata_new_with_genid(group, commit->generation,
	                                                              member, instance)};

	EACH(topic, commit->topics) {
		char *name = xspandup(topic->name);

		EACH(partition, topic->partitions) {
			rd_kafka_topic_partition_t *entry =
			    rd_kafka_topic_partition_list_add(offsets.list, name, partition->index);

			entry->offset = partition->offset;
			entry->metadata_size = partition->metadata.len;
			entry->metadata =
			    memcpy(rd_kafka_mem_malloc(NULL, partition->metadata.len + 1),
			           partition->metadata.data ? partition->metadata.data
			                                    : (const uint8_t *)"",
			           partition->metadata.len);
		}
		free(name);
	}
	free(group);
	free(member);
	free(instance);
	return offsets;
}

void txn_rdkafka_offsets_free(struct txn_rdkafka_offsets *offsets)
{
	if (!offsets->list)
		return;
	rd_kafka_topic_partition_list_destroy(offsets->list);
	rd_kafka_consumer_group_metadata_destroy(offsets->member);
	*offsets = (struct txn_rdkafka_offsets){0};
}

/* --- Inputs --- */

static rd_kafka_resp_err_t try_list_offsets(struct txn_rdkafka *client, log_start_list *log_starts,
                                            msec patience)
{
	rd_kafka_topic_partition_list_t *list =
	    rd_kafka_topic_partition_list_new(log_starts->count);

	EACH(start, *log_starts)
		rd_kafka_topic_partition_list_add(list, start->tp->topic, start->tp->partition)
		    ->offset = RD_KAFKA_OFFSET_BEGINNING;

	rd_kafka_resp_err_t error = rd_kafka_offsets_for_times(client->kafka, list, (int)patience);
	for (int i = 0; !error && i < list->cnt; i++) {
		log_starts->items[i].offset = list->elems[i].offset;
		error = list->elems[i].err;
		if (!error && list->elems[i].offset < 0)
			error = RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
	}
	rd_kafka_topic_partition_list_destroy(list);
	return error;
}

enum operated txn_rdkafka_list_offsets(struct txn_rdkafka *client, log_start_list *log_starts)
{
	msec deadline = clock_now() + LIST_OFFSETS_PATIENCE;
	rd_kafka_resp_err_t error = RD_KAFKA_RESP_ERR__STATE;

	for (msec now = clock_now(); client->kafka && now < deadline; now = clock_now()) {
		error = try_list_offsets(client, log_starts, deadline - now);
		if (!error)
			return OPERATED;
		usleep(LIST_OFFSETS_RETRY_US);
	}
	fail(&client->why, "cannot list their first offsets: %s", rd_kafka_err2str(error));
	return OPERATION_FAILED;
}

/* --- Producing --- */

/*
 * A topic keeps the codec of its first batch. Its metadata is requested at once, since librdkafka
 * would wait a second before it did so.
 */
static rd_kafka_topic_t *topic_for(struct txn_rdkafka *client, const struct txn_batch *txn_batch)
{
	const char *name = txn_batch->tp->topic;
	const struct rd_kafka_metadata *metadata;
	struct txn_rdkafka_topic *topic;

	HASH_FIND_STR(client->topics, name, topic);
	if (topic)
		return topic->topic;

	rd_kafka_topic_conf_t *conf = rd_kafka_default_topic_conf_dup(client->kafka);
	rd_kafka_topic_conf_set(conf, "compression.codec",
	                        codec_names[txn_batch->record_sets->attributes & BATCH_CODEC_MASK],
	                        NULL, 0);
	topic = xcalloc(1, sizeof(*topic));
	topic->topic = must(rd_kafka_topic_new(client->kafka, name, conf));
	name = rd_kafka_topic_name(topic->topic);
	HASH_ADD_KEYPTR(hh, client->topics, name, (unsigned)strlen(name), topic);
	if (!rd_kafka_metadata(client->kafka, 0, topic->topic, &metadata,
	                       (int)client->setup.request_timeout))
		rd_kafka_metadata_destroy(metadata);
	return topic->topic;
}

static rd_kafka_headers_t *headers_of(const struct record *record)
{
	struct cursor in = cursor_over(record->headers);
	int64_t count = cursor_varint(&in);
	rd_kafka_headers_t *headers = count > 0 ? rd_kafka_headers_new((size_t)count) : NULL;

	for (; count > 0; count--) {
		struct span name = cursor_nullable(&in, cursor_varint(&in));
		struct span value = cursor_nullable(&in, cursor_varint(&in));

		rd_kafka_header_add(headers, (const char *)name.data, (ssize_t)name.len, value.data,
		                    (ssize_t)value.len);
	}
	return headers;
}

static bool enqueue(struct txn_rdkafka *client, rd_kafka_topic_t *topic,
                    struct txn_batch *txn_batch, const struct record *record)
{
	rd_kafka_headers_t *headers = headers_of(record);
	rd_kafka_resp_err_t error = rd_kafka_producev(
	    client->kafka, RD_KAFKA_V_RKT(topic), RD_KAFKA_V_PARTITION(txn_batch->tp->partition),
	    RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
	    RD_KAFKA_V_KEY(record->key.data, record->key.len),
	    RD_KAFKA_V_VALUE((void *)record->value.data, record->value.len),
	    RD_KAFKA_V_TIMESTAMP(record->timestamp), RD_KAFKA_V_HEADERS(headers),
	    RD_KAFKA_V_OPAQUE(txn_batch), RD_KAFKA_V_END);

	if (!error)
		return true;
	if (headers)
		rd_kafka_headers_destroy(headers);
	txn_batch->error = (int16_t)error;
	return fail(&client->why, "cannot write to %s-%d: %s", txn_batch->tp->topic,
	            txn_batch->tp->partition, rd_kafka_err2str(error));
}

static bool enqueue_all(struct txn_rdkafka *client, struct txn_batch *txn_batch)
{
	rd_kafka_topic_t *topic = topic_for(client, txn_batch);
	struct batch_reader reader;
	struct record record;
	bool ok = true;

	for (const struct record_set *record_set = txn_batch->record_sets; ok && record_set;
	     record_set = record_set->next) {
		if (!payload_open(&record_set->payload, &reader))
			return fail(&client->why, "out of memory");
		while (ok && batch_reader_next(&reader, &record))
			ok = enqueue(client, topic, txn_batch, &record);
		batch_reader_close(&reader);
	}
	return ok;
}

enum operated txn_rdkafka_produce(struct txn_rdkafka *client, txn_batch_list *batches)
{
	bool ok = client->id ? begin(client) : open_handle(client), refused = false;

	EACH(txn_batch, *batches)
		ok = ok && enqueue_all(client, txn_batch);
	if (ok)
		rd_kafka_flush(client->kafka, AS_LONG_AS_THE_TRANSACTION);
	EACH(txn_batch, *batches) {
		ok &= txn_batch->error == ERR_NONE;
		client->fenced |= is_fencing(txn_batch->error);
		/* Batches that were refused together are tried apart, in the next transaction. */
		refused |= error_is_permanent(txn_batch->error) && !txn_batch->record_sets->next;
	}
	if (ok)
		return OPERATED;
	client->fenced |= client->kafka && is_fencing(rd_kafka_fatal_error(client->kafka, NULL, 0));
	/* Closing also drops librdkafka's metadata, which may have caused the failure. */
	txn_rdkafka_close(client);
	return refused && !client->fenced ? OPERATION_REFUSED : failure(client);
}
