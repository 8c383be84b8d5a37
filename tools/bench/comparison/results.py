"""Stores the samples of a run and formats them as a table."""

from __future__ import annotations

import json
import math
import statistics
from pathlib import Path

from .suites import Target

Samples = dict[str, list[float]]  # by metric
Table = dict[str, Samples]  # by system
Results = dict[str, Table]  # by title, such as `defaults, 32 hosts`


def load_results(file: Path) -> Results:
    results: Results = json.loads(file.read_text()) if file.exists() else {}
    return results


def save_results(results: Results, file: Path) -> None:
    file.write_text(json.dumps(results, indent=1) + "\n")


def format_number(value: float) -> str:
    if math.isinf(value):
        return "never"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_markdown(title: str, table: Table, targets: dict[str, Target]) -> str:
    """Formats the median (worst) of each metric, with the first system's targets."""
    rows = [["metric", *(f"`{system}`" for system in table), "ratio", "target"]]
    rows.append(["---"] * len(rows[0]))
    for metric in {metric: None for samples in table.values() for metric in samples}:
        own_values, *peers = (samples.get(metric, []) for samples in table.values())
        ratio = _compute_ratio(own_values, peers[0]) if peers else None
        rows.append([metric, *map(_format_cell, [own_values, *peers]), f"{format_number(ratio)}x"
                     if ratio else "",
                     _format_target_status(targets[metric], own_values, ratio) if own_values
                     and metric in targets else ""])
    return f"### {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _format_cell(values: list[float]) -> str:
    if len(values) > 1:
        return f"{format_number(statistics.median(values))} ({format_number(max(values))})"
    return "".join(map(format_number, values))


def _compute_ratio(own_values: list[float], peer_values: list[float]) -> float | None:
    if not own_values or not peer_values:
        return None
    own_median, peer_median = statistics.median(own_values), statistics.median(peer_values)
    is_defined = 0 < own_median < math.inf and peer_median < math.inf
    return peer_median / own_median if is_defined else None


def _format_target_status(target: Target, own_values: list[float], ratio: float | None) -> str:
    checks = []
    if target.median is not None:
        checks.append((f"median {format_number(target.median)}",
                       statistics.median(own_values) <= target.median))
    if target.worst is not None:
        checks.append((f"worst {format_number(target.worst)}", max(own_values) <= target.worst))
    if target.min_ratio is not None and ratio is not None:
        checks.append((f"{target.min_ratio:g}x", ratio >= target.min_ratio))
    return ", ".join(f"{name} {'met' if is_met else 'MISSED'}" for name, is_met in checks)
