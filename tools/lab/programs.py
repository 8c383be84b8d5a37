"""Paths of the programs under test."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def get_built_path(path: str) -> Path:
    """Returns the path of a Bazel output, such as `tools/rollcall-sim`."""
    file = (ROOT / "bazel-bin").resolve() / path
    if not file.exists():
        raise FileNotFoundError(f"bazel-bin/{path} is missing: run `bazel build //...`")
    return file


def get_rollcall_path() -> Path:
    """Returns $ROLLCALL if set, otherwise the path of the Bazel output."""
    override = os.environ.get("ROLLCALL")
    return Path(override).resolve() if override else get_built_path("tools/rollcall")


def get_site_packages() -> Path:
    """Returns a directory for PYTHONPATH in which the wheel is installed."""
    return get_built_path("tools/site-packages")


def get_program_directories() -> set[Path]:
    """Returns the directories that every host must be able to read."""
    directories = {ROOT, (ROOT / "bazel-bin").resolve()}
    return directories | {get_rollcall_path().parent} if "ROLLCALL" in os.environ else directories
