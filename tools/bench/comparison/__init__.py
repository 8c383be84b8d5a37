"""Modules of tools/bench/compare: the same scenarios for rollcall, Serf and memberlist."""
