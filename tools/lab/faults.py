"""Network and host fault injection. Faults can overlap, and each is reverted independently."""

from __future__ import annotations

import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from . import linux
from .host import Host
from .namespace import Namespace
from .process import Process, Recorder
from .switch import Switch, get_port_name

Traffic = Literal["ip", "tcp", "udp", "icmp"]

_IP = "meta protocol { ip, ip6 }"
_MATCHES: dict[Traffic, list[str]] = {
    # Neighbour discovery is exempt, like ARP.
    "icmp": ["meta l4proto icmp", "icmpv6 type != { nd-neighbor-solicit, nd-neighbor-advert }"],
    "ip": [_IP],
    "tcp": ["meta l4proto tcp"],
    "udp": ["meta l4proto udp"],
}


class Fault:
    """Active until revert() or the end of a `with` block. `since` is its start time."""

    def __init__(self, since: float, undo: Callable[[], object]) -> None:
        self.since = since
        self._undo: Callable[[], object] | None = undo

    def revert(self) -> float:
        """Returns the time just before the fault is reverted."""
        now = time.monotonic()
        undo, self._undo = self._undo, None
        if undo:
            undo()
        return now

    def __enter__(self) -> Fault:
        return self

    def __exit__(self, *_: object) -> None:
        self.revert()


def _format_mac_set(hosts: Iterable[Host]) -> str:
    return "{ " + ", ".join(h.get_mac(i) for h in hosts for i in range(len(h.addresses))) + " }"


class Faults:
    """Where `hosts` is optional, the default is all hosts."""

    def __init__(self, switch: Switch, hosts: Sequence[Host], recorder: Recorder) -> None:
        self._switch = switch
        self._hosts = hosts
        self._recorder = recorder
        self._table_ids = itertools.count()

    def set_link_down(self, *hosts: Host, interface: int = 0) -> Fault:
        """Sets the switch ports down, so that `hosts` lose carrier."""
        ports = [get_port_name(host, interface) for host in hosts]

        def set_ports(up: bool) -> None:
            for port in ports:
                self._switch.set_port(port, up)

        if len(hosts) == 1:
            since = time.monotonic()
            set_ports(False)
        else:
            # Ports go down sequentially, so a filter first blocks all of them atomically.
            with self.cut_network(*hosts, interface=interface) as drop_fault:
                since = drop_fault.since
                set_ports(False)
        return Fault(since, lambda: set_ports(True))

    def cut_network(self, *hosts: Host, interface: int = 0) -> Fault:
        """Drops all frames from and to one interface of `hosts`, which keep carrier."""
        names = "{ " + ", ".join(f'"{get_port_name(host, interface)}"' for host in hosts) + " }"
        return self.drop_frames(f"iifname {names}", f"oifname {names}")

    def partition_network(self, *group: Host) -> Fault:
        """Drops all frames between `group` and the other hosts. No host loses carrier."""
        macs = _format_mac_set(group)
        other_macs = _format_mac_set(host for host in self._hosts if host not in group)
        return self.drop_frames(f"ether saddr {macs} ether daddr {other_macs}",
                                f"ether saddr {other_macs} ether daddr {macs}")

    def block_one_way(self, source: Host, target: Host) -> Fault:
        """Drops IP packets from `source` to `target`, in that direction only."""
        return self.drop_frames(
            f"ether saddr {_format_mac_set([source])} "
            f"ether daddr {_format_mac_set([target])} {_IP}")

    def inject_loss(self, percent: int, *hosts: Host) -> Fault:
        """Drops `percent` of the IP packets from and to `hosts`."""
        return self.drop_frames(*(f"{scope} {_IP} numgen random mod 100 < {percent}"
                                  for scope in self._build_host_matches(hosts)))

    def block_traffic(self, traffic: Traffic, *hosts: Host) -> Fault:
        """Silently drops `traffic` from and to `hosts`."""
        return self.drop_frames(*(f"{scope} {match}"
                                  for scope in self._build_host_matches(hosts)
                                  for match in _MATCHES[traffic]))

    def reject_traffic(self, traffic: Literal["tcp", "udp"], *hosts: Host,
                       reset: bool = True) -> Fault:
        """Rejects `traffic` on `hosts` with a TCP reset or ICMP port unreachable."""
        action = "with tcp reset" if traffic == "tcp" and reset else "with icmpx port-unreachable"
        return self._install_rules(hosts or self._hosts, "inet", "input",
                                   [f'iifname != "lo" meta l4proto {traffic} reject {action}'])

    def limit_datagrams(self, max_bytes: int) -> Fault:
        """Silently drops UDP packets over `max_bytes` (IP length), and all fragments."""
        return self.drop_frames(f"meta l4proto udp meta length > {max_bytes}",
                                "ip frag-off & 0x3fff != 0", "exthdr frag exists")

    def drop_frames(self, *matches: str) -> Fault:
        """Drops the frames that satisfy any of the nftables `matches` at the switch."""
        return self._install_rules([self._switch], "bridge", "forward",
                                   [f"{m} drop" for m in matches])

    def inject_delay(self, seconds: float, *hosts: Host, jitter: float = 0) -> Fault:
        """Delays frames that `hosts` send on eth0 by `seconds` +/- `jitter`."""
        ports = [get_port_name(host) for host in hosts or self._hosts]
        self._switch.run_ip(*(f"link add d{port} up type veth peer name b{port}" for port in ports),
                            *(f"link set b{port} up" for port in ports))
        delay_process = Process(self._recorder, "delay line", [
            *self._switch.nsenter_argv, sys.executable, "-I",
            str(Path(__file__).with_name("delay_line.py")),
            str(seconds), str(jitter), *(f"{port}:d{port}" for port in ports)])
        delay_process.wait_for_output("ready")
        since = time.monotonic()
        self._switch.run_ip(*(f"link set {port} nomaster\nlink set b{port} master br0"
                              for port in ports))

        def undo() -> None:
            self._switch.run_ip(*(f"link set b{port} nomaster\nlink set {port} master br0"
                                  for port in ports))
            delay_process.kill()
            self._switch.run_ip(*(f"link delete d{port}" for port in ports))

        return Fault(since, undo)

    @staticmethod
    def fill_filesystem(directory: Path) -> Fault:
        """Allocates all free space of a small file system, such as the lab's `shm`."""
        since = time.monotonic()
        filler = directory / "filler"
        statistics = os.statvfs(directory)
        filler.write_bytes(bytes(statistics.f_bavail * statistics.f_frsize))
        return Fault(since, filler.unlink)

    @staticmethod
    def block_filesystem(directory: Path) -> Fault:
        """Mounts a FUSE file system that never responds, as a hard NFS mount without its server.

        Hosts do not see later mounts, so call it before the Lab is created.
        """
        since = time.monotonic()
        device = os.open("/dev/fuse", os.O_RDWR)
        linux.mount("fuse", directory, f"fd={device},rootmode=40000,user_id=0,group_id=0")

        def undo() -> None:
            os.close(device)
            linux.unmount(directory)

        return Fault(since, undo)

    def saturate_cpus(self, loops_per_core: int = 2) -> Fault:
        """Runs busy loops on every core of the machine, which also affects other tests."""
        since = time.monotonic()
        loops = [self._hosts[0].start("sh", "-c", "while :; do :; done")
                 for _ in range(loops_per_core * len(os.sched_getaffinity(0)))]
        return Fault(since, lambda: [loop.kill() for loop in loops])

    @staticmethod
    def _build_host_matches(hosts: Sequence[Host]) -> list[str]:
        """Returns nftables matches that select each frame from or to `hosts` exactly once."""
        if not hosts:
            return [""]
        macs = _format_mac_set(hosts)
        return [f"ether saddr {macs}", f"ether saddr != {macs} ether daddr {macs}"]

    def _install_rules(self, namespaces: Sequence[Namespace], family: str, hook: str,
                       rules: list[str]) -> Fault:
        table = f"table {family} fault{next(self._table_ids)}"
        chain = "\n".join([f"type filter hook {hook} priority 0;", *rules])
        since = time.monotonic()
        for namespace in namespaces:
            namespace.run_nft(f"{table} {{\nchain rules {{\n{chain}\n}}\n}}")

        def undo() -> None:
            for namespace in namespaces:
                namespace.run_nft(f"delete {table}")

        return Fault(since, undo)


class WallClock:
    """The wall clock of processes started with `env`. Monotonic clocks are unaffected."""

    def __init__(self, file: Path, offset_s: int = 0) -> None:
        self._file = file
        self.set_offset(offset_s)
        self.env = {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def set_offset(self, seconds: int) -> None:
        temporary_file = self._file.with_suffix(".new")
        temporary_file.write_text(f"{seconds:+d}\n")
        temporary_file.replace(self._file)
