"""The simulator must notice when a rule is taken out of the production code."""

import json
import re
import subprocess

import pytest

from mutants.groups import GATE_RULES, HOLDING_RULES
from mutants.writes import WRITE_RULES
from rig.process import ROOT, run

TREE = ROOT / "build/release"
SEEDS = 200_000
SAVED_SEEDS = ROOT / "tests/e2e/mutants/seeds.json"
MUTANTS = {rule: ("writes", *how) for rule, how in WRITE_RULES.items()} | {
    rule: ("groups", *how) for rule, how in (GATE_RULES | HOLDING_RULES).items()
}


def mutate(text, code, replacement):
    """Where the lines break is up to clang-format, so any white space matches any other."""
    pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", code)))
    mutated, count = re.subn(pattern, lambda _: replacement, text)
    assert count == 1
    return mutated


def simulate(program, first, count):
    return subprocess.run([program, str(first), str(count)], capture_output=True, text=True)


@pytest.fixture(scope="module")
def simulators():
    targets = {kind: f"tests/sim/{kind}/sim" for kind in ("writes", "groups")}
    run([ROOT / "dev", "make", *targets.values()], timeout=600)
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

    broken = re.compile(rf"^seed (\d+) broke a promise: {promise}: .*", re.MULTILINE)
    found = broken.search(simulate(mutant, saved_seeds.get(rule, 1), 1).stdout)
    if not found:
        output = simulate(mutant, 1, SEEDS).stdout
        found = broken.search(output)
        assert found, output
    saved_seeds[rule] = int(found[1])
    # The seed replays the failure, and passes with the rule in place.
    assert found[0] in simulate(mutant, found[1], 1).stdout
    assert simulate(simulators[kind], found[1], 1).returncode == 0


@pytest.mark.long
@pytest.mark.parametrize("kind", ["writes", "groups"])
def test_many_seeds(simulators, kind, measured):
    result = simulate(simulators[kind], 1, SEEDS)
    assert result.returncode == 0, result.stdout
    measured("simulator", result.stdout)
