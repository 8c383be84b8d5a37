"""The wheel as pip installs it, and its agreement with the C header."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from lab import ROOT, get_built_path, get_site_packages
from lab.psm2 import get_helper_pid

pytestmark = pytest.mark.unsanitized

PYTHON = os.environ.get("ROLLCALL_PYTHON", sys.executable)
HEADER = (ROOT / "membership/client/include/rollcall/rollcall.h").read_text()
# Python has its own names for enumerators, its own callback threads, and State.is_gone.
UNBOUND_FUNCTIONS = {
    "rollcall_state_name", "rollcall_reason_name", "rollcall_event_name",
    "rollcall_epoch_state_name", "rollcall_watch_call", "rollcall_is_gone", "rollcall_check_rank"}

USE_INSTALLED_PACKAGE = """
import importlib.metadata, rollcall
distribution = importlib.metadata.distribution("rollcall")
assert distribution.version == rollcall.__version__
assert [(e.group, e.name) for e in distribution.entry_points] == [("torchrun.handlers", "rollcall")]
with rollcall.Client() as client:
    assert client.get_member("n0").state == "alive"
print(rollcall.get_program_path())
"""

TYPED_PROGRAM = """
import rollcall

async def read_names(client: rollcall.Client) -> list[str]:
    return [event.member.name async for event in client.watch() if event.member]

with rollcall.Client() as client, client.acquire_lock("a", timeout=0.5) as lock:
    index: int = client.agree(rollcall.Op.MIN, lock.token).epoch.index
    is_gone: bool = client.check_rank(1).is_gone
"""


def get_wheel_path():
    version = re.search(r'VERSION = "(.*)"', (ROOT / "tools/version.bzl").read_text())[1]
    (wheel,) = get_built_path("tools").glob(f"rollcall-{version}-py3-none-*.whl")
    return wheel


def install_in_new_environment(directory, requirement):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", directory], check=True)
    subprocess.run([PYTHON, "-m", "pip", "--python", directory / "bin/python", "install", "--quiet",
                    "--no-index", "--no-cache-dir", "--no-compile", requirement], check=True)


def evaluate_expression(expression):
    return subprocess.check_output(
        [PYTHON, "-B", "-c", f"from rollcall import _native; print(*{expression})"],
        env={"PYTHONPATH": get_site_packages()}, text=True).split()


def list_enumerators(type_name):
    body = re.search(rf"typedef enum {type_name} {{(.*?)}}", HEADER, re.DOTALL)[1]
    return re.findall(r"^  ROLLCALL_(?:REASON_|EVENT_|EPOCH_|OP_|E_)?(\w+)", body, re.MULTILINE)


def test_pip_installs_the_package_and_native_programs_that_find_each_other(create_cluster):
    cluster = create_cluster(1, psm2=True, start=False)
    node, environment = cluster[0], cluster.lab.directory / "venv"
    install_in_new_environment(environment, get_wheel_path())
    program = environment / "bin/rollcall"
    assert program.read_bytes()[:4] == b"\x7fELF"
    for path in ("README.md", "docs/python.md", "docs/examples/worker.c"):
        assert (environment / "share/doc/rollcall" / path).is_file()
    node.agent = node.host.start(program, "agent")
    node.agent.wait_for_output("PSM2 is up")
    assert os.readlink(f"/proc/{get_helper_pid(node)}/exe") == f"{program}-psm2"
    assert node.host.run(environment / "bin/python", "-c",
                         USE_INSTALLED_PACKAGE).stdout == f"{program}\n"


def test_the_wheel_has_valid_hashes_and_its_platform_tag_is_true(tmp_path):
    wheel = get_wheel_path()
    assert wheel.stem.endswith(f"manylinux_2_17_{os.uname().machine}")
    subprocess.run([sys.executable, "-m", "wheel", "unpack", "-d", tmp_path, wheel], check=True)
    names = zipfile.ZipFile(wheel).namelist()
    sources = ROOT / "membership/client/python"
    assert {str(file.relative_to(sources)) for file in sources.rglob("*.py")} < set(names)
    assert {"LICENSE", "THIRD-PARTY"} < set(map(os.path.basename, names))
    binaries = [file for file in tmp_path.rglob("*")
                if file.is_file() and file.read_bytes()[:4] == b"\x7fELF"]
    assert len(binaries) == 3
    for binary in binaries:
        elf = subprocess.check_output(["readelf", "--wide", "--dynamic", "--dyn-syms", binary],
                                      text=True)
        assert max(map(int, re.findall(r"@GLIBC_2\.(\d+)", elf))) <= 17
        assert not re.findall(r"libstdc\+\+|libgcc_s|libpython|RPATH|RUNPATH", elf)


def test_mypy_uses_the_types_of_the_installed_package(tmp_path):
    (tmp_path / "program.py").write_text(TYPED_PROGRAM)
    report = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--python-version=3.9", "--no-error-summary",
         "--cache-dir=/dev/null", "program.py"],
        cwd=tmp_path, env={"PYTHONPATH": get_site_packages()}, capture_output=True, text=True)
    (error,) = report.stdout.splitlines()
    assert error.startswith("program.py:8: error: Incompatible types in assignment")


def test_every_function_of_the_header_is_bound():
    sources = (ROOT / "membership/client/python/native").glob("*.c")
    used = set(re.findall(r"rollcall_\w+", "".join(file.read_text() for file in sources)))
    assert set(re.findall(r"\b(rollcall_\w+)\(", HEADER)) - used == UNBOUND_FUNCTIONS


def test_enumerators_and_exceptions_are_in_the_order_of_the_header():
    expected = [name for type_name in ("state", "reason", "event_type", "epoch_state")
                for name in list_enumerators(f"rollcall_{type_name}")]
    assert evaluate_expression(
        "[getattr(item, 'name', 'NONE') for item in _native.STATES + _native.REASONS"
        " + _native.EVENT_TYPES + _native.EPOCH_STATES]") == expected
    renamed = {"NULL": "InvalidArgument", "INVALID": "InvalidArgument", "SYSTEM": "Resource",
               "INTERRUPTED": "Closed"}
    assert evaluate_expression("[error.__name__ for error in _native.ERRORS[1:]]") == [
        renamed.get(name, name.title().replace("_", "")) + "Error"
        for name in list_enumerators("rollcall_error")[1:]]


@pytest.mark.slow
def test_pip_installs_from_a_git_url_without_a_network(tmp_path):
    repository = tmp_path / "repository"
    shutil.copytree(ROOT, repository, symlinks=True, ignore=shutil.ignore_patterns(
        "bazel-*", ".git", ".fuzz", "__pycache__", ".*_cache"))
    # --force includes user.bazelrc, which may name a compiler or a disk cache.
    subprocess.run("git init -q && git add --force . && git -c user.name=test "
                   "-c user.email=test@example.com commit -qm test",
                   shell=True, cwd=repository, check=True)
    environment = tmp_path / "venv"
    install_in_new_environment(environment, f"git+file://{repository}")
    version = subprocess.check_output(
        [environment / "bin/python", "-c", "import rollcall; print(rollcall.__version__)"],
        text=True)
    assert subprocess.check_output([environment / "bin/rollcall", "--version"],
                                   text=True) == f"rollcall {version}"
