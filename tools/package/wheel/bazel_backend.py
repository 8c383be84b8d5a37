"""The PEP 517 backend, through which `pip install` builds the wheel from a checkout."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


class UnsupportedOperation(Exception):
    """Tells a build frontend to build the wheel directly."""


def build_wheel(wheel_directory: str, config_settings: object = None,
                metadata_directory: str | None = None) -> str:
    if shutil.which("bazel") is None:
        sys.exit("rollcall: bazel is not on PATH; run 'tools/dev install build' in a checkout, "
                 "or install a built wheel")
    # pip deletes its clone, so leave neither a server nor an output tree behind.
    with tempfile.TemporaryDirectory(prefix="rollcall-build-") as directory:
        status = subprocess.run(
            ["bazel", "--batch", f"--output_base={directory}/output", "build", "--noshow_progress",
             f"--symlink_prefix={directory}/", "--experimental_no_product_name_out_symlink",
             "//tools:wheel"]).returncode
        if status != 0:
            sys.exit("rollcall: the build failed; see Bazel's error above")
        (wheel,) = Path(directory, "bin/tools").glob("*.whl")
        shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
        return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("rollcall has no source distribution; build the wheel from git")
