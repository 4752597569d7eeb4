"""Rules of the write path."""

WRITE_RULES = {
    "a sequence that may be stored is not used again": (
        "produce/lane.c",
        "if (lane->flight.unknown)",
        "if (false)",
        "loss",
    ),
    "undated records get the arrival time": (
        "produce/intake.c",
        "if (undated)",
        "if (false)",
        "duplicate",
    ),
    "a credit is spent once": (
        "retry/match.c",
        "run_drop_entry(finding->run, finding->index);",
        "",
        "loss",
    ),
    "a newer value of the key ends a credit": (
        "retry/match.c",
        "latest_news(run, credit)",
        "NEWS_NONE",
        "loss",
    ),
    "a lost answer needs the same timestamp": (
        "retry/match.c",
        "twin->timestamp != entry->timestamp",
        "false",
        "loss",
    ),
    "an original that comes after its retry is dropped": (
        "retry/match.c",
        "finding = find_overtaker(run, entry);",
        ";",
        "duplicate",
    ),
    "a batch is in the journal before it is sent": (
        "produce/logbook.c",
        "if (!journal || lane->plain)",
        "if (true)",
        "(duplicate|order)",
    ),
    "a success is in the journal before it leaves": (
        "produce/share.c",
        "logbook_mark_run(client, share->run);",
        ";",
        "loss",
    ),
    "a damaged journal gives no credit": (
        "produce/recovery.c",
        "note->marked || !recovery->sound",
        "note->marked",
        "loss",
    ),
}
