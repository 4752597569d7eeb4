"""The simulator must notice when a rule is taken out of the production code."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rig.process import run

pytestmark = pytest.mark.long

ROOT = Path(__file__).resolve().parents[2]
SOURCES = [
    "protocol/**/*.c",
    "proxy/base/*.c",
    "proxy/config/[cgosv]*.c",
    "proxy/fetch/*.c",
    "proxy/group/*.c",
    "proxy/ids/*.c",
    "proxy/journal/*.c",
    "proxy/net/address.c",
    "proxy/produce/*.c",
    "proxy/retry/*.c",
    "tests/sim/**/*.c",
]
DO_IO = {"courier.c", "shipment.c", "store.c", "handle.c", "keeper.c", "transactor.c", "archive.c"}
LIBRARIES = ["-lisal", "-lxxhash", "-llz4", "-lzstd", "-lz", "-lsnappy", "-lyajl", "-pthread"]
WRAPPED = ["journal_hold", "journal_release", "journal_append", "journal_mark"]
SEEDS = 100_000

# The rule: its file, the code that keeps it, what is put in its place, and the promise that breaks.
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
RULES = {rule: ("writes", *how) for rule, how in WRITE_RULES.items()} | {
    rule: ("groups", *how) for rule, how in (GATE_RULES | HOLDING_RULES).items()
}


def compile_to(source, target):
    flags = ["-std=c11", "-D_GNU_SOURCE", "-O1", "-ffunction-sections", "-fdata-sections"]
    run(["cc", *flags, f"-I{ROOT}", "-c", source, "-o", target])
    return target


def simulate(kind, objects, program, first, count):
    """Links the simulator of that kind from compiled sources, and runs it."""
    wraps = [f"-Wl,--wrap={name}" for name in WRAPPED if kind == "writes"]
    ours = [o for source, o in objects.items() if source.parts[-3] != "sim" or kind in source.parts]
    # Some of the sources have callers of I/O in them, which no simulator reaches.
    run(["cc", "-Wl,--gc-sections", *ours, *wraps, *LIBRARIES, "-o", program])
    return subprocess.run([program, str(first), str(count)], capture_output=True, text=True)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    sources = [path for glob in SOURCES for path in ROOT.glob(glob) if path.name not in DO_IO]
    targets = [folder / f"{number}.o" for number in range(len(sources))]
    with ThreadPoolExecutor() as pool:
        return dict(zip(sources, pool.map(compile_to, sources, targets), strict=True))


@pytest.mark.parametrize("rule", RULES)
def test_the_simulator_catches_the_removal_of(rule, objects, tmp_path):
    kind, name, code, replacement, promise = RULES[rule]
    source = ROOT / "proxy" / name
    assert source.read_text().count(code) == 1
    mutant = tmp_path / source.name
    mutant.write_text(source.read_text().replace(code, replacement))
    mutated = {**objects, source: compile_to(mutant, tmp_path / "mutant.o")}

    output = simulate(kind, mutated, tmp_path / "mutant", 1, SEEDS).stdout
    found = re.search(rf"^seed (\d+) broke a promise: {promise}: .*", output)
    assert found, output
    # The seed replays the failure, and passes with the rule in place.
    assert found[0] in simulate(kind, mutated, tmp_path / "mutant", found[1], 1).stdout
    assert simulate(kind, objects, tmp_path / "sound", found[1], 1).returncode == 0


@pytest.mark.parametrize("kind", ["writes", "groups"])
def test_a_million_seeds(kind, objects, tmp_path, measured):
    result = simulate(kind, objects, tmp_path / "sim", 1, 1_000_000)
    assert result.returncode == 0, result.stdout
    measured("simulator", result.stdout)
