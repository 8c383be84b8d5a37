"""Modules of tools/bench/soak."""
