#include "proxy/session/correlation.h"

#include "protocol/messages/discovery.h"
#include "proxy/session/session.h"

/* The Java client sets the highest correlation IDs aside for its login. */
#define LOGIN_CORRELATION_IDS (INT32_MAX - 7)

/*
 * Whether correlation IDs keep rising across reconnects. From 2.10 on, librdkafka can bootstrap
 * again and restart them at 1. A language binding puts its own version in front.
 */
static bool librdkafka_counts_on(struct span software_version)
{
	char *text = xspandup(software_version);
	const char *inner = strstr(text, "rdkafka-");
	bool counts_on = strverscmp(inner ? inner + strlen("rdkafka-") : text, "2.10") < 0;

	free(text);
	return counts_on;
}

static bool counts_on(const struct request *req)
{
	struct api_versions_request request = api_versions_software(req->header.version, req->body);

	/* librdkafka has named itself since 1.4. Before that, only its default client.id does. */
	if (req->header.version < FIRST_WITH_SOFTWARE)
		return span_equal(req->header.client_id, span_of("rdkafka"));
	if (span_equal(request.software_name, span_of("apache-kafka-java")))
		return true;
	return (span_equal(request.software_name, span_of("librdkafka")) ||
	        span_equal(request.software_name, span_of("confluent-kafka-python"))) &&
	       request.software_version.len > 0 && librdkafka_counts_on(request.software_version);
}

void correlation_note_request(const struct request *req)
{
	struct session *session = req->session;

	if (req->header.key == API_VERSIONS)
		session->correlation.seen.counts_on |= counts_on(req);
	if (session->correlation.has_first || req->is_token ||
	    req->header.correlation_id >= LOGIN_CORRELATION_IDS)
		return;
	session->correlation.has_first = true;
	session->correlation.seen.broker = session->broker;
	session->correlation.seen.first = req->header.correlation_id;
}
