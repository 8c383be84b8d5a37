"""Locates the `rollcall` program of the wheel."""

import os

from ._errors import Error

# The package is in PREFIX/lib/pythonX.Y/site-packages, in PREFIX/lib/python or in PREFIX itself.
_MAX_PREFIX_DEPTH = 4


def get_program_path() -> str:
    """Returns the `rollcall` program that was installed with the package, or else that on PATH."""
    prefix = os.path.dirname(os.path.abspath(__file__))
    directories = []
    for _ in range(_MAX_PREFIX_DEPTH):
        prefix = os.path.dirname(prefix)
        directories.append(os.path.join(prefix, "bin"))
    for directory in directories + os.get_exec_path():
        path = os.path.join(directory, "rollcall")
        # `pip install --target /tmp/x` must not run another user's /tmp/bin/rollcall.
        is_trusted = directory not in directories or _has_same_owner(path, __file__)
        if is_trusted and os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.abspath(path)
    raise Error("the rollcall program is neither beside the package nor on PATH; reinstall the "
                "wheel, or add the program's directory to PATH")


def _has_same_owner(path: str, other_path: str) -> bool:
    try:
        return os.lstat(path).st_uid == os.lstat(other_path).st_uid
    except OSError:
        return False
