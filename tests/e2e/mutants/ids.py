"""Rules of message IDs that follow the log, of the filter, and of adoption."""

ID_RULES = {
    "a repeat passes once its original is below the log start": (
        "core/ids/log_index.c",
        "original_end > log_start",
        "original_end > 0",
        "hidden",
    ),
    "a repeat is filed under its batch": (
        "core/ids/log_index.c",
        "return MAX(check, 1);",
        "return 1;",
        "hidden",
    ),
    "the records of an aborted transaction are not indexed": (
        "core/ids/followed_partition.c",
        "cursor_int16(&key) == MARKER_COMMIT",
        "true",
        "hidden",
    ),
    "the records of an open transaction absorb nothing": (
        "core/ids/followed_partition.c",
        "batch->attributes & BATCH_TRANSACTIONAL ?",
        "false ?",
        "loss",
    ),
    "a restart reads open transactions again": (
        "core/ids/followed_partition.c",
        "partition->position = partition->last.stable;",
        "partition->position = partition->last.end;",
        "(repeat|duplicate)",
    ),
    "a log that is refilled is known by its last batch": (
        "core/ids/followed_partition.c",
        "if (partition->last.batch) partition->step",
        "if (false) partition->step",
        "loss",
    ),
    "the follower names the leader epoch": (
        "runtime/follower_conn.c",
        ".leader_epoch = each->log.leader_epoch,",
        ".leader_epoch = -1,",
        "(loss|hidden)",
    ),
    "the follower fetches by topic ID": (
        "runtime/follower_conn.c",
        "fetch_version(request), &body",
        "FETCH_VERSION, &body",
        "hidden",
    ),
    "a write waits until the log is read": (
        "core/ids/log_progress.c",
        "state->reached < ticket",
        "false",
        "duplicate",
    ),
    "nothing is absorbed while a partition is silent": (
        "core/produce/message_id.c",
        "reach == REACH_NONE",
        "false",
        "loss",
    ),
    "an answer waits until its records are read": (
        "core/ids/log_progress.c",
        "partition->stable >= end ||",
        "true ||",
        "repeat",
    ),
    "a repeat outside the window passes": (
        "core/ids/log_index.c",
        "llabs(later.timestamp - earlier.timestamp) <= partition->rules->id_window &&",
        "",
        "hidden",
    ),
    "a repeat after its key's tombstone passes": (
        "core/ids/log_index.c",
        "KIND_KEY_PASSED, key, 0)).end <= earlier.end",
        "KIND_KEY_PASSED, key, 0)).end >= 0",
        "key",
    ),
    "a transaction's tombstone counts from its marker": (
        "core/ids/log_index.c",
        "MAX(end, record->marker)",
        "end",
        "key",
    ),
    "a key's repeats pass together when retention takes an original": (
        "core/ids/log_index.c",
        "earliest_relied_on(partition, record->key, earlier, now)",
        "earlier.end",
        "key",
    ),
    "a transaction's copy is compared with earlier ones": (
        "core/ids/log_index.c",
        "earlier = find_copy(partition, link); }",
        "earlier = (struct copy){0}; }",
        "(repeat|key)",
    ),
    "a batch in which nothing is hidden stays as it is": (
        "core/fetch/repeat_filter.c",
        "filter->hidden == hidden_before",
        "count == batch->count",
        "transparency",
    ),
    "an adopted batch behind one that has failed is refused": (
        "core/produce/sequences.c",
        "still_counts(batch) ? SEQUENCE_NEXT : SEQUENCE_OUT_OF_ORDER",
        "SEQUENCE_NEXT",
        "order",
    ),
    "the sequence of a batch that has failed is free again": (
        "core/produce/sequences.c",
        "still_counts(batch)) take_back(batch);",
        "still_counts(batch));",
        "(order|gap|progress)",
    ),
}
