"""One test host: its own network stack, name, /tmp and /etc/hosts."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping
from pathlib import Path

from . import linux
from .namespace import Namespace
from .process import DEFAULT_TIMEOUT_S, LineHandler, Process, Recorder, format_label
from .programs import get_program_directories

Argument = str | int | Path
Environment = Mapping[str, Argument]

PORT = 7950
_TMP = Path("/tmp")


def get_host_address(index: int, interface: int, ipv6: bool) -> str:
    if ipv6:
        return f"fd00:{interface + 1}::{index + 1:x}"
    return f"198.{18 + interface}.{index // 250}.{index % 250 + 1}"  # reserved for benchmarks


class Host(Namespace):
    """Host `index` is named `n{index}`. `addresses[i]` is on its interface `eth{i}`."""

    def __init__(self, index: int, addresses: list[str], lab_directory: Path, recorder: Recorder,
                 env: Environment) -> None:
        self.index = index
        self.name = f"n{index}"
        self.addresses = addresses
        self.address = addresses[0]
        self.env = dict(env)
        self.directory = lab_directory / self.name
        self.tmp = self.directory / "tmp"
        self.hosts_file = self.directory / "hosts"  # write to it to change name resolution
        self._lab_directory = lab_directory
        self._recorder = recorder
        self.tmp.mkdir(parents=True)
        self.tmp.chmod(0o1777)
        self.hosts_file.touch()
        super().__init__(self._set_up_mounts)

    def __repr__(self) -> str:
        return self.name

    def get_endpoint(self, port: int = PORT) -> str:
        return f"[{self.address}]:{port}" if ":" in self.address else f"{self.address}:{port}"

    def get_mac(self, interface: int = 0) -> str:
        return f"02:00:00:{interface:02x}:{self.index >> 8:02x}:{self.index & 255:02x}"

    def build_command(self, *argv: Argument, env: Environment | None = None,
                      cwd: Path | None = None) -> list[str]:
        """Returns a command line that runs `argv` on this host, for use with custom pipes."""
        variables = [f"{name}={value}" for name, value in {**self.env, **(env or {})}.items()]
        return [*self.nsenter_argv, "env", "--ignore-environment",
                f"--chdir={cwd or self._lab_directory}",
                *variables, *map(str, argv)]

    def start(self, *argv: Argument, env: Environment | None = None, cwd: Path | None = None,
              stdin: int | None = None, on_line: LineHandler | None = None) -> Process:
        return Process(self._recorder, format_label(self.name, argv),
                       self.build_command(*argv, env=env, cwd=cwd), stdin=stdin, on_line=on_line)

    def run(self, *argv: Argument, env: Environment | None = None, cwd: Path | None = None,
            check: bool = True, timeout: float = DEFAULT_TIMEOUT_S) -> Process:
        """Runs `argv` and waits for it. With `check`, a non-zero exit status raises."""
        process = self.start(*argv, env=env, cwd=cwd)
        if process.wait(timeout) != 0 and check:
            raise AssertionError(process.format_report())
        return process

    def _set_up_mounts(self) -> None:
        socket.sethostname(self.name)
        linux.mount("sysfs", Path("/sys"))
        linux.bind(self._lab_directory / "dev", Path("/dev"))
        linux.bind(self.hosts_file, Path("/etc/hosts"))
        if os.path.exists("/etc/resolv.conf"):
            linux.bind(self._lab_directory / "resolv.conf", Path("/etc/resolv.conf"))
        for directory in sorted(get_program_directories()):
            if directory.is_relative_to(_TMP) and directory.exists():
                mount_point = self.tmp / directory.relative_to(_TMP)
                mount_point.mkdir(parents=True, exist_ok=True)
                linux.bind(directory, mount_point)
        linux.bind(self.tmp, _TMP)
