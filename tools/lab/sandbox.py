"""Namespaces that isolate a test run: no external route, and all processes exit with the run."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from . import linux

SCRATCH_DIRECTORY = Path("/run/lab")
_STAGE_VARIABLE = "LAB_SANDBOX"


def enter_sandbox() -> None:
    """Re-executes this program inside the sandbox. Returns only in the sandboxed process."""
    if _STAGE_VARIABLE not in os.environ:
        map_root_flags = [] if os.geteuid() == 0 else ["--map-root-user"]
        # The shell is process 1, and reaps orphans.
        os.execvpe("unshare",
                   ["unshare", *map_root_flags, "--net", "--mount", "--pid", "--mount-proc",
                    "--kill-child", "bash", "-c", '"$@"; exit', "lab",
                    sys.executable, *sys.orig_argv[1:]], os.environ | {_STAGE_VARIABLE: "empty"})
    if os.environ[_STAGE_VARIABLE] == "empty":
        _set_up_sandbox()
        os.environ[_STAGE_VARIABLE] = "initialized"


def _set_up_sandbox() -> None:
    linux.mount("tmpfs", SCRATCH_DIRECTORY.parent, "mode=755")
    SCRATCH_DIRECTORY.mkdir()
    SCRATCH_DIRECTORY.chmod(0o1777)
    os.environ["TMPDIR"] = tempfile.tempdir = str(SCRATCH_DIRECTORY)
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def has_other_users() -> bool:
    """Returns whether a process can change its uid, which requires running as the real root."""
    return int(Path("/proc/self/uid_map").read_text().split()[2]) > 1
