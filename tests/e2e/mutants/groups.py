"""Rules of transactions and held commits."""

GATE_RULES = {
    "a rebalance closes the gate": (
        "group/gate.c",
        "if (!may_carry_on(gate, member, speaker->generation))",
        "if (false)",
        "(duplicate|loss)",
    ),
    "a member that leaves or falls silent closes it": (
        "group/gate.c",
        "else if (is_at_work(gate, member))",
        "else if (false)",
        "duplicate",
    ),
    "it is closed at the start, and by a generation that it did not see begin": (
        "group/gate.c",
        "if (is_new ||",
        "if (is_new) gate->generation = member->generation = speaker->generation; else if (",
        "\\w+",
    ),
    "a failed transaction closes it": (
        "group/transaction.c",
        'gate_close(gate, "the transaction has failed");',
        ";",
        "(loss|rewind)",
    ),
    "a refused commit closes it": (
        "group/transaction.c",
        'gate_close(gate, "a commit was refused");',
        "",
        "\\w+",
    ),
    "a member that has to rejoin gets error 22": (
        "group/gate.c",
        "return member->generation != NO_GENERATION ? member : NULL;",
        "return member;",
        "livelock",
    ),
    "a commit that moves an offset is refused while it is closed": (
        "group/transaction.c",
        "return gate->open && member &&",
        "return member &&",
        "\\w+",
    ),
    "a commit that moves nothing succeeds": (
        "group/transaction.c",
        "input->committed == partition->offset",
        "gate->open && input->committed == partition->offset",
        "livelock",
    ),
    "fetches are emptied while it is closed": (
        "group/gate.c",
        "return !hold;",
        "return true;",
        "\\w+",
    ),
    "fetches that were in flight are emptied too": (
        "group/gate.c",
        "if (closings != gate->closings)",
        "if (false)",
        "\\w+",
    ),
    "it opens only after a rejoin": ("group/gate.c", "return HOLD_REJOIN;", ";", "rewind"),
    "it opens only after rewind.quiet": (
        "group/gate.c",
        "now - gate->stirred_at < gate->config->rewind_quiet",
        "false",
        "(duplicate|loss)",
    ),
    "outputs that came while it was closed are aborted first": (
        "group/gate.c",
        "return HOLD_ABORT;",
        "gate->doomed = false;",
        "duplicate",
    ),
    "a partition must have been fetched from its committed offset": (
        "group/transaction.c",
        "&& input->rewound",
        "",
        "loss",
    ),
    "no record leaves before a first position is committed": (
        "group/gate.c",
        "return HOLD_OFFSET;",
        ";",
        "loss",
    ),
    "a closed gate's outputs are not committed at the timeout": (
        "group/transaction.c",
        "why ? OPERATION_COMMIT : OPERATION_ABORT",
        "OPERATION_COMMIT",
        "duplicate",
    ),
    "outputs wait for their consumer": (
        "group/outputs.c",
        "now - arrived < CONSUMER_WAIT",
        "false",
        "duplicate",
    ),
}
HOLDING_RULES = {
    "a commit is held for commit.delay": (
        "group/holder.c",
        "now - gate->config->delay, now",
        "now, now",
        "loss",
    ),
    "a release waits for the writes that were sent by then": (
        "group/holder.c",
        "&& berth->writes_until < writes.oldest",
        "",
        "loss",
    ),
    "a leave drops what is held": ("group/holder.c", "&& gate->config->on_leave", "", "loss"),
    "an abandoned write makes the app rewind": (
        "group/holder.c",
        "writes.abandoned_at > holder->abandoned_at",
        "false",
        "loss",
    ),
    "a member that keeps its position after that is refused": (
        "group/holder.c",
        "if (is_suspect(gate->holder, input))",
        "if (false)",
        "loss",
    ),
    "records wait for the first position where commits are held": (
        "group/gate.c",
        "!input || !input->owner || input_is_anchored(input)",
        "true",
        "loss",
    ),
    "inputs that share an ID need as many outputs": (
        "group/trace.c",
        "bundle->outputs[topic] < bundle->inputs",
        "bundle->outputs[topic] < MIN(bundle->inputs, 1)",
        "loss",
    ),
}
SPLIT_RULES = {
    "the gate opens only once the link has its transactional ID": (
        "group/gate.c",
        "return gate->has_id ? HOLD_NONE : HOLD_ID;",
        "return HOLD_NONE;",
        "rewind",
    ),
    "the ID is taken anew before each rewind": (
        "group/gate.c",
        "gate->has_id = gate->fenced = false;",
        "gate->fenced = false;",
        "rewind",
    ),
    "a fenced link takes the ID back only for a member that joins": (
        "group/transaction.c",
        "gate->fenced = true;",
        "",
        "\\w+",
    ),
    "links that keep fencing each other fall back": (
        "group/fallback.c",
        "fall_back(gate, FALLBACK_CONTESTED);",
        ";",
        "livelock",
    ),
    "a link whose fetches go elsewhere falls back": (
        "group/fallback.c",
        "fall_back(gate, FALLBACK_SPLIT);",
        ";",
        "livelock",
    ),
    "outputs that keep coming from a silent member are committed": (
        "group/abort_check.c",
        "was_silent_at(gate, member, gate->output_arrived_at)",
        "false",
        "loss",
    ),
    "a silent member is taken out of the group before an abort": (
        "group/abort_check.c",
        "} else if (gate->open && gate->in_transaction) {",
        "} else if (false) {",
        "loss",
    ),
    "outputs are committed if their offsets have moved": (
        "group/abort_check.c",
        "partition->offset > was->highest",
        "false",
        "loss",
    ),
    "outputs behind a closed gate are aborted only once a member is heard": (
        "group/abort_check.c",
        "return check->wrote && !check->draining;",
        "return false;",
        "loss",
    ),
    "outputs are committed if the member has joined elsewhere": (
        "group/abort_check.c",
        "generation > check->generation && gate_is_busy(gate)",
        "false",
        "loss",
    ),
    "outputs are written plainly after a leave": (
        "group/gate.c",
        "gate->vacated = roster_count_in",
        "gate->vacated = false && roster_count_in",
        "loss",
    ),
}
TIMER_RULES = {
    "a commit that overlaps outputs shows a timer": (
        "group/fallback.c",
        "if (task->overlaps)",
        "if (false)",
        "loss",
    ),
    "an output that overlaps a commit shows a timer": (
        "group/fallback.c",
        "gate->current && gate->moving",
        "false",
        "loss",
    ),
    "an output after a commit of everything shows a timer": (
        "group/fallback.c",
        "if (gate->wrote_late)",
        "if (false)",
        "loss",
    ),
    "such an output joins no transaction": (
        "group/transaction.c",
        "task->is_late |= gate->caught_up;",
        "",
        "loss",
    ),
    "a leave aborts nothing of an app that may have a timer": (
        "group/gate.c",
        "abort_check_app_goes_on(gate);",
        ";",
        "loss",
    ),
    "nor does a rebalance": ("group/gate.c", "abort_check_rebalance(gate, now);", ";", "loss"),
    "nor does a link that members share": (
        "group/abort_check.c",
        "gate->open && gate_is_shared(gate)",
        "false",
        "loss",
    ),
    "a drain waits for the outputs of such an app": (
        "group/gate.c",
        "if (now < outputs_end_at(gate))",
        "if (false)",
        "loss",
    ),
    "such an app's commit is turned away during a rebalance": (
        "group/transaction.c",
        "judgement != COMMIT_STANDS && may_fail_for_rebalance(gate, task->commit)",
        "false",
        "loss",
    ),
    "only commits that follow a flush rule a timer out": (
        "group/cadence.c",
        "follows_flush && !is_periodic && ",
        "",
        "loss",
    ),
}
GATE_RULES |= SPLIT_RULES | TIMER_RULES
