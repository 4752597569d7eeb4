"""The simulator must notice when a rule is taken out of the production code."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mutants.groups import GATE_RULES, HOLDING_RULES
from mutants.writes import WRITE_RULES
from rig.process import run

ROOT = Path(__file__).resolve().parents[2]
SOURCES = [
    "protocol/**/*.c",
    "proxy/base/*.c",
    "proxy/config/[cgosv]*.c",
    "proxy/fetch/*.c",
    "proxy/group/*.c",
    "proxy/ids/*.c",
    "proxy/journal/*.c",
    "proxy/base/address.c",
    "proxy/produce/*.c",
    "proxy/retry/*.c",
    "tests/sim/**/*.c",
]
DO_IO = {"courier.c", "shipment.c", "store.c", "handle.c", "keeper.c", "transactor.c", "archive.c"}
LIBRARIES = ["-lisal", "-lxxhash", "-llz4", "-lzstd", "-lz", "-lsnappy", "-lyajl", "-pthread"]
WRAPPED = ["journal_hold", "journal_release", "journal_append", "journal_mark"]
SEEDS = 200_000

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
    ours = [o for source, o in objects.items() if source.parts[-3] != "sim" or source.parts[-2] == kind]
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


@pytest.mark.long
@pytest.mark.parametrize("kind", ["writes", "groups"])
def test_a_million_seeds(kind, objects, tmp_path, measured):
    result = simulate(kind, objects, tmp_path / "sim", 1, 1_000_000)
    assert result.returncode == 0, result.stdout
    measured("simulator", result.stdout)
