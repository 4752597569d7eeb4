"""The simulator must notice when a rule is taken out of the production code."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rig.process import run

ROOT = Path(__file__).resolve().parents[2]
SOURCES = [
    "protocol/**/*.c",
    "proxy/base/*.c",
    "proxy/config/[cov]*.c",
    "proxy/journal/*.c",
    "proxy/net/address.c",
    "proxy/produce/*.c",
    "proxy/retry/*.c",
    "tests/sim/*.c",
]
DO_IO = {"courier.c", "shipment.c", "store.c"}
LIBRARIES = ["-lisal", "-lxxhash", "-llz4", "-lzstd", "-lz", "-lsnappy", "-pthread"]
WRAPPED = ["journal_hold", "journal_release", "journal_append", "journal_mark"]
SEEDS = 100_000

# The rule: its file, the code that keeps it, what is put in its place, and the promise that breaks.
RULES = {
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


def compile_to(source, target):
    run(["cc", "-std=c11", "-D_GNU_SOURCE", "-O1", f"-I{ROOT}", "-c", source, "-o", target])
    return target


def simulate(objects, program, first, count):
    wraps = [f"-Wl,--wrap={name}" for name in WRAPPED]
    run(["cc", *objects, *wraps, *LIBRARIES, "-o", program])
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
    name, code, replacement, promise = RULES[rule]
    source = ROOT / "proxy" / name
    assert source.read_text().count(code) == 1
    mutant = tmp_path / source.name
    mutant.write_text(source.read_text().replace(code, replacement))
    mutated = {**objects, source: compile_to(mutant, tmp_path / "mutant.o")}

    output = simulate(mutated.values(), tmp_path / "mutant", 1, SEEDS).stdout
    found = re.search(rf"^seed (\d+) broke a promise: {promise}: .*", output)
    assert found, output
    # The seed replays the failure, and passes with the rule in place.
    assert found[0] in simulate(mutated.values(), tmp_path / "mutant", found[1], 1).stdout
    assert simulate(objects.values(), tmp_path / "sound", found[1], 1).returncode == 0


@pytest.mark.long
def test_a_million_seeds(objects, tmp_path, measured):
    result = simulate(objects.values(), tmp_path / "sim", 1, 1_000_000)
    assert result.returncode == 0, result.stdout
    measured("simulator", result.stdout)
