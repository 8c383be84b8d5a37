"""The check of the compiler's version, which precedes any compilation."""

import os
import subprocess

import pytest

from lab import ROOT


@pytest.mark.parametrize("compiler, cause", [("gcc-12", "gcc-12 is version 12"),
                                             ("absent-gcc", "absent-gcc is not installed")])
def test_an_unsupported_compiler_gets_one_line(compiler, cause):
    result = subprocess.run([ROOT / "tools/dev", "build"], env=os.environ | {"CC": compiler},
                            capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert "needs GCC 16" in line and cause in line
