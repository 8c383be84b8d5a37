#!/usr/bin/python3
"""Runs clang-tidy on the given sources, and on the project's headers that they include.

Nearly all of clang-tidy's time is spent in library headers, so many files share one translation
unit, as long as their private names do not clash.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

FILES_PER_UNIT = 32
COMPILE_ONLY = "--checks=-*,modernize-use-override"
FINDING = re.compile(r"^\S+?:\d+:\d+: (?:error|warning): .*\[[\w.,-]+\]$", re.MULTILINE)
# The name that an unindented line defines: a type, or the name before `(`, `=`, `{` or `[`.
DEFINITION = re.compile(
    r"^(?:(?:class|struct|enum class|enum) (\w+)|(?!namespace)\w[^(={\n]*?[ *&](\w+) ?[(={[;])",
    re.MULTILINE)
ENTRY_POINTS = {"main", "LLVMFuzzerTestOneInput"}
# Files that include one of these get separate units. One check traverses the whole unit for each
# parameter that CLI11 or RapidCheck copies, and the public header's names clash with the codec's.
ISOLATED_INCLUDE = re.compile(r'^#include [<"](CLI|rapidcheck|rollcall)[/.]', re.MULTILINE)


@dataclass
class Unit:
    area: str
    files: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def get_compiler_flags() -> list[str]:
    """Returns the build's macros and include directories, and builds the generated headers."""
    def run_bazel(*arguments: str) -> str:
        result = subprocess.run(["bazel", *arguments], capture_output=True, text=True)
        if result.returncode:
            sys.exit(result.stderr)
        return result.stdout

    run_bazel("build", *run_bazel("query", "kind(genrule, //codec/...)").split())
    actions = json.loads(run_bazel("aquery", "--output=jsonproto", "--include_artifacts=false",
                                   "mnemonic(CppCompile, //...)"))["actions"]
    flags: dict[str, None] = {}
    for action in actions:
        arguments = iter(action["arguments"])
        for argument in arguments:
            if argument in ("-iquote", "-isystem"):
                flags[argument + next(arguments)] = None
            elif argument.startswith(("-D", "-I")) and not argument.startswith(("-D_", "-DNDEBUG")):
                flags[argument] = None
    return list(flags)


def group_files(files: list[str]) -> list[Unit]:
    units: list[Unit] = []
    for file in files:
        text = Path(file).read_text()
        scope = "".join(re.findall(r"^namespace ([\w:]+)", text, re.MULTILINE)[:1])
        names = {f"{scope}::{kind or other}" for kind, other in DEFINITION.findall(text)
                 if other not in ENTRY_POINTS}
        area = (file if file.endswith(".c")
                else max(ISOLATED_INCLUDE.findall(text), default=file.split("/")[0]))
        unit = next((u for u in units if u.area == area and len(u.files) < FILES_PER_UNIT
                     and u.names.isdisjoint(names)), None)
        if not unit:
            units.append(unit := Unit(area))
        unit.files.append(file)
        unit.names |= names
    return sorted(units, key=lambda u: -len(u.files))


def run_clang_tidy(files: list[str], flags: list[str], *options: str) -> list[str]:
    """Returns each diagnostic, with its notes."""
    is_c = files[0].endswith(".c")
    language = ["-std=c23" if is_c else "-std=c++23"]
    if is_c:  # the examples, and the tests of the public header, must stay valid C99
        options = (*options, "--checks=-modernize-use-nullptr")
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as unit:
        for index, file in enumerate(files):
            unit.writelines(f"#define {name} {name}{index}\n" for name in ENTRY_POINTS)
            unit.write(f'#include "{file}"  // NOLINT\n')
        unit.flush()
        result = subprocess.run(
            ["clang-tidy-22", "--quiet", "--config-file=.clang-tidy", *options,
             unit.name if len(files) > 1 else files[0], "--", "-w", *language, *flags],
            capture_output=True, text=True)
    starts = [head.start() for head in FINDING.finditer(result.stdout)]
    if result.returncode and not starts:
        return [result.stdout + result.stderr]
    return [result.stdout[start:end]
            for start, end in zip(starts, [*starts[1:], len(result.stdout)])]


def check_unit(files: list[str], flags: list[str]) -> list[str]:
    """Splits `files` until each part compiles. A compilation takes a tenth of the checks' time."""
    errors = [finding for finding in run_clang_tidy(files, flags, COMPILE_ONLY)
              if "[clang-diagnostic-error]" in finding] if len(files) > 1 else []
    if not errors:
        return run_clang_tidy(files, flags)
    clashing = [file for file in files if any(f"{file}:" in error.split()[0] for error in errors)]
    if len(clashing) in (0, len(files)):
        clashing = files[len(files) // 2:]
    rest = [file for file in files if file not in clashing]
    return check_unit(rest, flags) + check_unit(clashing, flags)


def main() -> int:
    libgcc = subprocess.check_output([os.environ.get("CC", "gcc"), "-print-libgcc-file-name"])
    flags = [*get_compiler_flags(), f"--gcc-install-dir={Path(os.fsdecode(libgcc)).parent}"]
    units = group_files([file for file in sys.argv[1:] if file.endswith((".c", ".cc"))])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(lambda unit: check_unit(unit.files, flags), units)
        findings = sorted({text for result in results for text in result})
    print("".join(findings), end="")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
