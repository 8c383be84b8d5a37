"""A set of network, mount and UTS namespaces, and operations inside it."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import linux


class Namespace:
    """Runs `set_up` inside, once. The namespaces are anonymous, so that runs cannot collide."""

    def __init__(self, set_up: Callable[[], None]) -> None:
        def create_namespaces() -> None:
            linux.unshare(linux.CLONE_NEWNET | linux.CLONE_NEWNS | linux.CLONE_NEWUTS)
            set_up()

        self._holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE,
                                        preexec_fn=create_namespaces,
                                        start_new_session=True)
        self.pid = self._holder.pid
        self.nsenter_argv = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]

    def run_ip(self, *commands: str) -> None:
        """Runs commands of ip(8), such as `link set eth0 mtu 1280`."""
        self._run_with_input(["ip", "-batch", "-"], "\n".join(commands) + "\n")

    def run_nft(self, script: str) -> None:
        self._run_with_input(["nft", "--file", "-"], script + "\n")

    def create_socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        """Creates a socket in this network namespace, for use by the calling process."""
        with self._enter_network():
            return socket.socket(family, kind, protocol)

    def kill_all_processes(self) -> None:
        kill_namespace_processes([self])

    def close(self) -> None:
        self._holder.kill()
        self._holder.communicate()

    def _run_with_input(self, argv: list[str], script: str) -> None:
        with self._enter_network():
            subprocess.run(argv, input=script, text=True, check=True)

    @contextlib.contextmanager
    def _enter_network(self) -> Iterator[None]:
        with open("/proc/thread-self/ns/net") as original, open(
                f"/proc/{self.pid}/ns/net") as target:
            linux.setns(target.fileno())
            try:
                yield
            finally:
                linux.setns(original.fileno())


def kill_namespace_processes(namespaces: Iterable[Namespace]) -> None:
    """Kills all processes in `namespaces`, including daemons, except the holder processes."""
    holders = {namespace.pid for namespace in namespaces}
    mounts = {os.readlink(f"/proc/{pid}/ns/mnt") for pid in holders}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int(process.name) not in holders and os.readlink(process / "ns/mnt") in mounts:
                os.kill(int(process.name), signal.SIGKILL)
