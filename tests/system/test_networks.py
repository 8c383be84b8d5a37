"""Agents with default options on ordinary networks: several addresses, changes, proxies."""

import contextlib
import json
import socket
import sys
import textwrap

import pytest

from lab import WallClock
from lab.scripted_client_driver import ScriptedClient

TUNED_FLAGS = ("--fail-after", "250ms")
SELF_WAS_FAILED = 8
PORT = 7950
PROXY_PORT = 15001
PROXY = textwrap.dedent(f"""
    import select, socket
    listener = socket.create_server(("", {PROXY_PORT}))
    print("ready", flush=True)
    peers = {{}}
    while True:
        for ready in select.select([listener, *peers], [], [])[0]:
            if ready is listener:
                client = listener.accept()[0]
                agent = socket.create_connection(("127.0.0.1", {PORT}))
                peers.update({{client: agent, agent: client}})
            elif ready in peers:
                try:
                    data = ready.recv(4096)
                    peers[ready].sendall(data)
                except OSError:
                    data = b""
                if not data:
                    for end in (ready, peers.pop(peers[ready])):
                        peers.pop(end, ready).close()
                    ready.close()
""")


def start_with_defaults(nodes, *flags):
    """Starts agents without --name, --bind or --join, unless `flags` has them."""
    for node in nodes:
        node.agent = node.spawn("agent", *flags)
        node.start_watcher()


def create_default_cluster(create_cluster, size, *flags, **lab_options):
    cluster = create_cluster(size, start=False, **lab_options)
    start_with_defaults(cluster, "--join", "n0", *flags)
    cluster.wait_for_convergence()
    wait_for_links(cluster)
    return cluster


def wait_for_links(cluster, nodes=None):
    group = nodes or cluster.nodes
    for node in group:
        cluster.lab.wait_until(
            lambda: len(node.run_json("status")["observers"]) == min(2, len(group) - 1),
            f"the links to {node}")


def assert_crash_is_detected(cluster, victim):
    victim.kill()
    for event in cluster.wait_for_event("failed", victim.name, cluster.get_nodes_except(victim)):
        assert event["reason"] == "crashed"


def get_verdicts(cluster):
    return {(event.member, event["reason"]) for event in cluster.get_events("failed")}


def get_problem_kinds(node):
    return {problem["kind"] for problem in node.run_json("status")["problems"]}


def start_behind_proxy(cluster, node):
    """Redirects the incoming TCP of `node` through a local proxy, as a service mesh does."""
    proxy = node.host.start(sys.executable, "-c", PROXY)
    proxy.wait_for_output("ready")
    node.host.run_nft(f"table ip mesh {{ chain redirect_tcp {{ type nat hook prerouting priority 0;"
                      f" tcp dport {PORT} redirect to :{PROXY_PORT}; }}; }}")
    start_with_defaults(cluster, "--join", "n0", *TUNED_FLAGS)
    cluster.wait_for_convergence()
    wait_for_links(cluster)
    return proxy


def test_seed_is_joined_at_its_second_address(create_cluster):
    cluster = create_cluster(3, start=False, interfaces=2)
    seed, *others = cluster
    for node in others:
        node.host.run_ip("link delete eth0")
    start_with_defaults([seed])
    start_with_defaults(others, "--join", seed.host.addresses[1])
    cluster.wait_for_convergence()
    cluster.lab.wait_until(lambda: others[0].get_members()["n0"]["address"] == "198.19.0.1:7950")
    wait_for_links(cluster)
    assert_crash_is_detected(cluster, seed)


def test_seed_name_with_a_filtered_ipv6_address_is_joined(create_cluster):
    cluster = create_cluster(3, start=False)
    for index, node in enumerate(cluster):
        node.host.run_ip(f"address add fd00:1::{index + 1}/64 dev eth0 nodad")
        node.host.hosts_file.write_text(f"fd00:1::1 n0\n{cluster[0].host.address} n0\n")
    cluster.faults.drop_frames("meta protocol ip6")
    start_with_defaults(cluster, "--join", "n0")
    cluster.wait_for_convergence()
    wait_for_links(cluster)
    assert_crash_is_detected(cluster, cluster[1])


@pytest.mark.parametrize("flags", [(), ("--iface", "eth0"), ("--iface", "198.18.0.0/16")], ids=str)
def test_agents_that_start_before_their_addresses_form_a_cluster(create_cluster, flags):
    cluster = create_cluster(3, start=False)
    for node in cluster:
        node.host.run_ip("address flush dev eth0")
    start_with_defaults(cluster, "--join", "n0", *flags)
    for node in cluster:
        cluster.wait_for_convergence([node])
        assert ("no-address" in get_problem_kinds(node)) == bool(flags)
    for node in cluster:
        node.host.run_ip(f"address add {node.host.address}/16 dev eth0")
    cluster.wait_for_convergence()
    assert {name: member["address"] for name, member in cluster[1].get_members().items()} == {
        node.name: node.host.get_endpoint() for node in cluster}


@pytest.mark.parametrize("size, flags", [(2, ()), (4, ()), (4, ("--iface", "eth0"))], ids=str)
def test_replaced_address_is_an_update(create_cluster, size, flags):
    cluster = create_default_cluster(create_cluster, size, "--fail-after", "1s", *flags)
    node, others = cluster[1], cluster.get_nodes_except(cluster[1])
    node.host.run_ip("address flush dev eth0", "address add 198.18.9.9/16 dev eth0")
    for event in cluster.wait_for_event("updated", node.name, others):
        assert event["address"] == "198.18.9.9:7950"
    cluster.lab.record_for(1.5)
    cluster.wait_for_convergence()
    assert not get_verdicts(cluster)
    wait_for_links(cluster)
    assert_crash_is_detected(cluster, node)


def test_address_that_passes_to_a_host_without_an_agent_is_no_crash(create_cluster):
    cluster = create_cluster(4, start=False)
    node, *others, spare = cluster
    start_with_defaults([node, *others], "--join", "n[0-2]", "--fail-after", "2s")
    cluster.wait_for_convergence([node, *others])
    wait_for_links(cluster, [node, *others])
    node.host.run_ip("address flush dev eth0")
    spare.host.run_ip(f"address add {node.host.address}/16 dev eth0")
    for other in others:
        other.host.run_ip("neighbour flush dev eth0")
    cluster.wait_for_event("failed", node.name, others)
    node.host.run_ip("address add 198.18.9.9/16 dev eth0")
    cluster.wait_for_event("recovered", node.name, [node, *others])
    assert "crashed" not in {reason for _, reason in get_verdicts(cluster)}


@pytest.mark.parametrize("flags", [(), ("--iface", "eth0,eth1"),
                                   ("--iface", "eth0", "--iface", "198.19.0.0/16")], ids=str)
def test_second_network_takes_over(create_cluster, flags):
    cluster = create_default_cluster(create_cluster, 4, "--fail-after", "1s", *flags, interfaces=2)
    cluster.faults.set_link_down(*(node.host for node in cluster))
    cluster.lab.record_for(1.5)
    cluster.wait_for_convergence()
    assert not get_verdicts(cluster) and "no-carrier" in get_problem_kinds(cluster[0])
    wait_for_links(cluster)
    assert_crash_is_detected(cluster, cluster[2])


def get_rails(observer, node):
    return observer.get_members()[node.name]["rails"]


def wait_for_networks(cluster):
    def are_all_up(node):
        return all(list(member["rails"].values()) == ["up"] * 3
                   for member in node.get_members().values() if member["kind"] == "node")

    for node in cluster:
        cluster.lab.wait_until(lambda: are_all_up(node), f"two networks of each member at {node}")


def wait_for_rail_event(cluster, node, rail, state, since):
    for event in cluster.wait_for_event("rail", node.name, cluster.nodes, since):
        assert (event["rail"], event["rail_state"]) == (rail, state)
        assert (event["rails"]["udp"], event["rails"][rail]) == ("up", state)


SLOW = pytest.mark.slow


@pytest.mark.parametrize("flags, fault, interface, lost_count", [
    ((), "set_link_down", 0, 1),
    (("--iface", "eth0,eth1"), "cut_network", 0, 3),
    pytest.param((), "cut_network", 1, 1, marks=SLOW),
    pytest.param((), "cut_network", 0, 1, marks=SLOW),
    pytest.param((), "set_link_down", 1, 3, marks=SLOW),
    pytest.param(("--iface", "eth0,198.19.0.0/16"), "set_link_down", 1, 1, marks=SLOW),
], ids=str)
def test_lost_network_is_a_rail_event(create_cluster, flags, fault, interface, lost_count):
    cluster = create_default_cluster(create_cluster, 3, "--fail-after", "1s", *flags, interfaces=2)
    wait_for_networks(cluster)
    lost_nodes, rail = cluster.nodes[:lost_count], f"udp/eth{interface}"
    with getattr(cluster.faults, fault)(*(node.host for node in lost_nodes),
                                        interface=interface) as loss:
        for node in lost_nodes:
            wait_for_rail_event(cluster, node, rail, "down", loss.since)
        status = cluster[0].run_json("status")
        assert status["rails"][rail]["state"] == "down"
        assert "network-down" in {problem["kind"] for problem in status["problems"]}
        assert f"{rail}:down" in cluster[2].run("members").stdout
        reverted_at = loss.revert()
    for node in lost_nodes:
        wait_for_rail_event(cluster, node, rail, "up", reverted_at)
    assert not get_verdicts(cluster)
    assert len(cluster.get_events("rail")) == 2 * lost_count * len(cluster)


def test_ping_status_and_metrics_show_each_network(create_cluster):
    cluster = create_default_cluster(create_cluster, 3, "--metrics", "127.0.0.1:9950", interfaces=2)
    wait_for_networks(cluster)
    node = cluster[0]

    def fetch_samples():
        with node.host.create_socket(socket.AF_INET, socket.SOCK_STREAM) as connection:
            connection.connect(("127.0.0.1", 9950))
            connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            lines = connection.makefile().read().splitlines()
        return {name: float(value) for name, value in
                (line.split() for line in lines if line.startswith("rollcall_"))}

    assert "udp/eth1: 2 of 2 answered" in node.run("ping", "--rail", "udp/eth1").stdout
    samples = fetch_samples()
    assert samples['rollcall_rail_up{rail="udp/eth1"}'] == 1
    for name in ("packets_sent_total", "packets_received_total", "acks_received_total"):
        counts = [samples[f'rollcall_network_{name}{{rail="udp/eth{index}"}}'] for index in (0, 1)]
        assert min(counts) >= 2, name
    assert 0 < node.run_json("status")["rails"]["udp/eth1"]["round_trip_ms"] < 1000
    assert "no rail named 'udp/ib0'" in node.run("ping", "--rail", "udp/ib0", check=False).stderr

    # A fault between two hosts is no `rail` event.
    cluster.faults.drop_frames(f"ip saddr {node.host.addresses[1]} "
                               f"ip daddr {cluster[2].host.addresses[1]}")
    result = node.run("ping", "--timeout", "400ms", "--json", check=False)
    assert result.returncode == 1 and "udp/eth1 is silent at n2;" in result.stderr
    rails = json.loads(result.stdout)["members"][1]["rails"]
    assert {name: rail["outcome"] for name, rail in rails.items()} == {
        "udp": "answered", "udp/eth0": "answered", "udp/eth1": "silent", "psm2": "off"}
    loss = cluster.faults.set_link_down(node.host, interface=1)
    wait_for_rail_event(cluster, node, "udp/eth1", "down", loss.since)
    assert fetch_samples()['rollcall_rail_up{rail="udp/eth1"}'] == 0


def test_epochs_and_locks_continue_without_the_first_network(create_cluster):
    cluster = create_default_cluster(create_cluster, 3, "--expect-nodes", "3", interfaces=2)
    wait_for_networks(cluster)
    workers = [node.spawn("run", "--group", "g", "--rank", rank, "--size", 3, "sleep", "600")
               for rank, node in enumerate(cluster)]
    epoch = cluster[0].run_json("epoch", "--group", "g")
    cluster.faults.cut_network(*(node.host for node in cluster))
    workers[2].terminate()
    epoch = cluster[1].run_json("epoch", "--group", "g", "--after", epoch["epoch"])
    assert [member["rank"] for member in epoch["members"]] == [0, 1]
    cluster[2].run("run", "--exclusive", "lock", "true")
    assert not cluster.get_events("failed", "n2")


def test_check_requires_a_network_that_the_peer_names_differently(create_cluster):
    cluster = create_cluster(3, start=False, interfaces=2)
    near, far, _ = cluster
    far.host.run_ip("link set eth1 down", "link set eth1 name ib0", "link set ib0 up")
    start_with_defaults(cluster, "--join", "n0")
    cluster.wait_for_convergence()
    wait_for_networks(cluster)
    assert get_rails(near, far) == {"udp": "up", "udp/eth0": "up", "udp/ib0": "up"}
    clients = [ScriptedClient(cluster.lab, node.host) for node in (near, far)]
    for rank, client in enumerate(clients):
        client.run_command("register", "group", "g", "rank", rank, "size", 2)
    clients[0].wait_for_response("alive", "check", "rank", 1, "udp/eth1")
    assert "no rail named 'udp/ib0'" in clients[0].send_request("check", "rank", 1, "udp/ib0")
    with cluster.faults.set_link_down(far.host, interface=1):
        clients[0].wait_for_response("rail-down", "check", "rank", 1, "udp/eth1")
        clients[1].wait_for_response("rail-down", "check", "rank", 0, "udp/ib0")
        for rail in ("udp/eth0", "udp", "any"):
            assert clients[0].send_request("check", "rank", 1, rail) == "alive"
        assert clients[1].send_request("check", "rank", 1, "udp/ib0") == "alive"
        # The new agent lists its networks in the other order.
        near.kill()
        near.agent.wait()
        start_with_defaults([near], "--join", "n2", "--iface", "eth1,eth0")
        cluster.wait_for_convergence()
        clients[0].wait_for_response("rail-down", "check", "rank", 1, "udp/eth1")
        assert clients[0].send_request("check", "rank", 1, "udp/eth0") == "alive"
    clients[0].wait_for_response("alive", "check", "rank", 1, "udp/eth1")


@pytest.mark.parametrize("size", [2, 3])
def test_network_without_carrier_at_the_start_is_down(create_cluster, size):
    cluster = create_cluster(size, start=False, interfaces=2)
    near, far = cluster.nodes[:2]
    loss = cluster.faults.set_link_down(far.host, interface=1)
    start_with_defaults(cluster, "--join", "n0")
    cluster.wait_for_convergence()
    clients = [ScriptedClient(cluster.lab, node.host) for node in (near, far)]
    for rank, client in enumerate(clients):
        client.run_command("register", "group", "g", "rank", rank, "size", 2)
    for rank, client in enumerate(clients):
        client.wait_for_response("rail-down", "check", "rank", 1 - rank, "udp/eth1")
        assert client.send_request("check", "rank", 1 - rank, "udp/eth0") == "alive"
    if size == 2:  # the two subnets may be unrelated
        assert not get_problem_kinds(far)
    else:
        cluster.lab.wait_until(lambda: "network-down" in get_problem_kinds(near), "network-down")
    loss.revert()
    wait_for_networks(cluster)
    clients[0].wait_for_response("alive", "check", "rank", 1, "udp/eth1")


@pytest.mark.parametrize("bridge", ["docker0", "guests"])
def test_bridge_is_no_rail_and_does_not_delay_isolation(create_cluster, bridge):
    cluster = create_cluster(2, start=False)
    for node in cluster:
        node.host.run_ip(f"link add {bridge} up type bridge",
                         f"link add port0 up master {bridge} type veth peer name port1",
                         "link set port1 up", f"address add 198.19.255.1/24 dev {bridge}")
    # With these timers, only the loss of carrier can isolate a node before the test's timeout.
    start_with_defaults(cluster, "--join", "n0", "--probe-interval", "1m", "--fail-after", "10m",
                        "--stall-after", "10m")
    cluster.wait_for_convergence()
    cluster.faults.set_link_down(cluster[1].host)
    cluster.wait_for_event("isolated", None, [cluster[1]])
    assert get_rails(cluster[1], cluster[1]) == {"udp": "up"}


def test_fabric_is_a_rail_on_a_host_whose_uplink_is_a_bridge(create_cluster):
    cluster = create_cluster(2, start=False, interfaces=2)
    host = cluster[1].host
    host.run_ip("address flush dev eth0", "link add br0 up type bridge", "link set eth0 master br0",
                f"address add {host.address}/16 dev br0")
    start_with_defaults(cluster, "--join", "n0")
    cluster.wait_for_convergence()
    wait_for_networks(cluster)
    loss = cluster.faults.set_link_down(host, interface=1)
    wait_for_rail_event(cluster, cluster[1], "udp/eth1", "down", loss.since)


def test_iface_excludes_the_other_networks(create_cluster):
    cluster = create_cluster(2, start=False, interfaces=2)
    start_with_defaults([cluster[0]], "--iface", "eth1")
    start_with_defaults([cluster[1]], "--join", cluster[0].host.addresses[0])
    cluster.lab.wait_until(lambda: cluster[1].synced and "silent-seed" in get_problem_kinds(
        cluster[1]))
    assert cluster[0].run_json("status")["rails"]["udp"]["packets_received"] == 0


def test_roster_matches_a_node_under_each_of_its_addresses(create_cluster):
    cluster = create_cluster(2, start=False, interfaces=2)
    roster = cluster.lab.directory / "roster"
    roster.write_text("n0\nn1\nfast0\nfast1\n")
    for node in cluster:
        with node.host.hosts_file.open("a") as hosts:
            hosts.write("198.19.0.1 fast0\n198.19.0.2 fast1\n")
    start_with_defaults(cluster, "--hostfile", roster)
    for node in cluster:
        node.run("wait")
        assert sorted(node.get_members()) == ["n0", "n1"]


def test_replayed_hello_is_not_answered_at_its_source(create_cluster):
    cluster = create_cluster(3, start=False)
    seed, joiner, third = cluster
    with seed.host.create_socket(socket.AF_INET, socket.SOCK_DGRAM) as capture:
        capture.bind(("", PORT))
        capture.settimeout(20)
        start_with_defaults([joiner], "--join", "n0")
        hello = capture.recv(2048)
    joiner.kill()
    joiner.agent.wait()
    start_with_defaults([seed])
    cluster.wait_for_convergence([seed])
    with contextlib.ExitStack() as stack:
        original, replayer = (
            stack.enter_context(node.host.create_socket(socket.AF_INET, socket.SOCK_DGRAM))
            for node in (joiner, third))
        for endpoint in (original, replayer):
            endpoint.bind(("", PORT))
        replayer.sendto(hello, (seed.host.address, PORT))
        original.settimeout(20)
        assert len(original.recv(2048)) <= len(hello)
        with pytest.raises(BlockingIOError):
            replayer.recv(2048, socket.MSG_DONTWAIT)


@pytest.mark.parametrize("seconds", [2, pytest.param(15, marks=pytest.mark.slow)])
@pytest.mark.parametrize("size", [2, 5])
def test_lost_route_is_one_isolation(create_cluster, size, seconds):
    cluster = create_default_cluster(create_cluster, size, *TUNED_FLAGS)
    node = cluster[1]
    # A static entry keeps packets arriving, as they do through a router.
    for other in cluster.get_nodes_except(node):
        other.host.run_ip(f"neighbour replace {node.host.address} lladdr {node.host.get_mac()} "
                          "dev eth0 nud permanent")
    node.host.run_ip("route delete 198.18.0.0/16")
    cluster.wait_for_event("isolated", None, [node])
    cluster.lab.record_for(seconds)
    node.host.run_ip("route add 198.18.0.0/16 dev eth0")
    cluster.wait_for_convergence()
    assert [event.kind for event in node.history
            if event.kind in ("isolated", "connected")] == ["isolated", "connected"]
    assert not node.get_events("failed")


def test_one_way_link_between_two_nodes_fails_only_the_node_that_is_not_heard(create_cluster):
    cluster = create_default_cluster(create_cluster, 2, *TUNED_FLAGS, "--stall-after", "500ms")
    mute, deaf = cluster
    with cluster.faults.block_one_way(mute.host, deaf.host):
        cluster.wait_for_event("isolated", None, cluster.nodes)
        cluster.wait_for_event("recovered", mute.name, [mute])
        cluster.lab.record_for(1)
    cluster.wait_for_convergence()
    assert get_verdicts(cluster) == {(mute.name, "unreachable")}


def test_killed_proxy_is_no_failure(create_cluster):
    cluster = create_cluster(4, start=False)
    start_behind_proxy(cluster, cluster[1]).kill()
    cluster.lab.wait_until(
        lambda: any("tcp-blocked" in get_problem_kinds(node) for node in cluster), "tcp-blocked")
    cluster.wait_for_convergence()
    assert not get_verdicts(cluster)


@pytest.mark.parametrize("fault", ["drop", "reset"])
def test_paused_agent_behind_a_tcp_firewall_is_stalled(create_cluster, fault):
    cluster = create_default_cluster(create_cluster, 4, *TUNED_FLAGS, "--stall-after", "2s")
    node = cluster[1]
    node.pause()
    (cluster.faults.block_traffic if fault == "drop"
     else cluster.faults.reject_traffic)("tcp", node.host)
    cluster.wait_for_event("failed", node.name, cluster.get_nodes_except(node))
    assert get_verdicts(cluster) == {(node.name, "stalled")}


def test_paused_agent_behind_a_firewall_that_refuses_everything_is_not_crashed(create_cluster):
    cluster = create_default_cluster(create_cluster, 5, *TUNED_FLAGS, "--stall-after", "2s")
    node = cluster[1]
    node.pause()
    with cluster.faults.reject_traffic("tcp", node.host), \
            cluster.faults.reject_traffic("udp", node.host):
        cluster.wait_for_event("failed", node.name, cluster.get_nodes_except(node))
    node.resume()
    cluster.wait_for_event("recovered", node.name, cluster.nodes)
    assert (node.name, "crashed") not in get_verdicts(cluster)


@pytest.mark.slow  # needs an idle machine: a joiner that does not run for 10 ms appears crashed
def test_firewall_that_starts_to_refuse_the_seed_during_a_join_is_no_crash(create_cluster):
    cluster = create_cluster(3, start=False)
    seed, other, joiner = cluster
    start_with_defaults([seed, other], "--join", "n0")
    cluster.wait_for_convergence([seed, other])
    # Only the seed's first datagram passes, which is its Welcome.
    joiner.host.run_nft(
        f"table ip firewall {{ chain refuse {{ type filter hook input priority 0;"
        f" ip saddr != {seed.host.address} accept; meta l4proto tcp reject with tcp reset;"
        f" meta l4proto udp numgen inc mod 1000000 != 0 reject; }}; }}")
    start_with_defaults([joiner], "--join", "n0")
    cluster.wait_for_event("joined", joiner.name, [seed, other])
    cluster.lab.record_for(0.5)
    assert not get_verdicts(cluster)


@pytest.mark.parametrize("is_killed", [False, True])
def test_refusals_on_the_second_network_are_a_crash_only_after_an_exit(create_cluster, is_killed):
    cluster = create_default_cluster(create_cluster, 3, interfaces=2)
    wait_for_networks(cluster)
    node = cluster[1]
    # Each way between it and two peers, on two networks.
    cluster.lab.wait_until(lambda: node.run_json("status")["counters"]["links"] == 8, "8 links")
    node.pause()
    cluster.faults.cut_network(node.host, interface=0)
    if is_killed:
        return assert_crash_is_detected(cluster, node)
    with cluster.faults.reject_traffic("tcp", node.host), \
            cluster.faults.reject_traffic("udp", node.host):
        cluster.wait_for_event("suspect", node.name, cluster.get_nodes_except(node))
        cluster.lab.record_for(0.5)
    assert not get_verdicts(cluster)


def test_many_agents_behind_refusing_firewalls_are_not_crashed(create_cluster):
    """The last node probes past its two suspect predecessors, and has no link to the others."""
    cluster = create_default_cluster(create_cluster, 5, "--fail-after", "1m", "--stall-after", "1m")
    *paused, observer = cluster.nodes
    for node in paused:
        node.pause()
    hosts = [node.host for node in paused]
    with cluster.faults.reject_traffic("tcp", *hosts), cluster.faults.reject_traffic("udp", *hosts):
        for node in paused:
            cluster.wait_for_event("suspect", node.name, [observer])
        cluster.lab.record_for(1)
    assert not observer.get_events("failed")


def test_agent_that_is_killed_with_unread_data_is_crashed(create_cluster):
    cluster = create_default_cluster(create_cluster, 2)
    cluster[1].pause()
    cluster.wait_for_event("suspect", "n1", [cluster[0]])
    cluster.lab.record_for(0.3)  # longer than a delayed TCP acknowledgement
    assert_crash_is_detected(cluster, cluster[1])


def test_falsely_crashed_node_and_its_workers_learn_of_it(create_cluster):
    cluster = create_cluster(3, start=False)
    node = cluster[1]
    proxy = start_behind_proxy(cluster, node)
    worker = ScriptedClient(cluster.lab, node.host)
    worker.run_command("register", "name", "w")
    assert worker.send_request("self") == "0"
    node.pause()
    with cluster.faults.reject_traffic("udp", node.host):
        proxy.kill()
        cluster.wait_for_event("failed", node.name, cluster.get_nodes_except(node))
    assert (node.name, "crashed") in get_verdicts(cluster)
    node.resume()
    cluster.wait_for_event("recovered", node.name, [node])
    cluster.wait_for_convergence()
    worker.wait_for_response(str(SELF_WAS_FAILED), "self")


def test_restart_with_the_clock_behind_joins_once_at_a_node_that_missed_it(create_cluster):
    cluster = create_cluster(3, *TUNED_FLAGS, start=False)
    informed, uninformed, node = cluster
    for member in (informed, node):
        member.start()
    cluster.wait_for_convergence([informed, node])
    node.kill()
    node.agent.wait()
    with cluster.faults.partition_network(informed.host):
        uninformed.start()
        node.start("--join", uninformed.host.get_endpoint(),
                   env=WallClock(cluster.lab.directory / "clock", -3600).env)
        cluster.wait_for_convergence([uninformed, node])
    cluster.wait_for_convergence()
    assert [event.kind for event in uninformed.get_events(member=node.name)
            if event.kind in ("joined", "failed")] == ["joined"]
