"""Checks log.pml exhaustively at small sizes, and that it fails without each of its rules."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

import pytest

MODEL = Path(__file__).with_name("log.pml")
DEFAULT_BOUNDS = {"VOTERS": 0b111, "ELECTIONS": 0, "CHANGES": 0, "RESTARTS": 0, "REBOOTS": 0,
                  "GENERATIONS": 0}

# Each rule of the model, with bounds that reach the fault that it prevents.
RULES = {
    "STRICT_MAJORITY": {"VOTERS": 0b011, "ELECTIONS": 2, "RESTARTS": 1},
    "JOINT_QUORUM": {"ELECTIONS": 1, "CHANGES": 1, "RESTARTS": 1},
    "REPLICA_IDENTITY": {"ELECTIONS": 2, "RESTARTS": 1, "REBOOTS": 1},
    "DURABLE_BEFORE_CHANGE": {"CHANGES": 1, "REBOOTS": 1, "GENERATIONS": 1},
    "DURABLE_BEFORE_COMMIT": {"REBOOTS": 1, "GENERATIONS": 2},
}


@pytest.fixture(scope="module")
def verifier(tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory = tmp_path_factory.mktemp("spin")
    subprocess.run(["spin", "-a", MODEL], cwd=directory, check=True)
    subprocess.run(["cc", "-O1", "-w", "-DSAFETY", "-DNOREDUCE", "-o", "pan", "pan.c"],
                   cwd=directory, check=True)
    return directory / "pan"


def run_verifier(verifier: Path, bounds: dict[str, int], weakened_rule: int = 0) -> str:
    variables = {**DEFAULT_BOUNDS, **bounds, "WEAKENED": weakened_rule}
    environment = {name: str(value) for name, value in variables.items()}
    return subprocess.run([verifier, "-n", "-w21"], cwd=verifier.parent, env=environment,
                          capture_output=True, text=True).stdout


@pytest.mark.parametrize("rule", RULES)
def test_model_is_safe_only_with_rule(verifier: Path, rule: str) -> None:
    output = run_verifier(verifier, RULES[rule])
    assert "errors: 0" in output
    assert "Search not completed" not in output and "too small" not in output

    definition = re.search(rf"#define {rule} (\d+)", MODEL.read_text())
    assert definition
    output = run_verifier(verifier, RULES[rule], int(definition[1]))
    assert re.search(r"pan:\d+: assertion violated", output)
