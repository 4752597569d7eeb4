"""The simulator must notice when a rule is taken out of the production code."""

import json
import re
import subprocess

import pytest

from mutants.fleet import FLEET_RULES
from mutants.groups import GATE_RULES, HOLDING_RULES
from mutants.ids import ID_RULES
from mutants.outages import OUTAGE_RULES
from mutants.window import WINDOW_RULES
from mutants.writes import WRITE_RULES
from rig.process import ROOT, run

TREE = ROOT / "build/release"
SAVED_SEEDS = ROOT / "tests/e2e/mutants/seeds.json"
RULES = {
    "writes": WRITE_RULES | WINDOW_RULES,
    "groups": GATE_RULES | HOLDING_RULES,
    "outages": OUTAGE_RULES,
    "fleet": FLEET_RULES,
    "ids": ID_RULES,
}
MUTANTS = {rule: (kind, *how) for kind, rules in RULES.items() for rule, how in rules.items()}
# A seed of the outages moves megabytes, and takes ten times as long as the others.
SEEDS = {"writes": 65_000, "groups": 32_000, "outages": 3_000, "fleet": 50_000, "ids": 20_000}
FIRST_WIDE_SEED = 1_000_001  # see tests/sim/engine.h
SAME_THEME = 100  # the step between seeds that tell the same kind of story


def mutate(text, code, replacement):
    """Where the lines break is up to clang-format, so any white space matches any other."""
    pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", code)))
    mutated, count = re.subn(pattern, lambda _: replacement, text)
    assert count == 1
    return mutated


def simulate(program, first, count):
    return subprocess.run([program, str(first), str(count)], capture_output=True, text=True)


def search(program, promise, first, count, step):
    """Returns the report of the first seed that breaks the promise, or None."""
    broken = re.compile(rf"(seed (\d+) broke a promise: {promise}): .*")
    command = [program, "--all", str(first), str(count), str(step)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as simulator:
        found = next(filter(None, map(broken.match, simulator.stdout)), None)
        simulator.terminate()
    return found


@pytest.fixture(scope="module")
def simulators():
    targets = {kind: f"tests/sim/{kind}/sim" for kind in RULES}
    run([ROOT / "dev", "make", *targets.values()], timeout=1800)
    return {kind: TREE / target for kind, target in targets.items()}


@pytest.fixture(scope="module")
def saved_seeds(pytestconfig):
    """The seed that last caught each mutant. Some take a minute to find again."""
    seeds = json.loads(SAVED_SEEDS.read_text())
    yield seeds
    if pytestconfig.getoption("save_seeds"):
        current = {rule: seeds[rule] for rule in MUTANTS if rule in seeds}
        SAVED_SEEDS.write_text(json.dumps(current, indent=2) + "\n")


@pytest.mark.parametrize("rule", MUTANTS)
def test_the_simulator_catches_the_removal_of(simulators, saved_seeds, tmp_path, rule):
    kind, name, code, replacement, promise = MUTANTS[rule]
    mutant = tmp_path / "mutant"
    source = mutate((ROOT / "proxy" / name).read_text(), code, replacement)
    mutant.with_suffix(".c").write_text(source)
    run(["make", "-C", TREE, f"{kind}-mutant", f"MUTANT={mutant}"])

    saved, count = saved_seeds.get(rule), SEEDS[kind]
    found = saved and search(mutant, promise, saved, count // 10, SAME_THEME)
    first = FIRST_WIDE_SEED if rule in WINDOW_RULES else 1
    found = found or search(mutant, promise, first, count, 1)
    assert found
    saved_seeds[rule] = int(found[2])
    # The seed replays the failure, and passes with the rule in place.
    assert found[1] in simulate(mutant, found[2], 1).stdout
    assert simulate(simulators[kind], found[2], 1).returncode == 0


@pytest.mark.long
@pytest.mark.parametrize("kind", RULES)
@pytest.mark.parametrize("first", [1, FIRST_WIDE_SEED], ids=["merging", "wide"])
def test_many_seeds(simulators, kind, first, measured):
    result = simulate(simulators[kind], first, SEEDS[kind])
    assert result.returncode == 0, result.stdout
    measured("simulator", result.stdout)


def test_a_fleet_can_be_measured(simulators):
    report = run([simulators["fleet"], "--scale", "4", "200", "3"])

    assert re.search(r"A host is lost, until its [1-9]\d* clients have their answers", report)
    assert "200 claims" in report


@pytest.mark.long
def test_a_large_fleet(simulators, measured):
    measured("large fleet", run([simulators["fleet"], "--scale"], timeout=1800))
