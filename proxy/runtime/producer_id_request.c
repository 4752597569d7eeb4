#include "proxy/runtime/producer_id_request.h"

#include "protocol/errors.h"
#include "proxy/base/log.h"
#include "proxy/runtime/producer_table.h"
#include "proxy/runtime/term.h"

#define INIT_PRODUCER_ID_VERSION 1
/* Writes without a producer ID would otherwise ask for one with every batch. */
#define WITHHELD_RETRY ((msec)90)

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct producer_io *io = self;

	log_warning("%s: cannot get a producer ID yet: %s", producer_io_format(io).text, why);
	producer_stats_conn_failed(&io->stats, why, clock_now());
	io->id_conn = NULL;
}

static void send_request(struct producer_io *io)
{
	struct init_producer_id_request request = {.transaction_timeout_ms = INT32_MAX,
	                                           .producer_id = NO_PRODUCER_ID,
	                                           .producer_epoch = -1};

	io->id_request.version = INIT_PRODUCER_ID_VERSION;
	broker_conn_send(io->id_conn, &io->id_request, client_key_id(io->key), &request);
}

/* After a retriable error, the sender starts another request by itself. */
static void on_response(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct producer_io *io = CONTAINER_OF(broker_request, struct producer_io, id_request);
	struct init_producer_id_response response;

	if (!response_read(broker_request->key, broker_request->version, body, NULL, &response)) {
		broker_conn_abort(io->id_conn, "its InitProducerId answer is malformed");
		return;
	}
	if (!response.error &&
	    !sender_set_producer_id(&io->producer.sender, response.producer_id)) {
		log_info("%s: producer ID %lld is still in use, so it asks for another",
		         producer_io_format(io).text, (long long)response.producer_id);
		send_request(io);
		return;
	}
	producer_id_request_close(io);
	if (response.error == ERR_NONE) {
		log_info("%s writes as producer ID %lld", producer_io_format(io).text,
		         (long long)response.producer_id);
		if (io->term)
			term_note_new_id(io->term, clock_now());
	} else if (response.error == ERR_CLUSTER_AUTHORIZATION_FAILED) {
		/* The user may write to no topic, and this is what a direct write would be told. */
		sender_refuse(&io->producer.sender, ERR_TOPIC_AUTHORIZATION_FAILED, clock_now());
	} else if (error_is_definite(response.error)) {
		sender_refuse(&io->producer.sender, response.error, clock_now());
	} else {
		log_warning("%s: cannot get a producer ID yet: error %d (%s)",
		            producer_io_format(io).text, response.error,
		            error_name(response.error));
		sender_note_id_withheld(&io->producer.sender, clock_now());
	}
	timer_fire_now(&io->timer);
}

void producer_id_request_start(struct producer_io *io)
{
	msec now = clock_now();

	if (io->id_conn || now < io->next_id_request)
		return;
	io->next_id_request = now + (io->producer.sender.id_withheld_since ? WITHHELD_RETRY : 0);
	io->id_conn =
	    broker_conn_open(io->table->upstream, ANY_BROKER,
	                     (struct broker_conn_owner){.failed = on_conn_failed, .self = io});
	io->id_request = (struct broker_request){
	    .key = API_INIT_PRODUCER_ID,
	    .has_timeout = true,
	    .answered = on_response,
	};
	send_request(io);
}

void producer_id_request_close(struct producer_io *io)
{
	broker_conn_close(io->id_conn);
	io->id_conn = NULL;
}
