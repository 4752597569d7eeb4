"""The simulator must notice when a rule is taken out of the production code."""

import re
import subprocess

import pytest

from mutants.groups import GATE_RULES, HOLDING_RULES
from mutants.writes import RARE_WRITE_RULES, WRITE_RULES
from rig.process import ROOT, run

TREE = ROOT / "build/release"
SEEDS = 200_000


def cases(kind, rules, marks=()):
    return [pytest.param(kind, *how, id=rule, marks=marks) for rule, how in rules.items()]


MUTANTS = [
    *cases("writes", WRITE_RULES),
    *cases("writes", RARE_WRITE_RULES, pytest.mark.long),
    *cases("groups", GATE_RULES | HOLDING_RULES),
]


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


@pytest.mark.parametrize(("kind", "name", "code", "replacement", "promise"), MUTANTS)
def test_the_simulator_catches_the_removal_of(
    simulators, tmp_path, kind, name, code, replacement, promise
):
    mutant = tmp_path / "mutant"
    source = mutate((ROOT / "proxy" / name).read_text(), code, replacement)
    mutant.with_suffix(".c").write_text(source)
    run(["make", "-C", TREE, f"{kind}-mutant", f"MUTANT={mutant}"])

    output = simulate(mutant, 1, SEEDS).stdout
    found = re.search(rf"^seed (\d+) broke a promise: {promise}: .*", output)
    assert found, output
    # The seed replays the failure, and passes with the rule in place.
    assert found[0] in simulate(mutant, found[1], 1).stdout
    assert simulate(simulators[kind], found[1], 1).returncode == 0


@pytest.mark.long
@pytest.mark.parametrize("kind", ["writes", "groups"])
def test_many_seeds(simulators, kind, measured):
    result = simulate(simulators[kind], 1, SEEDS)
    assert result.returncode == 0, result.stdout
    measured("simulator", result.stdout)
