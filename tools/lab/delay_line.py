"""Forwards frames between pairs of interfaces, with a delay in one direction.

Usage: delay_line.py DELAY_S JITTER_S FROM:TO...

Replaces netem, which some kernels lack. Unlike a tap device, it works in a user namespace.
"""

import contextlib
import heapq
import itertools
import random
import select
import socket
import sys
import time

_ETH_P_ALL = 3
_SOL_PACKET = 263
_PACKET_VNET_HDR = 15  # preserves the checksum offload state of veth frames
_PACKET_IGNORE_OUTGOING = 23


def _open_packet_socket(interface: str) -> socket.socket:
    packet_socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    packet_socket.setsockopt(_SOL_PACKET, _PACKET_VNET_HDR, 1)
    packet_socket.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
    packet_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    packet_socket.bind((interface, _ETH_P_ALL))
    return packet_socket


def main(delay: float, jitter: float, pairs: list[str]) -> None:
    routes: dict[socket.socket, tuple[socket.socket, bool]] = {}
    for pair in pairs:
        host_side, bridge_side = map(_open_packet_socket, pair.split(":"))
        routes |= {host_side: (bridge_side, True), bridge_side: (host_side, False)}
    print("ready", flush=True)

    queue: list[tuple[float, int, socket.socket, bytes]] = []
    sequence = itertools.count()
    while True:
        timeout = max(0.0, queue[0][0] - time.monotonic()) if queue else None
        for source in select.select(list(routes), [], [], timeout)[0]:
            target, is_delayed = routes[source]
            deadline = time.monotonic() + is_delayed * (delay + random.uniform(-jitter, jitter))
            with contextlib.suppress(OSError):  # the link is down
                heapq.heappush(queue, (deadline, next(sequence), target, source.recv(1 << 17)))
        while queue and queue[0][0] <= time.monotonic():
            _, _, target, frame = heapq.heappop(queue)
            with contextlib.suppress(OSError):
                target.send(frame)


if __name__ == "__main__":
    main(float(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
