"""The soak test's checker detects each kind of violation, and a short soak passes."""

import subprocess

import pytest

from bench.soak_support.history_checker import Call, History, check_history
from bench.soak_support.invariant_checker import InvariantChecker
from lab import ROOT, Event


@pytest.mark.parametrize("event_kinds, is_required, expected_violations", [
    ("joined suspect failed recovered", True, []),
    ("joined agent-lost failed synced", True, []),
    ("joined agent-lost joined synced", False, ["repeated event"]),
    ("joined failed", False, ["false death"]),
    ("joined suspect cleared", True, ["missed death"]),
    ("joined failed failed", True, ["repeated event"]),
    ("joined failed recovered failed", True, ["repeated event"]),
    ("joined left", True, ["wrong verdict"]),
    ("joined joined", False, ["repeated event"]),
])
def test_checker_detects_violations(event_kinds, is_required, expected_violations):
    checker = InvariantChecker()
    checker.require_failures(["n1"], ["n0"] if is_required else [])
    checker.check_round(Event(0, "n0", kind, "n1", False, {}) for kind in event_kinds.split())
    assert [kind for kind, _ in checker.violations] == expected_violations


@pytest.mark.parametrize("was_disconnected, expected_violations",
                         [(True, []), (False, ["false death"])])
def test_own_recovery_is_valid_only_if_a_failure_was_allowed(was_disconnected, expected_violations):
    checker = InvariantChecker()
    checker.allow_failures(["n0"], ["n1"] if was_disconnected else [])
    checker.check_round(Event(0, "n0", kind, "n0", False, {}) for kind in ("joined", "recovered"))
    assert [kind for kind, _ in checker.violations] == expected_violations


def make_epoch(number, *members):
    """Each member is a tuple of a name, a rank and a since_epoch."""
    return {"epoch": number, "members": [
        {"member": name, "rank": rank, "index": index, "since_epoch": since_epoch}
        for index, (name, rank, since_epoch) in enumerate(members)]}


def make_valid_history():
    """Member c dies in the second round, whose value is its input."""
    a, b, c = ("a", 0, 1), ("b", 1, 1), ("c", 2, 1)
    return History(
        epochs={"n0": [make_epoch(1, a, b, c), make_epoch(2, a, b)], "n1": [make_epoch(2, a, b)]},
        calls={"a": [Call(10, (12, 1)), Call(20, (22, 2))],
               "b": [Call(11, (12, 1)), Call(21, (22, 2))],
               "c": [Call(12, (12, 1)), Call(22)]},
        lock_writes=[(1, "a"), (1, "a"), (5, "b")])


@pytest.mark.parametrize("field, changes, expected_violations", [
    ("calls", {}, []),
    ("epochs", {"n1": [make_epoch(2, ("a", 0, 1))]}, ["two histories"]),
    ("epochs", {"n1": [make_epoch(4), make_epoch(3)]}, ["epoch order"]),
    ("epochs", {"n1": [make_epoch(3, ("a", 0, 1), ("d", 0, 3))]}, ["invalid ranks"]),
    ("epochs", {"n1": [make_epoch(3, ("c", 2, 1))]}, ["readmission"]),
    ("epochs", {"n1": [make_epoch(3, ("c", 2, 3))]}, []),
    ("calls", {"b": [Call(11, (12, 1)), Call(21, (21, 2))]}, ["divergent round"]),
    ("calls", {"b": [Call(11, (12, 2)), Call(21, (22, 2))]}, ["divergent round"]),
    ("calls", {"b": [Call(13, (12, 1)), Call(21, (22, 2))]}, ["wrong value"]),
    ("calls", {"c": [Call(12, (12, 1)), Call(23)]}, ["wrong value", "wrong value"]),
    ("calls", {"b": [Call(11, (12, 1)), Call(21, (22, 2)), Call(1, (22, 2)), Call(3)],
               "a": [Call(10, (12, 1)), Call(20, (22, 2)), Call(2)]}, ["round order"]),
    ("calls", {"c": [Call(12, (12, 1)), Call(22, (22, 2))]}, ["excluded caller"]),
    ("calls", {"b": [Call(11, (12, 1))]}, ["missed input"]),
    ("calls", {"b": [Call(11, (12, 1)), Call(30)]}, ["missed input"]),
])
def test_history_checker_detects_violations(field, changes, expected_violations):
    history = make_valid_history()
    getattr(history, field).update(changes)
    assert [kind for kind, _ in check_history(history)] == expected_violations


@pytest.mark.parametrize("lock_write", [(1, "a"), (5, "c")])
def test_history_checker_detects_overlapping_lock_holders(lock_write):
    history = make_valid_history()
    history.lock_writes.append(lock_write)
    assert [kind for kind, _ in check_history(history)] == ["two lock holders"]


@pytest.mark.slow
def test_a_short_soak():
    subprocess.run([ROOT / "tools/bench/soak", "--hosts", "8", "--duration", "2m", "--seed", "1"],
                   check=True)
