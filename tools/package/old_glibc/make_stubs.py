#!/usr/bin/python3
"""Writes stub libraries with the symbol versions of glibc 2.17.

Usage: make_stubs.py DIRECTORY COMPILER

A current glibc keeps every old version of every function, but links to the newest. Linked with
-L DIRECTORY, a program requires the old ones, so it runs on both. A function that is newer than
2.17 keeps its version; newer_functions.c has those that rollcall needs.
"""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

TARGET_VERSION = (2, 17)
# glibc 2.32 and 2.34 moved these libraries into libc, and gave their functions a new version.
MERGE_VERSIONS = {(2, 32), (2, 34)}
OLD_LIBRARIES = {
    "libpthread.so.0": r"_*(pthread|sem)_",
    "libdl.so.2": r"dl",
    "librt.so.1": r"(aio|mq|shm|timer)_",
}
# The inputs for -lc and -lm. libpthread is always loaded, or an old libc's locks are no-ops.
LINKER_SCRIPTS = {
    "libc.so": "libpthread.so.0 libc.so.6 libc_nonshared.a "
               "AS_NEEDED(libdl.so.2 librt.so.1 {loader})",
    "libm.so": "AS_NEEDED(libm.so.6)",
}
SYMBOL = re.compile(
    r"^\s*\d+: (\w+)\s+(\w+) (FUNC|IFUNC|OBJECT)\s+(GLOBAL|WEAK)\s+\w+\s+\d+ "
    r"(\w+)@@?GLIBC_([\d.]+)$", re.MULTILINE)


@dataclass(frozen=True, order=True)
class Symbol:
    version: tuple[int, ...]
    name: str
    address: str
    size: str
    is_data: bool
    is_weak: bool


def capture_output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def read_old_symbols(library: str, compiler: str) -> dict[str, list[Symbol]]:
    """Returns the symbols of `library`, grouped by the library that defined them in glibc 2.17."""
    path = capture_output(compiler, f"-print-file-name={library}").strip()
    versions = defaultdict(list)
    for address, size, kind, binding, name, version in SYMBOL.findall(
            capture_output("readelf", "--dyn-syms", "--wide", path)):
        versions[name].append(Symbol(tuple(map(int, version.split("."))), name, address, size,
                                     kind == "OBJECT", binding == "WEAK"))
    # A stub must not hide libc_nonshared.a: libc exports pthread_atfork, but did not in 2.17.
    archive = capture_output(compiler, "-print-file-name=libc_nonshared.a").strip()
    for name in capture_output("nm", "--defined-only", "--format=just-symbols", archive).split():
        versions.pop(name, None)
    by_library = defaultdict(list)
    for name, symbols in versions.items():
        old = [symbol for symbol in symbols if symbol.version <= TARGET_VERSION]
        has_moved = old and any(symbol.version in MERGE_VERSIONS for symbol in symbols)
        soname = next((soname for soname, pattern in OLD_LIBRARIES.items()
                       if has_moved and re.match(pattern, name)), library)
        by_library[soname].append(max(old) if old else min(symbols))
    return by_library


def find_loader_name(compiler: str) -> str:
    """Returns the soname of the dynamic loader, which differs between architectures."""
    libc = capture_output(compiler, "-print-file-name=libc.so.6").strip()
    return str(re.findall(r"\(NEEDED\).*\[(.*)\]", capture_output("readelf", "-d", libc))[0])


def write_stub(file: Path, symbols: list[Symbol], compiler: str) -> None:
    by_address, by_version = defaultdict(list), defaultdict(list)
    for symbol in symbols:
        by_address[symbol.address].append(symbol)  # aliases, such as environ's, stay aliases
        by_version[".".join(map(str, symbol.version))].append(symbol.name)
    lines = ['.section .note.GNU-stack, ""']
    for aliases in by_address.values():
        lines += [".data" if aliases[0].is_data else ".text", ".balign 32"]
        for symbol in aliases:
            lines += [f"{'.weak' if symbol.is_weak else '.globl'} {symbol.name}",
                      f".type {symbol.name}, %{'object' if symbol.is_data else 'function'}",
                      f".size {symbol.name}, {symbol.size}", f"{symbol.name}:"]
        lines.append(f".zero {aliases[0].size if aliases[0].is_data else 1}")
    with tempfile.NamedTemporaryFile("w") as script:
        script.writelines(f"GLIBC_{version} {{ {'; '.join(names)}; }};\n"
                          for version, names in by_version.items())
        script.flush()
        subprocess.run([compiler, "-shared", "-nostdlib", "-x", "assembler", "-", "-o", file,
                        f"-Wl,-soname,{file.name},--version-script,{script.name}"],
                       input="\n".join(lines) + "\n", text=True, check=True)


if __name__ == "__main__":
    directory, cc = sys.argv[1:]
    libraries = read_old_symbols("libc.so.6", cc) | read_old_symbols("libm.so.6", cc)
    for stub_name, stub_symbols in libraries.items():
        write_stub(Path(directory, stub_name), stub_symbols, cc)
    for linker_name, inputs in LINKER_SCRIPTS.items():
        Path(directory, linker_name).write_text(
            f"GROUP({inputs.format(loader=find_loader_name(cc))})\n")
