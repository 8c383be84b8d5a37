"""The README's chart."""

from __future__ import annotations

import math
import statistics
from xml.sax.saxutils import escape

from .results import Results, format_number

# Heading, suite and metric.
PANELS = [
    ("An agent is killed", "defaults", "crash_ms"),
    ("An agent is killed, tuned", "tuned", "crash_ms"),
    ("A host goes silent", "defaults", "power_ms"),
    ("A host goes silent, tuned", "tuned", "power_ms"),
    ("A message is sent", "defaults", "message_ms"),
]
WIDTH, BARS_LEFT, BARS_WIDTH, ROW_HEIGHT = 760, 230, 440, 22
ROLLCALL_COLOUR, PEER_COLOUR = "#0b6bcb", "#aab3bd"
TEXT_COLOUR, CAPTION_COLOUR = "#1f2328", "#59636e"


def _format_text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(content)}</text>'


def render_svg(results: Results) -> str:
    """Each panel has its own linear scale, so bars are comparable only within a panel."""
    parts = [
        _format_text(20, 32, "Time until the last member knows",
                     'font-size="17" font-weight="bold"'),
        _format_text(20, 52, "Medians; shorter is better. Each pair has its own linear scale.",
                     f'fill="{CAPTION_COLOUR}"')]
    y = 62
    for heading, suite, metric in PANELS:
        title = next((title for title in results if title.startswith(f"{suite},")), "")
        medians = {system: statistics.median(samples[metric])
                   for system, samples in results.get(title, {}).items() if metric in samples}
        if not medians:
            continue
        max_value = max((value for value in medians.values() if value < math.inf), default=1)
        y += ROW_HEIGHT + 6
        parts.append(_format_text(20, y, heading + title.removeprefix(suite), 'font-weight="bold"'))
        for system, value in medians.items():
            y += ROW_HEIGHT
            length = max(2, BARS_WIDTH * min(value / max_value, 1))
            colour = ROLLCALL_COLOUR if system.startswith("rollcall") else PEER_COLOUR
            parts += [
                _format_text(BARS_LEFT - 10, y, system.replace(":", " "), 'text-anchor="end"'),
                f'<rect x="{BARS_LEFT}" y="{y - 13}" width="{length:.1f}" height="17" '
                f'fill="{colour}"/>',
                _format_text(BARS_LEFT + length + 8, y,
                             format_number(value) + " ms" * (value < math.inf))]
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 24}" '
        f'font-family="sans-serif" font-size="13" fill="{TEXT_COLOUR}">',
        '<rect width="100%" height="100%" rx="6" fill="white"/>', *parts, "</svg>\n"])
