"""Checks a recorded history of epochs, `agree` calls and lock holders against the guarantees."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Call:
    """One `agree --op max`. Inputs are unique, so the agreed value identifies the round."""

    input_value: int
    outcome: tuple[int, int] | None = None  # value and epoch; None if the call never returned


@dataclass
class History:
    epochs: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # by observer, in order
    calls: dict[str, list[Call]] = field(default_factory=dict)  # by member, in order
    lock_writes: list[tuple[int, str]] = field(default_factory=list)  # token and holder, in order


Violation = tuple[str, str]  # kind and description
Memberships = dict[int, list[dict[str, Any]]]  # by epoch number


def check_history(history: History) -> list[Violation]:
    violations: list[Violation] = []
    memberships = _check_epochs(history, violations)
    _check_exclusions(memberships, violations)
    _check_rounds(history, memberships, violations)
    _check_lock_writes(history, violations)
    return list(dict.fromkeys(violations))


def _check_epochs(history: History, violations: list[Violation]) -> Memberships:
    memberships: Memberships = {}
    for observer, epochs in history.epochs.items():
        previous_number = 0
        for epoch in epochs:
            number, members = epoch["epoch"], epoch["members"]
            if number < previous_number:
                violations.append(("epoch order", f"{observer}: {number} after {previous_number}"))
            if memberships.setdefault(number, members) != members:
                violations.append(("two histories", f"{observer} has other members in {number}"))
            ranks = [member["rank"] for member in members]
            indexes = [member["index"] for member in members]
            if ranks != sorted(set(ranks)) or indexes != list(range(len(members))):
                violations.append(("invalid ranks", f"{number}: ranks {ranks}, indexes {indexes}"))
            previous_number = number
    return memberships


def _check_exclusions(memberships: Memberships, violations: list[Violation]) -> None:
    """A member keeps its rank, and once dropped returns only with a new since_epoch."""
    previous_number = 0
    previous_members: set[tuple[str, int, int]] = set()
    for number, members in sorted(memberships.items()):
        current = {(member["member"], member["rank"], member["since_epoch"]) for member in members}
        for name, rank, since_epoch in sorted(current - previous_members):
            if since_epoch <= previous_number:
                violations.append(("readmission", f"{name} has rank {rank} since {since_epoch} "
                                                  f"in {number}, but not in {previous_number}"))
        previous_number, previous_members = number, current


def _check_rounds(history: History, memberships: Memberships, violations: list[Violation]) -> None:
    inputs = {call.input_value for calls in history.calls.values() for call in calls}
    epoch_by_value: dict[int, int] = {}
    successors: dict[int, tuple[int, int]] = {}  # the next round's outcome, by agreed value
    for member, calls in history.calls.items():
        previous = None
        for call in calls:
            if call.outcome is None:
                break
            value, epoch = call.outcome
            if value not in inputs or value < call.input_value:
                violations.append(("wrong value", f"{member} gave {call.input_value}: {value}"))
            if epoch_by_value.setdefault(value, epoch) != epoch or (
                    previous and successors.setdefault(previous[0], call.outcome) != call.outcome):
                violations.append(("divergent round", f"{member} got {call.outcome}"))
            if previous and (value == previous[0] or epoch < previous[1]):
                violations.append(("round order", f"{member} got {call.outcome} after {previous}"))
            if epoch in memberships and member not in _get_names(memberships[epoch]):
                violations.append(("excluded caller", f"{member} got {call.outcome}"))
            previous = call.outcome

    # A round also covers the members of its epoch that were killed before their call returned.
    for member, calls in history.calls.items():
        last_outcome = next((call.outcome for call in reversed(calls) if call.outcome), None)
        if last_outcome is None or last_outcome[0] not in successors:
            continue
        value, epoch = successors[last_outcome[0]]
        is_covered = calls[-1].outcome is None and calls[-1].input_value <= value
        if not is_covered and member in _get_names(memberships.get(epoch, [])):
            violations.append(("missed input", f"{value} in {epoch} does not cover {member}"))


def _check_lock_writes(history: History, violations: list[Violation]) -> None:
    for (token, holder), (next_token, next_holder) in zip(history.lock_writes,
                                                          history.lock_writes[1:]):
        if next_token < token or (next_token == token and next_holder != holder):
            violations.append(("two lock holders", f"{next_holder} wrote with token {next_token} "
                                                   f"after {holder} with {token}"))


def _get_names(members: list[dict[str, Any]]) -> list[str]:
    return [member["member"] for member in members]
