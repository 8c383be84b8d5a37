"""Invalid packets, idle connections, a full disk and descriptor exhaustion affect no verdict."""

import os
import resource
import socket
import sys
from pathlib import Path

import pytest

from lab import Cluster, get_rollcall_path
from lab.host import PORT

FLOOD_S = 2


def count_descriptors(node):
    return len(os.listdir(f"/proc/{node.agent.pid}/fd"))


def read_resident_kb(node):
    return int(Path(f"/proc/{node.agent.pid}/status").read_text().split("VmRSS:")[1].split()[0])


def read_cpu_seconds(node):
    return int(Path(f"/proc/{node.agent.pid}/schedstat").read_text().split()[0]) / 1e9


def limit_descriptors(node, count):
    _, hard_limit = resource.prlimit(node.agent.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(node.agent.pid, resource.RLIMIT_NOFILE, (count or hard_limit, hard_limit))


@pytest.fixture
def cluster(create_lab):
    """Four agents, and a fifth host without an agent."""
    cluster = Cluster(create_lab(5), "--fail-after", "250ms")
    cluster.nodes.pop()
    cluster.start_and_converge()
    cluster.lab.wait_until(
        lambda: all(len(node.run_json("status")["observers"]) == 2 for node in cluster),
        "the links")
    return cluster


def start_flood(cluster, kind, victim, seconds):
    return cluster.lab.hosts[-1].start(sys.executable, Path(__file__).with_name("flood.py"), kind,
                                       victim.host.address, PORT, seconds)


@pytest.mark.parametrize("kind, counter, max_lines", [
    ("datagrams", "refused_malformed", 10), ("forgeries", "refused_forged", 40),
    pytest.param("connections", "strangers_dropped", 10, marks=pytest.mark.unsanitized)])
def test_flood_causes_no_false_or_missed_failure_and_uses_bounded_resources(cluster, kind, counter,
                                                                            max_lines):
    victim, killed_node = cluster[0], cluster[3]
    line_count, descriptor_count = len(victim.agent.lines), count_descriptors(victim)
    memory_kb = read_resident_kb(victim)
    counters = victim.run_json("status")["counters"]
    floods = [start_flood(cluster, kind, victim, FLOOD_S) for _ in range(2)]
    cluster.lab.record_for(FLOOD_S / 2)
    assert count_descriptors(victim) < descriptor_count + 150
    killed_node.kill()
    cluster.wait_for_event("failed", killed_node.name, cluster.get_nodes_except(killed_node))
    assert [flood.wait() for flood in floods] == [0, 0]

    assert {event.member for event in cluster.get_events("failed")} == {killed_node.name}
    assert len(victim.agent.lines) < line_count + max_lines
    assert read_resident_kb(victim) < memory_kb + 2048
    assert victim.run_json("status")["counters"][counter] > counters[counter] + 500


def test_descriptor_exhaustion_causes_no_busy_loop_or_wrong_verdict(cluster):
    stalled, killed_node = cluster[2], cluster[3]
    for node in cluster:
        limit_descriptors(node, 3)
    waiting = cluster[0].spawn("members")
    flood = start_flood(cluster, "connections", cluster[0], 1)
    cpu_s = read_cpu_seconds(cluster[0])

    stalled.pause()
    cluster.lab.record_for(1.5)
    stalled.resume()
    assert read_cpu_seconds(cluster[0]) - cpu_s < 0.3
    cluster.wait_for_convergence()
    assert cluster.get_events("failed") == []

    killed_node.kill()
    events = cluster.wait_for_event("failed", killed_node.name,
                                    cluster.get_nodes_except(killed_node))
    assert {event["reason"] for event in events} == {"crashed"}
    limit_descriptors(cluster[0], None)
    assert (flood.wait(), waiting.wait()) == (0, 0)


def test_descriptor_exhaustion_is_not_reported_as_a_firewall(cluster):
    node = cluster[0]
    limit_descriptors(node, 3)
    for other in cluster.get_nodes_except(node):
        other.restart()
        cluster.wait_for_convergence()
    node.agent.wait_for_output("cannot open a socket")
    cluster.lab.record_for(1)
    limit_descriptors(node, None)
    cluster.lab.wait_until(lambda: node.run_json("status")["counters"]["links"] == 4, "the links")
    assert [problem["kind"] for problem in node.run_json("status")["problems"]
            if problem["kind"] != "starved"] == ["no-sockets"]


def test_clients_cannot_use_descriptors_reserved_for_peers(cluster):
    node = cluster[0]
    limit_descriptors(node, 256)
    clients = []

    def is_refused_after_connects(count):
        for _ in range(count):
            clients.append(socket.socket(socket.AF_UNIX))
            clients[-1].connect(str(node.socket))
        return node.run("members", check=False).returncode != 0

    # The seed closes its links to new members meanwhile, which frees descriptors for clients.
    assert any(map(is_refused_after_connects, [400, 8, 8, 8]))
    cluster.lab.wait_until(lambda: count_descriptors(node) <= 256 - 60, "descriptors to spare")

    cluster[1].restart()
    cluster.wait_for_convergence()
    for client in clients:
        client.close()
    cluster.lab.wait_until(lambda: node.run("members", check=False).returncode == 0)
    assert {event.member for event in cluster.get_events("failed")} == {"n1"}


def test_full_disk_for_socket_key_and_log_causes_no_failure(create_cluster):
    cluster = create_cluster(3, "--fail-after", "250ms", "--key-file", "/dev/shm/key", shm_mb=1,
                             start=False)
    node, killed_node = cluster[1], cluster[2]
    node.host.env["ROLLCALL_SOCKET"] = "/dev/shm/agent.sock"
    cluster.start_and_converge()
    node.terminate()
    cluster.wait_for_event("left", node.name, cluster.get_nodes_except(node))
    node.agent.wait()
    cluster.faults.fill_filesystem(cluster.lab.shm)

    node.agent = node.host.start("sh", "-c", 'exec "$@" 2>/dev/shm/log', "-", get_rollcall_path(),
                                 "agent",
                                 *node.flags, "--join", cluster[0].host.get_endpoint())
    cluster.wait_for_convergence()
    node.run("run", "--name", "job", "--", "true")
    cluster.wait_for_event("left", "n1/job", cluster.nodes)
    assert node.run("key", "rotate", "--timeout", "1s", check=False).returncode == 1
    killed_node.kill()
    cluster.wait_for_event("failed", killed_node.name, cluster.get_nodes_except(killed_node))
    assert (cluster.lab.shm / "log").stat().st_size == 0
    assert {event.member for event in cluster.get_events("failed")} == {killed_node.name}
