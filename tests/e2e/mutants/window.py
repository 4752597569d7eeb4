"""Rules for several batches in flight."""

WINDOW_RULES = {
    "a window opens only after a success": (
        "core/produce/window.c",
        "return now < window->open_until && count == window->awaited && count < WINDOW_MAX &&"
        " end <= INT32_MAX && queue->seq.producer_id == window->seq.producer_id &&"
        " queue->seq.epoch == window->seq.epoch &&",
        "return count == window->awaited && count < WINDOW_MAX && !window->has_failed &&",
        "(loss|duplicate|order)",
    ),
    "a pause closes it": (
        "core/produce/window.c",
        "now < window->open_until",
        "window->open_until",
        "(loss|duplicate|order)",
    ),
    "old timestamps keep it closed": (
        "core/produce/window.c",
        "record_set->is_recent &&",
        "",
        "(loss|duplicate|order)",
    ),
    "a batch behind a failed one may be stored": (
        "core/produce/window.c",
        "batch->unknown = batch->has_seq;",
        ";",
        "duplicate",
    ),
    "answers that follow a failure do not count": (
        "core/produce/sender.c",
        "window->has_failed = true;",
        "",
        "(loss|duplicate)",
    ),
    "error 45 may mean that the batch is stored": (
        "core/produce/partition_queue.c",
        "probe_behind(queue, inflight);",
        "give_up_producer_id(queue);",
        "duplicate",
    ),
    "a probe that is refused proves nothing": (
        "core/produce/partition_queue.c",
        "if (window_probe_is_proof(queue, answer)) {",
        "if (true) {",
        "loss",
    ),
    "a probe that is appended proves nothing": (
        "core/produce/partition_queue.c",
        "if (window_probe_is_proof(queue, answer)) {",
        "if (!answer->error) {",
        "loss",
    ),
    "a repeat proves only batches that fit before it": (
        "core/produce/window.c",
        "&& answer->base_offset >= window_earliest_probe_offset(queue)",
        "",
        "loss",
    ),
    "a batch that was refused is never proved": (
        "core/produce/sender.c",
        "partition_queue_renumber(queue);",
        "queue->inflight.unknown = true;",
        "loss",
    ),
    "the sequences of a window are not used again": (
        "core/produce/partition_queue.c",
        "|| (next && next->has_seq)",
        "",
        "(loss|duplicate|order)",
    ),
    "a refused merge is halved ahead of the later batches": (
        "core/produce/partition_queue.c",
        "dissolve_behind(queue, &queue->inflight);",
        ";",
        "(order|crash)",
    ),
    "a later batch is in the journal before it is sent": (
        "core/produce/partition_queue.c",
        "!queue->context->hooks->journal(queue->context->owner, queue, &batch)",
        "false",
        "(duplicate|order)",
    ),
    "the journal's batches go again in the order of their sequences": (
        "core/produce/journal_recovery.c",
        "first->sequence != second->sequence",
        "false",
        "(duplicate|order)",
    ),
}
