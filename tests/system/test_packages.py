"""The .tar.gz, .deb and .rpm packages, installed on a host with no access to the checkout."""

import platform
import re
import shutil
import subprocess
import sys

import pytest

from lab import ROOT, Lab, get_built_path
from lab.psm2 import has_libpsm2

pytestmark = pytest.mark.unsanitized

CONTENTS = """
bin/rollcall bin/rollcall-sim include/rollcall/rollcall.h include/rollcall/rollcall.hpp
{lib}/librollcall.so {lib}/librollcall.so.0 {lib}/pkgconfig/rollcall.pc
{lib}/cmake/rollcall/rollcall-config.cmake lib/systemd/system/rollcall.service lib/sysusers.d/*
share/rollcall/schemas/local.capnp share/rollcall/schemas/peer.capnp
share/bash-completion/completions/rollcall
share/man/man1/rollcall.1* share/doc/rollcall/LICENSE share/doc/rollcall/THIRD-PARTY
""".split() + [f"share/doc/rollcall/{file.relative_to(ROOT)}"
               for pattern in ("README.md", "docs/*.*", "docs/examples/*.[cp]*")
               for file in ROOT.glob(pattern)]
PSM2_PROGRAMS = ["bin/rollcall-psm2"] if has_libpsm2() else []
GLIBC = {"libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1"}

# Runs a command with ENOSYS for every system call newer than Linux 3.17's memfd_create.
ON_LINUX_3_17 = """
import ctypes, errno, os, struct, sys
MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}[os.uname().machine]
LOAD_NUMBER, JUMP_IF_ABOVE, RETURN, FAIL, ALLOW = 0x20, 0x25, 0x06, 0x50000, 0x7fff0000
rules = ctypes.create_string_buffer(struct.pack(
    "HBBI" * 4, LOAD_NUMBER, 0, 0, 0, JUMP_IF_ABOVE, 0, 1, MEMFD_CREATE,
    RETURN, 0, 0, FAIL | errno.ENOSYS, RETURN, 0, 0, ALLOW))
PR_SET_SECCOMP, FILTER = 22, 2
assert not ctypes.CDLL(None).prctl(PR_SET_SECCOMP, FILTER,
                                   struct.pack("HP", 4, ctypes.addressof(rules)))
os.execvp(sys.argv[1], sys.argv[1:])
"""

CMAKE_PROJECT = """\
cmake_minimum_required(VERSION 3.12)
project(watcher CXX)
set(CMAKE_CXX_STANDARD 20)
find_package(rollcall 0.1 REQUIRED)
add_executable(watcher watcher.cc)
target_link_libraries(watcher rollcall::rollcall)
"""


@pytest.fixture(scope="module")
def host():
    """A host that has the archive's top directory as /tmp/opt, and cannot see the checkout."""
    with Lab(1) as lab:
        host = lab.hosts[0]
        host.run("tar", "-xf", get_built_path("tools/rollcall.tar.gz"), "-C", host.directory)
        (top,) = host.directory.glob("rollcall*")
        top.rename(host.tmp / "opt")
        for file in (get_built_path("tools/rollcall.deb"), get_built_path("tools/rollcall.rpm"),
                     *host.tmp.glob("opt/share/doc/rollcall/docs/examples/*.c*")):
            shutil.copy(file, host.tmp)
        for directory in (get_built_path(""), ROOT):
            host.run("mount", "-t", "tmpfs", "none", directory)
        host.env["PATH"] = "/tmp/opt/bin:/usr/bin:/usr/sbin"
        yield host


def find_missing_files(prefix, lib="lib"):
    return [pattern for pattern in CONTENTS + PSM2_PROGRAMS
            if not any(file.exists() for file in prefix.glob(pattern.format(lib=lib)))]


def test_the_archive_contains_all_files(host):
    assert find_missing_files(host.tmp / "opt") == []
    assert re.fullmatch(r"rollcall \d+\.\d+\.\d+\n", host.run("rollcall", "--version").stdout)


@pytest.mark.parametrize("file", ["bin/rollcall", "bin/rollcall-sim", "lib/librollcall.so.0",
                                  *PSM2_PROGRAMS])
def test_a_binary_needs_only_glibc_2_17(host, file):
    """If it fails, add the function to tools/package/old_glibc/newer_functions.c."""
    elf = subprocess.check_output(["readelf", "--wide", "--dynamic", "--dyn-syms",
                                   host.tmp / "opt" / file], text=True)
    needed = set(re.findall(r"\(NEEDED\).*\[(?!ld-linux)(.*)\]", elf))
    assert needed - GLIBC == ({"libpsm2.so.2"} if file.endswith("psm2") else set())
    assert not re.findall(r"\((?:RPATH|RUNPATH)\)", elf)
    minors = dict(re.findall(r"(\w+)@GLIBC_2\.(\d+)", elf))
    assert minors and [name for name, minor in minors.items() if int(minor) > 17] == []
    assert "pthread_atfork" not in minors  # its version is old, but libc 2.17 lacks it


def test_the_demo_runs(host):
    assert "crashed" in host.run("rollcall", "demo", timeout=60).stdout


def test_the_demo_needs_no_system_call_newer_than_linux_3_17(host):
    seccomp_prefix = [sys.executable, "-c", ON_LINUX_3_17]
    probe = host.run(*seccomp_prefix, sys.executable, "-c", "import os; os.pidfd_open(1)",
                     check=False)
    assert "not implemented" in probe.stderr
    assert "crashed" in host.run(*seccomp_prefix, "rollcall", "demo", timeout=60).stdout


def test_the_examples_build_as_c99_and_cxx20_with_gcc_12_and_run(host):
    (host.tmp / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    host.run("sh", "-ec", """
        cd /tmp
        strict='-Wall -Wextra -Wpedantic -Werror'
        gcc-12 -std=c99 $strict worker.c -o worker $(pkg-config --cflags --libs rollcall)
        gcc-12 -std=c99 $strict solver.c -o solver $(pkg-config --cflags --libs rollcall)
        g++-12 -std=c++20 $strict event_builder.cc $(pkg-config --cflags --libs rollcall)
        CXX=g++-12 CXXFLAGS=$strict cmake -B build
        cmake --build build""", timeout=120,
             env={"PKG_CONFIG_PATH": "/tmp/opt/lib/pkgconfig", "CMAKE_PREFIX_PATH": "/tmp/opt"})
    host.start("rollcall", "agent")
    assert host.run("/tmp/worker", "--once").stdout == "this worker is alive\n"
    assert "n0 is alive" in host.run("/tmp/build/watcher", "--once").stdout


def test_the_deb_installs_and_removal_leaves_no_files(host):
    root = host.tmp / "root"
    dpkg = ["dpkg", "--root=/tmp/root", "--log=/dev/null", "--force-depends",
            "--force-script-chrootless"]
    (root / "var/lib/dpkg").mkdir(parents=True)
    host.run(*dpkg, "--install", "/tmp/rollcall.deb")
    assert find_missing_files(root / "usr") == []
    assert host.run(*dpkg, "--verify", "rollcall").stdout == ""
    host.run("/tmp/root/usr/bin/rollcall", "--version")
    host.run(*dpkg, "--remove", "rollcall")
    assert [directory.name for directory in root.iterdir()] == ["var"]


def test_the_rpm_verifies_installs_runs_and_removal_leaves_no_files(host):
    root = host.tmp / "rpm-root"
    rpm = ["rpm", "--root=/tmp/rpm-root", "--dbpath=/db"]
    root.mkdir()
    version = host.run("rollcall", "--version").stdout.split()[1]
    query = [*rpm, "--query", "--package", "/tmp/rollcall.rpm"]
    assert host.run(*query).stdout == f"rollcall-{version}-1.{platform.machine()}\n"
    assert [line for line in host.run(*query, "--requires").stdout.splitlines()
            if not line.startswith("rpmlib(")] == ["glibc >= 2.17"]
    assert "librollcall.so.0()(64bit)" in host.run(*query, "--provides").stdout
    assert "digests OK" in host.run(*rpm, "--checksig", "/tmp/rollcall.rpm").stdout

    assert "scriptlet" not in host.run(*rpm, "--install", "--nodeps", "/tmp/rollcall.rpm").stderr
    assert find_missing_files(root / "usr", "lib64") == []
    verify = [*rpm, "--verify", "--nodeps", "rollcall"]
    assert host.run(*verify).stdout == ""
    env = {"ROLLCALL_SOCKET": "/tmp/rpm.sock", "LD_LIBRARY_PATH": "/tmp/rpm-root/usr/lib64"}
    agent = host.start("/tmp/rpm-root/usr/bin/rollcall", "agent", "--bind=:7951", env=env)
    host.run("sh", "-ec", "gcc-12 /tmp/worker.c -o /tmp/rpm-worker $(pkg-config --cflags --libs "
             "rollcall)", env={"PKG_CONFIG_PATH": "/tmp/rpm-root/usr/lib64/pkgconfig"})
    assert host.run("/tmp/rpm-worker", "--once", env=env).stdout == "this worker is alive\n"
    agent.kill()

    (root / "usr/share/doc/rollcall/README.md").write_text("changed")
    assert "README.md" in host.run(*verify, check=False).stdout
    assert "scriptlet" not in host.run(*rpm, "--erase", "rollcall").stderr
    assert [file for file in root.glob("usr/**/*") if "rollcall" in str(file.relative_to(root))
            or not file.is_dir()] == []
