"""Verifies that the lab's faults take effect, since other tests depend on them."""

import socket
import time

import pytest

from lab import WallClock


def get_address_family(host):
    return socket.AF_INET6 if ":" in host.address else socket.AF_INET


def count_delivered(source, target, count=1, size=10):
    """Returns how many of `count` datagrams are delivered."""
    with (source.create_socket(get_address_family(source), socket.SOCK_DGRAM) as sender,
          target.create_socket(get_address_family(target), socket.SOCK_DGRAM) as receiver):
        receiver.bind((target.address, 0))
        receiver.settimeout(0.2)
        for _ in range(count):
            sender.sendto(bytes(size), receiver.getsockname())
        for delivered_count in range(count):
            try:
                receiver.recv(size)
            except TimeoutError:
                return delivered_count
        return count


def connect_tcp(source, target, timeout=0.2):
    with (source.create_socket(get_address_family(source), socket.SOCK_STREAM) as client,
          target.create_socket(get_address_family(target), socket.SOCK_STREAM) as server):
        server.bind((target.address, 0))
        server.listen()
        client.settimeout(timeout)
        client.connect(server.getsockname())


@pytest.mark.parametrize("ipv6", [False, True])
def test_filters_drop_only_matching_traffic(create_lab, ipv6):
    lab = create_lab(3, ipv6=ipv6)
    a, b, c = lab.hosts
    lab.wait_until(lambda: count_delivered(a, b) and count_delivered(b, c)
                   and count_delivered(a, c))
    with lab.faults.partition_network(a):
        assert (count_delivered(a, b), count_delivered(b, a), count_delivered(b, c)) == (0, 0, 1)
    with lab.faults.block_one_way(a, b):
        assert (count_delivered(a, b), count_delivered(b, a), count_delivered(a, c)) == (0, 1, 1)
    with lab.faults.limit_datagrams(1400):
        assert [count_delivered(a, b, size=size) for size in (1300, 1390, 3000)] == [1, 0, 0]
    with lab.faults.inject_loss(50, a):
        assert 15 < count_delivered(a, b, count=100) < 85
        assert count_delivered(b, c, count=100) == 100
    with lab.faults.block_traffic("ip"):
        assert count_delivered(a, b) == 0
    with lab.faults.block_traffic("tcp"), lab.faults.block_traffic("icmp"), pytest.raises(
            TimeoutError):
        assert count_delivered(a, b) == 1
        connect_tcp(a, b)
    for reset in (True, False):
        with lab.faults.reject_traffic("tcp", b,
                                       reset=reset), pytest.raises(ConnectionRefusedError):
            connect_tcp(a, b, timeout=5)
    connect_tcp(a, b, timeout=5)


def test_link_down_removes_the_carrier(create_lab):
    lab = create_lab(3, interfaces=2)

    def read_carriers(interface):
        return [host.run("cat", f"/sys/class/net/{interface}/carrier").stdout.strip()
                for host in lab.hosts]

    with lab.faults.set_link_down(*lab.hosts[:2]):
        assert (read_carriers("eth0"), read_carriers("eth1")) == (["0", "0", "1"], ["1", "1", "1"])
    lab.wait_until(lambda: count_delivered(*lab.hosts[:2]))


def test_delay_applies_to_each_direction(create_lab):
    lab = create_lab(2)
    with lab.faults.inject_delay(0.05, jitter=0.01):
        connect_tcp(*lab.hosts, timeout=5)
        start_time = time.monotonic()
        connect_tcp(*lab.hosts, timeout=5)
        assert time.monotonic() - start_time > 0.08
    connect_tcp(*lab.hosts, timeout=5)


def test_the_wall_clock_steps(create_lab):
    lab = create_lab(1)
    clock = WallClock(lab.directory / "clock", -3600)
    host_time = int(lab.hosts[0].run("date", "+%s", env=clock.env).stdout)
    assert time.time() - host_time >= 3600


def test_each_host_has_its_own_name_and_tmp(create_lab):
    a, b = create_lab(2).hosts
    a.run("touch", "/tmp/mine")
    assert b.run("test", "-e", "/tmp/mine", check=False).returncode == 1
    assert b.run("uname", "-n").stdout == "n1\n"
    assert b.run("getent", "hosts", "n0").stdout.split() == [a.address, "n0"]
