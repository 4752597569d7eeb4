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
        "if (member->generation == gate->generation &&",
        "if (false &&",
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
        "if (operation != OPERATION_ABORT)",
        "if (false)",
        "loss",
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
        "gate_is_busy(gate) ? HOLD_ABORT : HOLD_NONE",
        "(gate->doomed = false)",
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
        "gate->open ? OPERATION_COMMIT : OPERATION_ABORT",
        "OPERATION_COMMIT",
        "duplicate",
    ),
    "outputs wait for their consumer": (
        "group/gate.c",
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
        "bundle->outputs[topic] < 1",
        "loss",
    ),
}
