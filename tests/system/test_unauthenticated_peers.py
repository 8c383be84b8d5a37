"""Forged and replayed packets from a host without the key have no effect."""

import contextlib
import json
import socket
import struct
import time

import pytest

from lab import Cluster, get_rollcall_path
from lab.host import PORT

LABEL_BYTES = 13
ETH_P_ALL = 3


@pytest.fixture
def cluster(create_lab):
    """Four agents that are not started, and a fifth host without an agent."""
    cluster = Cluster(create_lab(5), "--fail-after", "250ms")
    cluster.nodes.pop()
    return cluster


@pytest.fixture
def keyless_host(cluster):
    return cluster.lab.hosts[-1]


@contextlib.contextmanager
def capture_datagrams(node):
    """Captures the datagrams that `node` sends, each with its destination address."""
    datagrams = []
    with node.host.create_socket(socket.AF_PACKET, socket.SOCK_DGRAM,
                                 socket.htons(ETH_P_ALL)) as packet_socket:
        packet_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        packet_socket.setblocking(False)
        yield datagrams
        with contextlib.suppress(BlockingIOError):
            while True:
                frame, (_, protocol, direction, *_) = packet_socket.recvfrom(2048)
                if (protocol, direction, frame[9]) == (0x800, socket.PACKET_OUTGOING, 17):
                    datagrams.append((socket.inet_ntoa(frame[16:20]), frame[28:]))
    assert datagrams


def send_to_all(host, nodes, packets):
    """Sends each packet to each node over UDP and TCP. Returns the responses."""
    responses = []
    with host.create_socket(socket.AF_INET, socket.SOCK_DGRAM) as datagrams:
        for packet in packets:
            for node in nodes:
                datagrams.sendto(packet, (node.host.address, PORT))
                with host.create_socket(socket.AF_INET, socket.SOCK_STREAM) as link:
                    link.settimeout(10)
                    link.connect((node.host.address, PORT))
                    link.sendall(struct.pack("<I", len(packet)) + packet)
                    with contextlib.suppress(ConnectionResetError):
                        responses.append(link.recv(2048))
        for node in nodes:
            node.run("status")  # returns after the agent has read its datagrams
        with contextlib.suppress(BlockingIOError):
            while True:
                responses.append(datagrams.recv(2048, socket.MSG_DONTWAIT))
    return responses


def get_rejected_count(node, cause):
    return node.run_json("status")["counters"][f"refused_{cause}"]


def get_changes(cluster, since):
    return {(event.kind, event.member) for event in cluster.get_events(since=since)}


def test_agent_with_another_key_cannot_join_read_or_modify_the_cluster(cluster, keyless_host):
    cluster.start_and_converge()
    since = time.monotonic()
    env = {"XDG_CONFIG_HOME": keyless_host.tmp,
           "ROLLCALL_SOCKET": keyless_host.directory / "agent.sock"}
    seeds = [word for node in cluster for word in ("--join", node.host.get_endpoint())]
    agent = keyless_host.start(get_rollcall_path(), "agent", "--name", "n1", *seeds, env=env)
    agent.wait_for_output("another key")
    cluster.lab.wait_until(lambda: all(get_rejected_count(node, "key") for node in cluster))
    view = json.loads(
        keyless_host.run(get_rollcall_path(), "members", "--json", env=env).stdout)["members"]
    assert [member["address"] for member in view if member["state"] != "missing"] == [
        keyless_host.get_endpoint()]
    keyless_host.run(get_rollcall_path(), "send", "news", "from outside", env=env)
    keyless_host.run(get_rollcall_path(), "leave", "--all", env=env, check=False)
    agent.wait()

    cluster[0].run("send", "news", "from inside")
    cluster.wait_for_event("message", None, cluster.nodes)
    assert [event["text"] for event in cluster.get_events(since=since)] == ["from inside"] * 4


def test_packets_contain_no_plaintext(cluster):
    with capture_datagrams(cluster[1]) as datagrams:
        for node in cluster:
            node.start("--name", f"secret-{node.name}", "--tag", "secret=secret",
                       "--cluster", "secret")
        cluster.lab.wait_until(
            lambda: all(node.synced and len(node.live_nodes) == 4 for node in cluster))
        cluster[1].run("send", "secret", "secret")
        cluster.wait_for_event("message", None, cluster.nodes)
    assert not any(b"secret" in packet for _, packet in datagrams)


def test_modified_packets_are_ignored_and_not_amplified(cluster, keyless_host):
    cluster.start_and_converge()
    victim = cluster[0]
    with capture_datagrams(cluster[1]) as datagrams:
        cluster[1].run("ping")
    packet = next(packet for target, packet in datagrams if target == victim.host.address)
    since = time.monotonic()

    flipped = [packet[:index] + bytes([packet[index] ^ 1]) + packet[index + 1:]
               for index in range(len(packet))]
    # Byte 5 is in the key fingerprint, and an agent responds only to a key mismatch.
    truncated = [original[:size] for original in (packet, flipped[5])
                 for size in range(1, len(packet))]
    responses = send_to_all(keyless_host, [victim], flipped + truncated)
    assert set(responses) == {packet[:LABEL_BYTES]}
    assert send_to_all(keyless_host, [victim], [flipped[5][:LABEL_BYTES]] * 20) == []
    assert get_rejected_count(victim, "forged") >= 2 * (len(packet) - LABEL_BYTES)
    assert get_changes(cluster, since) == set()


def test_replayed_packets_do_not_mask_or_revert_a_failure(cluster, keyless_host):
    victim, others = cluster[2], cluster.get_nodes_except(cluster[2])
    with capture_datagrams(victim) as datagrams:
        cluster.start_and_converge()
        victim.run("ping")
        cluster.lab.record_for(0.5)  # for heartbeats
    packets = [packet for _, packet in datagrams]

    def replay_until_failed():
        assert send_to_all(keyless_host, others, packets) == []
        return all(node.view[victim.name] == "failed" for node in others)

    since = cluster.faults.partition_network(victim.host).since
    cluster.lab.wait_until(replay_until_failed, "the failure verdict")
    assert replay_until_failed()
    for node in others:
        assert [event.kind for event in node.get_events(since=since)] == ["suspect", "failed"]
        assert (get_rejected_count(node, "replayed") > 0
                and get_rejected_count(node, "misaddressed") > 0)


@pytest.mark.parametrize("wait_s", [0, pytest.param(70, marks=pytest.mark.slow)])
def test_replayed_verdicts_and_leaves_cause_no_failure(cluster, keyless_host, wait_s):
    """After 70 s, the agents' replay protection state has expired."""
    def assert_replay_is_ignored():
        since = time.monotonic()
        packets = [packet for datagrams in captures for _, packet in datagrams]
        assert send_to_all(keyless_host, cluster.nodes, packets) == []
        cluster.lab.record_for(0.5)
        assert get_changes(cluster, since) == set()

    with contextlib.ExitStack() as stack:
        captures = [stack.enter_context(capture_datagrams(node)) for node in cluster]
        cluster.start_and_converge()
        with cluster.faults.partition_network(cluster[1].host):
            cluster.wait_for_event("failed", "n1", cluster.get_nodes_except(cluster[1]))
        cluster.wait_for_convergence()
        for node, stop_agent, event in [(cluster[2], cluster[2].kill, "failed"),
                                        (cluster[3], cluster[3].terminate, "left")]:
            cluster.wait_for_event(event, node.name, cluster.get_nodes_except(node), stop_agent())
            node.restart()
            cluster.wait_for_convergence()
    cluster.lab.record_for(wait_s)
    assert_replay_is_ignored()

    # New agents have no replay protection state for these packets.
    for node in cluster:
        node.kill()
        node.agent.wait()
    cluster.start_and_converge()
    assert_replay_is_ignored()
