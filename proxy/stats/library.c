#include "proxy/stats/library.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "protocol/batch.h"
#include "proxy/base/util.h"

#define JAVA "apache-kafka-java"

struct known_library {
	const char *name;      /* a glob */
	const char *client_id; /* a glob of its default; may be NULL */
	enum timestamps timestamps;
};

static const struct known_library known[] = {
    {JAVA, "producer-[0-9]*", TIMESTAMPS_KEPT},
    {"librdkafka", "rdkafka", TIMESTAMPS_KEPT},
    {"confluent-kafka-*", NULL, TIMESTAMPS_KEPT},
    {"kafka-python", "kafka-python-producer-[0-9]*", TIMESTAMPS_KEPT},
    {"aiokafka", "aiokafka-producer-[0-9]*", TIMESTAMPS_KEPT},
    {"pykafka", "pykafka", TIMESTAMPS_KEPT},
    {"ruby-kafka", "ruby-kafka", TIMESTAMPS_KEPT},
    {"sarama", "sarama", TIMESTAMPS_RENEWED},
    {"kafka-go", NULL, TIMESTAMPS_RENEWED},
    {"kafkajs", "kafkajs", TIMESTAMPS_RENEWED},
    {"kafka-node", "kafka-node-client", TIMESTAMPS_RENEWED},
    {"no-kafka", "no-kafka-client", TIMESTAMPS_UNUSABLE},
};

void library_state(struct library *library, struct span name, struct span version)
{
	*library = (struct library){0};
	snprintf(library->name, sizeof(library->name), "%.*s", SPAN_ARGS(name));
	library->is_stated = *library->name;
	if (library->is_stated)
		snprintf(library->version, sizeof(library->version), "%.*s", SPAN_ARGS(version));
}

static const char *name_by_client_id(struct span client_id)
{
	char *text = xspandup(client_id);
	const struct known_library *each = known;

	while (each < known + COUNT_OF(known) &&
	       !(each->client_id && fnmatch(each->client_id, text, 0) == 0))
		each++;
	free(text);
	return each < known + COUNT_OF(known) ? each->name : NULL;
}

bool library_has_default_id(struct span client_id)
{
	return client_id.len == 0 || name_by_client_id(client_id);
}

/* Libraries differ in what they put into the fields that a batch without a producer ID leaves. */
static const char *name_by_batch(const struct batch *batch, int16_t version, int16_t api_versions)
{
	if (batch->seq.producer_id != NO_PRODUCER_ID)
		return NULL;
	if (batch->seq.epoch == 0)
		return version > 3 ? "kafkajs" : "ruby-kafka";
	if (batch->seq.sequence == 0)
		return "sarama";
	if (batch->leader_epoch == 0)
		return api_versions < 0 ? "kafka-python" : NULL;
	if (api_versions == 0)
		return version == 8 ? "kafka-go" : NULL;
	return api_versions > 0 ? JAVA : NULL;
}

void library_guess(struct library *library, const struct request_header *header,
                   const struct produce_request *request, int16_t api_versions)
{
	const char *name = name_by_client_id(header->client_id);
	const struct produce_topic *topic = request->topics.items;
	struct batch batch;

	if (!name && request->topics.count > 0 && topic->partitions.count > 0) {
		struct cursor in = cursor_over(topic->partitions.items->records);

		if (batch_read(&in, &batch))
			name = name_by_batch(&batch, header->version, api_versions);
	}
	*library = (struct library){0};
	snprintf(library->name, sizeof(library->name), "%s", name ? name : "");
}

bool library_equal(const struct library *a, const struct library *b)
{
	return strcmp(a->name, b->name) == 0 && strcmp(a->version, b->version) == 0;
}

bool library_keeps_connection(const struct library *library)
{
	return strcmp(library->name, "kafkajs") == 0;
}

bool library_pools_connections(const struct library *library)
{
	return strcmp(library->name, "kafka-go") == 0;
}

enum timestamps library_timestamps(const struct library *library)
{
	for (size_t i = 0; i < COUNT_OF(known); i++) {
		if (fnmatch(known[i].name, library->name, 0) == 0)
			return known[i].timestamps;
	}
	return TIMESTAMPS_UNKNOWN;
}
