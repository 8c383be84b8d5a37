"""A set of hosts on one switch."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

from . import linux
from .faults import Faults
from .host import Host, get_host_address
from .namespace import kill_namespace_processes
from .process import Recorder
from .sandbox import SCRATCH_DIRECTORY
from .switch import Switch

_INHERITED_VARIABLES = ("PATH", "ASAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS")


class Lab(Recorder):
    """Use as a context manager, after enter_sandbox().

    The hosts share `directory`, a home directory and /dev/shm (`shm`). With `psm2`, the real
    libpsm2 connects them through its shared-memory device.
    """

    def __init__(self, host_count: int, *, ipv6: bool = False, interfaces: int = 1,
                 psm2: bool = False,
                 shm_mb: int = 1024) -> None:
        super().__init__()
        with contextlib.ExitStack() as cleanup:
            self.directory = Path(tempfile.mkdtemp(prefix="", dir=SCRATCH_DIRECTORY))
            cleanup.callback(self.directory.rmdir)
            linux.mount("tmpfs", self.directory, "mode=755")
            cleanup.callback(linux.unmount, self.directory)
            self.home = self.directory / "home"
            self.home.mkdir()
            self.shm = self.directory / "dev/shm"
            (self.directory / "resolv.conf").write_text("nameserver 127.0.0.1\n")
            self._create_devices(shm_mb)

            env = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
            env |= {"HOME": str(self.home), "LANG": "C.UTF-8"}
            if psm2:
                env |= self._enable_psm2()

            self.switch = Switch()
            cleanup.callback(self.switch.close)
            self.hosts: list[Host] = []
            for index in range(host_count):
                addresses = [get_host_address(index, i, ipv6) for i in range(interfaces)]
                self.hosts.append(Host(index, addresses, self.directory, self, env))
                cleanup.callback(self.hosts[-1].close)
            self.switch.connect(self.hosts, interfaces)
            names = "".join(f"{host.address} {host.name}\n" for host in self.hosts)
            for host in self.hosts:
                host.hosts_file.write_text("127.0.0.1 localhost\n" + names)
            self.faults = Faults(self.switch, self.hosts, self)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Lab:
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            kill_namespace_processes([self.switch, *self.hosts])
            self.close()

    def _create_devices(self, shm_mb: int) -> None:
        dev = self.shm.parent
        self.shm.mkdir(parents=True)
        linux.mount("tmpfs", self.shm, f"size={shm_mb}m")
        (dev / "pts").mkdir()
        linux.mount("devpts", dev / "pts", "ptmxmode=666")
        for name in ("full", "null", "random", "tty", "urandom", "zero"):
            (dev / name).touch()
            linux.bind(Path("/dev", name), dev / name)
        links = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2",
                 "ptmx": "pts/ptmx"}
        for name, target in links.items():
            (dev / name).symlink_to(target)

    def _enable_psm2(self) -> dict[str, str]:
        """libpsm2 11.2.185 requires an adapter's device file even when it uses no adapter."""
        (self.directory / "dev/hfi1_0").touch()
        (self.directory / "dev/hfi1-sysfs").mkdir()
        return {"PSM2_DEVICES": "self,shm", "HFI_SYSFS_PATH": "/dev/hfi1-sysfs"}
