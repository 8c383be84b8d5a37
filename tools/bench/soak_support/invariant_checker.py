"""Checks the events that subscribers report against the injected faults."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from lab import Event

# For each member event: the valid previous states, and the next state.
_TRANSITIONS: dict[str, tuple[set[str | None], str]] = {
    "joined": ({None, "failed", "left"}, "alive"),
    "suspect": ({"alive"}, "suspect"),
    "cleared": ({"suspect"}, "alive"),
    "failed": ({None, "alive", "suspect"}, "failed"),
    "left": ({None, "alive", "suspect"}, "left"),
    "recovered": ({"failed"}, "alive"),
}
_TERMINAL_EVENTS = ("failed", "left")

MEMORY_TOLERANCE = 0.10
DESCRIPTOR_TOLERANCE = 4


class InvariantChecker:
    """Checks one round at a time. Members and observers are identified by name."""

    def __init__(self) -> None:
        self.violations: list[tuple[str, str]] = []  # kind and description
        self.checked_event_count = 0
        self.confirmed_failure_count = 0
        self._states: dict[str, dict[str, str]] = {}  # by observer and member
        self._allowed: set[tuple[str, str]] = set()
        self._required: dict[tuple[str, str], str] = {}  # expected event kind

    def allow_failures(self, members: Iterable[str], observers: Iterable[str]) -> None:
        """In this round, `observers` may report `members` as failed or left."""
        observers = list(observers)
        self._allowed |= {(observer, member) for member in members for observer in observers}

    def require_failures(self, members: Iterable[str], observers: Iterable[str],
                         kind: str = "failed") -> None:
        """In this round, each of `observers` must report `kind` once for each of `members`."""
        observers = list(observers)
        self._required |= {(observer, member): kind for member in members for observer in observers}

    def get_failed_nodes(self, node_count: int) -> set[str]:
        """Returns the nodes with a worker that half of all nodes may report failed this round."""
        observer_counts = Counter(member for _, member in self._allowed.union(self._required))
        return {member.partition("/")[0] for member, count in observer_counts.items()
                if "/" in member and 2 * count >= node_count}

    def check_round(self, events: Iterable[Event]) -> None:
        """`events` are all events since the previous round, in each observer's order."""
        failure_counts: Counter[tuple[str, str]] = Counter()
        for event in events:
            self.checked_event_count += 1
            if event.kind == "recovered" and event.member == event.observer:
                self._check_own_recovery(event)
                continue
            was_live = self._apply_transition(event)
            if event.member and event.kind in _TERMINAL_EVENTS and was_live:
                pair = (event.observer, event.member)
                failure_counts[pair] += 1
                if pair not in self._allowed and pair not in self._required:
                    self.violations.append(("false death", f"{event.observer}: {event.fields}"))
                elif self._required.get(pair, event.kind) != event.kind:
                    self.violations.append(("wrong verdict", f"{event.observer}: {event.fields}"))
        for observer, member in sorted(self._required):
            if (count := failure_counts[observer, member]) == 1:
                self.confirmed_failure_count += 1
            else:
                self.violations.append(("repeated event" if count else "missed death",
                                        f"{observer} reported the exit of {member} {count} times"))
        self._allowed, self._required = set(), {}

    def _check_own_recovery(self, event: Event) -> None:
        """A node reports its own recovery when it learns that a peer declared it failed."""
        if all(member != event.member for _, member in self._allowed.union(self._required)):
            self.violations.append(
                ("false death", f"{event.observer} was declared failed: {event.fields}"))

    def _apply_transition(self, event: Event) -> bool:
        """Returns whether the member's previous state at the observer was alive or suspect."""
        states = self._states.setdefault(event.observer, {})
        if event.kind == "agent-lost":
            states.pop(event.observer, None)  # it replaces that node's `failed`
        if not event.member or event.kind not in _TRANSITIONS:
            return False
        previous_state = states.get(event.member)
        valid_states, states[event.member] = _TRANSITIONS[event.kind]
        if previous_state not in valid_states:
            self.violations.append(("repeated event",
                                    f"{event.observer}, in state {previous_state}: {event.fields}"))
        return previous_state in ("alive", "suspect")


class ResourceUsage:
    """The memory and descriptor counts of one agent that is never restarted."""

    def __init__(self, name: str, pid: int) -> None:
        self.name = name
        self.resident_kb: list[int] = []
        self.descriptor_counts: list[int] = []
        self._directory = Path("/proc", str(pid))

    def record_sample(self) -> None:
        fields = dict(line.split(":", 1) for line in (self._directory / "status").open())
        self.resident_kb.append(int(fields["VmRSS"].split()[0]))
        self.descriptor_counts.append(len(list((self._directory / "fd").iterdir())))

    def check_growth(self) -> list[tuple[str, str]]:
        """Returns violations in the format of InvariantChecker.violations."""
        violations = []
        early, late = get_early_and_late_medians(self.resident_kb)
        if late > early * (1 + MEMORY_TOLERANCE):
            violations.append(
                ("growth", f"{self.name}: from {early:.0f} to {late:.0f} kB resident"))
        early, late = get_early_and_late_medians(self.descriptor_counts)
        if late > early + DESCRIPTOR_TOLERANCE:
            violations.append(
                ("growth", f"{self.name}: from {early:.0f} to {late:.0f} descriptors"))
        return violations


def get_early_and_late_medians(samples: list[int]) -> tuple[float, float]:
    """Returns the medians of the second and the last quarter. The first quarter is warm-up."""
    quarter = max(len(samples) // 4, 1)
    return (statistics.median(samples[quarter:2 * quarter] or samples),
            statistics.median(samples[-quarter:]))
