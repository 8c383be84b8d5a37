"""The switch: one bridge for each interface of the hosts."""

from __future__ import annotations

import fcntl
import socket
import struct
from collections.abc import Sequence
from pathlib import Path

from .host import Host
from .namespace import Namespace

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1
_IFF_BROADCAST_MULTICAST = 0x1002


def get_port_name(host: Host, interface: int = 0) -> str:
    return f"p{interface}-{host.index}"


def _disable_ipv6() -> None:
    Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")


class Switch(Namespace):
    def __init__(self) -> None:
        super().__init__(_disable_ipv6)
        self._control = self.create_socket(socket.AF_INET, socket.SOCK_DGRAM)

    def connect(self, hosts: Sequence[Host], interfaces: int) -> None:
        link_commands = []
        for i in range(interfaces):
            link_commands.append(f"link add br{i} up type bridge mcast_snooping 0")
            link_commands += [f"link add {get_port_name(host, i)} up master br{i} type veth "
                              f"peer name eth{i} address {host.get_mac(i)} netns {host.pid}"
                              for host in hosts]
        self.run_ip(*link_commands)
        for host in hosts:
            setup = ["link set lo up"]
            for i, address in enumerate(host.addresses):
                prefix = "64 nodad" if ":" in address else "16"
                setup += [f"link set eth{i} addrgenmode none",
                          f"address add dev eth{i} {address}/{prefix}", f"link set eth{i} up"]
            host.run_ip(*setup)

    def set_port(self, port: str, up: bool) -> None:
        """Uses ioctl, because starting ip(8) would add milliseconds to a measured time."""
        flags = _IFF_BROADCAST_MULTICAST | (_IFF_UP if up else 0)
        fcntl.ioctl(self._control, _SIOCSIFFLAGS, struct.pack("16sH22x", port.encode(), flags))

    def get_traffic_totals(self) -> tuple[int, int]:
        """Returns the total frames and bytes sent by all hosts."""
        rows = [row.split() for row in Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()]
        ports = [row for row in rows if row[0].startswith("p")]
        return sum(int(row[2]) for row in ports), sum(int(row[1]) for row in ports)

    def close(self) -> None:
        self._control.close()
        super().close()
