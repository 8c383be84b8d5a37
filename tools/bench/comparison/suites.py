"""Systems, scenarios and targets of each suite. Compared systems are all default or all tuned."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """Limits on rollcall's median and worst value, and the minimum ratio to the peer's median."""

    median: float | None = None
    worst: float | None = None
    min_ratio: float | None = None


@dataclass(frozen=True)
class Suite:
    hosts: int
    systems: tuple[str, ...]  # rollcall, then its peers; targets refer to the first peer
    scenarios: str
    targets: dict[str, Target]


TUNED_ROLLCALL = "rollcall:--fail-after 250ms"
ZERO_TARGET = Target(worst=0)

SUITES = {
    "defaults": Suite(32, ("rollcall", "serf:lan"),
                      "idle crash subcommands tag message leave power", {
        "idle_cpu_percent": Target(min_ratio=2),
        "idle_resident_mb": Target(min_ratio=2.5),
        "crash_ms": Target(median=2.4, min_ratio=50),
        "members_ms": Target(min_ratio=2),
        "message_ms": Target(median=10),
        "ready_ms": Target(median=20),
        "power_suspect_ms": Target(median=250),
        "power_ms": Target(min_ratio=2.5)}),
    "tuned": Suite(32, (TUNED_ROLLCALL, "memberlist:100ms"), "idle crash leave power", {
        "idle_frames_per_s": Target(min_ratio=1),
        "crash_ms": Target(median=2.4, min_ratio=50),
        "power_ms": Target(worst=500, min_ratio=2.2)}),
    "fastest": Suite(
        16, ("rollcall:--probe-interval 20ms --fail-after 30ms", "memberlist:20ms"), "power", {
            "power_ms": Target(min_ratio=2.5)}),
    "faults": Suite(32, (TUNED_ROLLCALL, "serf:lan", "memberlist:100ms"), "stall cable loss", {
        "stall_false_dead": ZERO_TARGET,
        "heal_ms": Target(median=500, worst=2000),
        "heal_bystanders_dead": ZERO_TARGET,
        "loss_false_dead": ZERO_TARGET}),
    "large": Suite(250, (TUNED_ROLLCALL,), "crash subcommands tag message leave power stop", {
        "form_ms": Target(worst=3000),
        "crash_ms": Target(median=18),
        "stop_all_ms": Target(worst=2000),
        "leave_all_ms": Target(worst=2000)}),
}

# Standalone benchmark programs, relative to the project root.
PROGRAMS: dict[str, list[str]] = {
    "agreement": ["tools/bench/agreement"],
    "networks": ["tools/bench/networks"],
    "psm2": ["tools/bench/psm2"],
    "python": ["tools/bench/python"],
    "simulated": ["tools/bench/simulated"],
    "stragglers": ["tools/bench/stragglers"],
    "subcommands": ["tools/bench/subcommands", "--trials", "7"],
    **{f"why-{suite}": ["tools/bench/journal", suite]
       for suite in ("order", "reading", "blocking")},
    "workers": ["tools/bench/workers"],
}
