"""Rules that keep one client's trouble its own."""

OUTAGE_RULES = {
    "a batch on which the broker keeps failing is given up": (
        "core/produce/partition_queue.c",
        "refusal_is_final(queue, error)",
        "error_is_definite(error)",
        "outage",
    ),
    "a write to a missing topic fails at once": (
        "runtime/producer_io.c",
        ".is_missing = is_missing,",
        "",
        "outage",
    ),
    "a lack of replicas is reported after a grace": (
        "core/produce/refusal.c",
        "return has_lasted(&queue->refusal, ERR_NOT_ENOUGH_REPLICAS);",
        "return false;",
        "outage",
    ),
    "a request to a broker is no larger than a client's": (
        "runtime/produce_encode.c",
        "size > REQUEST_BYTES ||",
        "",
        "outage",
    ),
    "a stuck topic does not fill the memory": (
        "runtime/producer_io.c",
        ".shedder = &table->shedder,",
        "",
        "outage",
    ),
    "a stalled peer holds only what it has sent": (
        "net/stream.c",
        "trim_inbox(stream); trim_large(stream, now); note_share(stream);",
        "if (inbox_len(stream) == 0) drop_inbox(stream);"
        " else must(buffer_resize(&stream->inbox, stream->limits.pool, INBOX_SIZE) ? stream : 0);",
        "(outage|bounds)",
    ),
    "idle clients leave descriptors for the brokers": (
        "net/descriptors.c",
        "limit = setup;",
        "limit = (struct descriptors_setup){.open_files = INT32_MAX};",
        "outage",
    ),
    "idle partition queues are evicted": (
        "core/produce/sender_queues.c",
        "idle_queues * QUEUE_SIZE > kept",
        "false",
        "(outage|bounds)",
    ),
}
