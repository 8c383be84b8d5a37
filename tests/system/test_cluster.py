"""End-to-end tests of a cluster of real agents, and the agent's start-up errors."""

import signal
import socket

import pytest


def get_verdicts(node, member):
    return [event.kind for event in node.get_events(member=member)
            if event.kind in ("failed", "left")]


def wait_for_barrier(cluster, nodes):
    """Waits until the watcher of each of `nodes` has printed all earlier events."""
    nodes[0].run("send", "barrier", "now")
    cluster.wait_for_event("message", None, observers=nodes)


def get_error_line(process, status):
    assert process.wait() == status
    (line,) = process.stderr.splitlines()
    return line


@pytest.mark.parametrize("ipv6", [False, True])
def test_sigkill_reports_failed_once_and_sigterm_or_sigint_reports_left(create_cluster, ipv6):
    cluster = create_cluster(8, ipv6=ipv6)
    killed, terminated, interrupted, *survivors = cluster  # the seed is killed first
    killed.kill()
    for event in cluster.wait_for_event("failed", killed.name,
                                        observers=cluster.get_nodes_except(killed)):
        assert event["reason"] == "crashed"
    terminated.terminate()
    interrupted.agent.signal(signal.SIGINT)
    assert (terminated.agent.wait(), interrupted.agent.wait()) == (0, 0)
    cluster.wait_for_convergence(survivors)
    wait_for_barrier(cluster, survivors)
    for node in survivors:
        assert [get_verdicts(node, other.name) for other in cluster] == [
            ["failed"], ["left"], ["left"], [], [], [], [], []]


def test_the_seed_may_start_last(create_cluster):
    cluster = create_cluster(4, start=False)
    seed, *others = cluster
    for node in others:
        node.start()
        cluster.wait_for_event("synced", None, observers=[node])
    seed.start()
    cluster.wait_for_convergence()


@pytest.mark.parametrize("by_command", [False, True])
def test_simultaneous_shutdown_exits_with_0_and_reports_no_failure(create_cluster, by_command):
    cluster = create_cluster(16)
    if by_command:
        cluster[3].run("leave", "--all")
    else:
        for node in cluster:
            node.terminate()
    assert [node.agent.wait() for node in cluster] == [0] * 16
    cluster.wait_for_event("agent-lost", None, observers=cluster.nodes)
    assert not cluster.get_events("failed")


def test_a_stale_socket_is_reclaimed_and_a_live_one_never(create_cluster):
    cluster = create_cluster(1)
    node = cluster[0]
    second_agent = node.spawn("agent", "--name", "rival", "--bind", node.host.get_endpoint(7951))
    assert str(node.socket) in get_error_line(second_agent, 1)
    assert node.run_json("status")["name"] == "n0"
    node.restart()
    cluster.wait_for_convergence()


@pytest.mark.parametrize("kind", [socket.SOCK_DGRAM, socket.SOCK_STREAM], ids=["udp", "tcp"])
def test_port_in_use_error_is_one_line_with_the_fix(create_cluster, kind):
    node = create_cluster(1, start=False)[0]
    with node.host.create_socket(socket.AF_INET, kind) as bound_socket:
        bound_socket.bind((node.host.address, 7950))
        node.start(watch=False)
        line = get_error_line(node.agent, 1)
    assert "7950" in line and "in use" in line and "--bind" in line


def test_invalid_key_error_is_one_line_and_the_file_is_unchanged(create_cluster):
    cluster = create_cluster(1, start=False)
    node, invalid_key = cluster[0], cluster.lab.directory / "garbled"
    invalid_key.write_text("not a key\n")
    invalid_key.chmod(0o600)
    for key in (invalid_key, cluster.lab.home):
        node.start("--key-file", key, watch=False)
        assert node.agent.wait() != 0
        assert str(key) in get_error_line(node.agent, node.agent.returncode)
    assert invalid_key.read_text() == "not a key\n"


def test_no_agent_error_includes_the_socket_path(create_cluster):
    node = create_cluster(1, start=False)[0]
    assert str(node.socket) in get_error_line(node.spawn("members"), 3)
    del node.host.env["ROLLCALL_SOCKET"]
    assert "/tmp/rollcall-" in get_error_line(node.spawn("members"), 3)


def test_invalid_datagrams_are_counted_and_ignored(create_cluster):
    cluster = create_cluster(2)
    node = cluster[0]

    def count_rejected():
        counters = node.run_json("status")["counters"]
        return sum(count for name, count in counters.items() if "refused" in name)

    before, event_count = count_rejected(), len(node.history)
    with cluster[1].host.create_socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for size in (1, 7, 64, 1352, 9000):
            sender.sendto(bytes([size % 251]) * size, (node.host.address, 7950))
    cluster.lab.wait_until(lambda: count_rejected() == before + 5, "five rejections")
    wait_for_barrier(cluster, [node])
    assert [event.kind for event in node.history[event_count:]] == ["message"]
