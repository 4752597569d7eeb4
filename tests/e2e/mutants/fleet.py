"""The four steps of a takeover, the ranges of epochs, and what a planned move adds."""

FLEET_RULES = {
    # Step 1
    "a term begins with a claim": (
        "runtime/term.c",
        "term->state = term->tenure ? TERM_NEW : TERM_OPEN;",
        "term->state = TERM_OPEN;",
        "duplicate",
    ),
    "a term that is moved before its first claim fails its writes": (
        "runtime/term.c",
        "== term->tenure && is_claimed(term);",
        "== term->tenure;",
        "duplicate",
    ),
    # Epochs
    "a term's epochs are above those of all earlier ones": (
        "core/fleet/claims.c",
        "claim->first_epoch = client->end_epoch;",
        "claim->first_epoch = client->winner.first_epoch;",
        "epochs",
    ),
    "a term stays within its epochs": (
        "core/produce/partition_queue.c",
        "(is_assigned ? assigned_id->end_epoch : INT16_MAX)",
        "INT16_MAX",
        "epochs",
    ),
    # Step 2
    "a new home reads what the last one has stored": (
        "runtime/term.c",
        "&& takeover_table_allows(&term->takeovers, write, now)",
        "",
        "duplicate",
    ),
    "a new home waits for a batch that is not replicated yet": (
        "core/fleet/takeover.c",
        "(!is_fenced || takeover->to < takeover->fence)",
        "takeover->to < (is_fenced ? takeover->fence : takeover->end)",
        "duplicate",
    ),
    # Step 3
    "a new home's first write fences the last one": (
        "core/fleet/claims.c",
        "!client->is_checked || client->end_epoch > INT16_MAX - EPOCHS_PER_TERM",
        "true",
        "duplicate",
    ),
    "the check is repeated until the first write": (
        "core/fleet/takeover.c",
        "takeover->began_at >= set->arrived && now - takeover->checked_at < CHECK_LASTS",
        "takeover->checked_at > 0",
        "duplicate",
    ),
    "a late batch is counted": (
        "core/fleet/takeover.c",
        "place > last->judged_place",
        "false",
        "duplicate",
    ),
    # Step 4
    "a home sends nothing without its lease": (
        "fleet/view.c",
        "return now < fleet->shards.items[shard].lease_until;",
        "return true;",
        "lease",
    ),
    "a home that is fenced does not go on under a new ID": (
        "runtime/term.c",
        "term->is_fenced = true;",
        "",
        "duplicate",
    ),
    "homes get their own shards back after a stalled cluster": (
        "fleet/membership.c",
        "add_absent(membership, &members, &arena);",
        "",
        "duplicate",
    ),
    # Moves and reruns
    "a planned move answers the open writes": (
        "session/handover.c",
        "work->deadline = clock_now() + RELEASE_WAIT;",
        "work->deadline = clock_now();",
        "move",
    ),
    "a claim tells which records have had their answers": (
        "runtime/term.c",
        "MAX(claim.settled_until, producer->history.newest_timestamp)",
        "claim.settled_until",
        "loss",
    ),
    "an original is settled before an equal record takes its place": (
        "core/retry/match.c",
        "(original->flags & ENTRY_DATED) && finding->rule == MATCH_UNACKNOWLEDGED",
        "false",
        "loss",
    ),
    "a client is not settled while it may wait for its last home": (
        "runtime/term.c",
        "term->takeovers.found_unsettled ? term->opened_at : 0",
        "0",
        "duplicate",
    ),
    "an instance that thaws drops what its clients have given up": (
        "session/home.c",
        "fleet_has_stalled(session_proxy(session)->fleet, now)",
        "false",
        "duplicate",
    ),
}
