"""Agents with default options discover each other on misconfigured hosts, or report the cause."""

import json
import socket

import pytest

from lab import get_rollcall_path


def start_with_defaults(cluster, *flags, nodes=None, env=None):
    """Starts agents without --name, --bind or --join, unless `flags` has them."""
    for node in nodes or cluster:
        node.agent = node.spawn("agent", *flags, env=env)
        node.start_watcher()


def get_addresses(node):
    return {name: member["address"] for name, member in node.get_members().items()}


@pytest.mark.parametrize("delay_s", [0, pytest.param(30, marks=pytest.mark.slow)])
def test_a_seed_whose_name_resolves_late_is_found(create_cluster, delay_s):
    cluster = create_cluster(3, start=False)
    for node in cluster:
        node.host.hosts_file.write_text("127.0.0.1 localhost\n")
    start_with_defaults(cluster, "--join", "n0")
    for node in cluster.nodes[1:]:
        cluster.lab.wait_until(lambda: "unresolved" in node.run("status", "--json").stdout
                               if node.synced else None, "a failed look-up")
    cluster.lab.record_for(delay_s)
    for node in cluster:
        node.host.hosts_file.write_text(f"{cluster[0].host.address} n0\n")
    cluster.wait_for_convergence()


def test_unresponsive_name_server_does_not_block_the_agent(create_cluster):
    cluster = create_cluster(3, start=False)
    node, others = cluster[2], cluster.nodes[:2]
    with node.host.create_socket(socket.AF_INET, socket.SOCK_DGRAM) as name_server:
        name_server.bind(("127.0.0.1", 53))
        name_server.settimeout(20)
        start_with_defaults(cluster, "--join", "n0", nodes=others)
        start_with_defaults(cluster, "--join", "ghost", "--join", others[0].host.address,
                            nodes=[node],
                            env={"RES_OPTIONS": "timeout:30 attempts:5"})
        assert b"ghost" in name_server.recv(512)
        cluster.wait_for_convergence()
        others[1].kill()
        cluster.wait_for_event("failed", "n1", observers=[node])
        node.terminate()
        assert node.agent.wait() == 0


@pytest.mark.parametrize("join", ["n0", "n[0-2]"])
def test_loopback_is_never_advertised_when_a_hosts_own_name_resolves_to_it(create_cluster, join):
    cluster = create_cluster(3, start=False)
    for node in cluster:
        hosts = node.host.hosts_file.read_text()
        node.host.hosts_file.write_text(hosts.replace(node.host.address + " ", "127.0.1.1 "))
    start_with_defaults(cluster, "--join", join)
    cluster.wait_for_convergence()
    for node in cluster:
        assert get_addresses(node) == {other.name: other.host.get_endpoint() for other in cluster}
    refused = cluster[0].run("agent", "--advertise", "n0", check=False)
    assert refused.returncode == 2 and "loopback" in refused.stderr


def test_address_with_a_route_to_the_peers_is_selected(create_cluster):
    cluster = create_cluster(3, start=False, interfaces=2)
    start_with_defaults(cluster, "--join", "198.19.0.[1-3]")
    cluster.wait_for_convergence()
    assert get_addresses(cluster[1]) == {f"n{i}": f"198.19.0.{i + 1}:7950" for i in range(3)}


@pytest.mark.parametrize("flags, cause, fix", [
    (["--key-file", "/tmp/own.key"], "key", "--key-file"),
    (["--cluster", "other"], "cluster", "--cluster")])
def test_wait_reports_a_key_or_cluster_mismatch_and_the_fix(create_cluster, flags, cause, fix):
    cluster = create_cluster(2, start=False)
    roster = cluster.lab.directory / "roster"
    roster.write_text("n0\nn1\n")
    start_with_defaults(cluster, "--hostfile", roster, nodes=[cluster[0]])
    start_with_defaults(cluster, "--hostfile", roster, *flags, nodes=[cluster[1]])

    def get_wait_error(node):
        wait_result = node.run("wait", "--timeout", "200ms", check=False)
        assert wait_result.returncode != 0
        return wait_result.stderr

    for node, other in (cluster.nodes, reversed(cluster.nodes)):
        cluster.lab.wait_until(lambda: fix in get_wait_error(node), lambda: get_wait_error(node))
        assert cause in get_wait_error(node) and other.name in get_wait_error(node)


def test_key_generated_without_an_agent_works_without_a_shared_home(create_cluster):
    cluster = create_cluster(2, start=False)
    cluster[0].run("key", "new", "/tmp/key")
    cluster[0].host.run("cp", "-p", "/tmp/key", cluster[1].host.tmp)
    start_with_defaults(cluster, "--join", "n[0-1]", "--key-file", "/tmp/key",
                        env={"HOME": "/nowhere"})
    cluster.wait_for_convergence()


@pytest.mark.parametrize("address", ["/tmp/notify", "@notify"])
def test_single_agent_sends_systemd_ready_and_watchdog_notifications(create_cluster, address):
    node = create_cluster(1, start=False)[0]
    with node.host.create_socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address.replace("@", "\0").replace("/tmp", str(node.host.tmp)))
        systemd.settimeout(20)
        node.agent = node.spawn("agent", env={"NOTIFY_SOCKET": address, "WATCHDOG_USEC": 60_000})
        while systemd.recv(64) != b"READY=1":
            pass
        assert node.get_members()["n0"]["state"] == "alive"
        assert [systemd.recv(64) for _ in range(3)] == [b"WATCHDOG=1"] * 3


def test_default_socket_is_independent_of_runtime_and_temporary_directories(create_lab):
    host = create_lab(1).hosts[0]
    long_path = host.tmp / ("t" * 150)
    long_path.mkdir()
    host.start(get_rollcall_path(), "agent",
               env={"XDG_RUNTIME_DIR": "/run/user/0", "TMPDIR": long_path})
    host.run(get_rollcall_path(), "wait", "--nodes", 1,
             env={"XDG_RUNTIME_DIR": "/absent", "TMPDIR": "/"})


@pytest.mark.parametrize("count", [40, pytest.param(500, marks=pytest.mark.slow)])
def test_a_cluster_forms_on_a_path_that_drops_large_datagrams(create_lab, count):
    lab = create_lab(count)
    lab.faults.limit_datagrams(1400)
    for host in lab.hosts:
        host.start(get_rollcall_path(), "agent", "--join", f"n[0-{count - 1}]", "--tag",
                   "pad=" + "x" * 400)
    for host in lab.hosts:
        host.run(get_rollcall_path(), "wait", "--nodes", count, "--timeout", "3m", timeout=180)


@pytest.mark.parametrize("count", [40, pytest.param(500, marks=pytest.mark.slow)])
def test_join_requests_are_not_concentrated_on_the_first_host(create_lab, count):
    """The first 40 hosts run no agent, and only listen."""
    lab = create_lab(40 + count)
    listeners = [host.create_socket(socket.AF_INET, socket.SOCK_DGRAM) for host in lab.hosts[:40]]
    for listener in listeners:
        listener.bind(("", 7950))
        listener.setblocking(False)
    for host in lab.hosts[40:]:
        host.start(get_rollcall_path(), "agent", "--join", f"n[0-{39 + count}]")
    lab.hosts[-1].run(get_rollcall_path(), "wait", "--nodes", count, "--timeout", "3m", timeout=180)

    def count_datagrams(listener):
        with listener:
            count = 0
            while True:
                try:
                    listener.recv(1)
                except BlockingIOError:
                    return count
                count += 1

    first, *others = map(count_datagrams, listeners)
    assert sum(others) > 0
    assert first <= 10 + 4 * sum(others) / len(others)


def test_hosts_that_never_joined_are_missing_and_can_be_excluded(create_cluster):
    cluster = create_cluster(6, start=False)
    roster = cluster.lab.directory / "roster"
    roster.write_text("".join(f"{node.name} slots=2\n" for node in cluster))
    node, present = cluster[0], cluster.nodes[:3]
    exclude = ["members", "--state", "failed,missing,left", "--hostlist"]
    start_with_defaults(cluster, "--hostfile", roster, nodes=present)
    cluster.wait_for_convergence(present)
    wait_result = node.run("wait", "--timeout", "100ms", check=False)
    assert wait_result.returncode == 1 and "n[3-5]" in wait_result.stderr
    assert node.run(*exclude).stdout == "n[3-5]\n"

    start_with_defaults(cluster, "--hostfile", roster, nodes=cluster.get_nodes_except(*present))
    node.run("wait")
    assert node.run(*exclude).stdout.strip() == ""
    assert len(json.loads(node.run("members", "--json").stdout)["members"]) == 6

    with cluster.faults.set_link_down(node.host):
        cluster.wait_for_event("isolated", None, observers=[node])
        refused = node.run(*exclude, check=False)
    assert (refused.returncode, refused.stdout) == (1, "") and "isolated" in refused.stderr


def test_host_file_address_is_used_for_a_name_that_does_not_resolve(create_cluster):
    cluster = create_cluster(2, start=False)
    roster = cluster.lab.directory / "roster"
    roster.write_text("".join(f"{node.host.address} alias-{node.name}\n" for node in cluster))
    start_with_defaults(cluster, "--hostfile", roster)
    cluster.wait_for_convergence()
    cluster[0].run("wait")
    cluster[0].run("wait", "--hostfile", roster)
