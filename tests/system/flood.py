"""Floods an agent on a lab host: `flood.py KIND ADDRESS PORT SECONDS`."""

import collections
import contextlib
import random
import socket
import sys
import time

MAX_OPEN_CONNECTIONS = 3000
MAX_TOTAL_CONNECTIONS = 20_000


def send_datagrams(target, deadline):
    random_data = [random.Random(size).randbytes(size)
                   for size in (0, 1, 12, 60, 200, 1352, 1400, 4000)]
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        while time.monotonic() < deadline:
            for packet in random_data * 16:
                sender.sendto(packet, target)


def send_forged_packets(target, deadline):
    """Half carry the cluster's label and reach decryption. The rest look like other clusters."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as requester:
        requester.settimeout(0.1)
        label = None
        while not label and time.monotonic() < deadline:
            requester.sendto(b"rcl" + bytes(20), target)
            with contextlib.suppress(TimeoutError):
                label = requester.recv(100)
    random_data = random.Random(0).randbytes(1200)
    while time.monotonic() < deadline:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            for prefix_length in (3, 4, len(label), len(label)) * 16:
                sender.sendto(label[:prefix_length] + random_data, target)


def hold_connections(target, deadline):
    """Each connection sends nothing, a partial packet, or an oversized length prefix."""
    connections = collections.deque()
    for count in range(MAX_TOTAL_CONNECTIONS):
        if time.monotonic() > deadline:
            break
        with contextlib.suppress(OSError):
            connections.append(socket.create_connection(target, timeout=0.1))
            connections[-1].send([b"", b"\x40\0\0\0half", b"\xff" * 8][count % 3])
        if len(connections) > MAX_OPEN_CONNECTIONS:
            connections.popleft().close()
    time.sleep(max(0, deadline - time.monotonic()))


if __name__ == "__main__":
    kind, address, port, seconds = sys.argv[1:]
    flood = {"datagrams": send_datagrams, "forgeries": send_forged_packets,
             "connections": hold_connections}[kind]
    flood((address, int(port)), time.monotonic() + float(seconds))
