"""Verdicts of real agents under faults of real network stacks, at `--fail-after 250ms`."""

import contextlib
import os
import random

import pytest

from lab import WallClock

TUNED_FLAGS = ("--fail-after", "250ms")


def get_event_history(node, member):
    """Returns the events that `node` reported for `member`, except the first."""
    return [" ".join(filter(None, (event.kind, event.fields.get("reason"))))
            for event in node.get_events(member=member.name)][1:]


def assert_no_failures(cluster):
    cluster.wait_for_convergence()
    cluster.lab.record_for(0.5)
    assert not cluster.get_events("failed")


@pytest.mark.parametrize("size", [2, 3, 8])
def test_a_longer_outage_is_a_recovery_and_a_restart_is_not(create_cluster, size):
    cluster = create_cluster(size, *TUNED_FLAGS)
    victim, others = cluster[1], cluster.get_nodes_except(cluster[1])
    with cluster.faults.set_link_down(victim.host):
        cluster.wait_for_event("failed", victim.name, observers=others)
        cluster.wait_for_event("isolated", None, observers=[victim])
    cluster.wait_for_convergence()
    victim.restart()
    cluster.wait_for_convergence()
    for node in others:
        cluster.lab.wait_until(lambda: get_event_history(node, victim)[-1] == "joined",
                               "the new instance")
        event_kinds = [event.split()[0] for event in get_event_history(node, victim)
                       if "suspect" not in event]
        assert event_kinds == ["failed", "recovered", "failed", "joined"]
    assert {event.member for event in cluster.get_events("failed")} == {victim.name}


@pytest.mark.parametrize("seconds", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_shorter_outage_is_a_suspicion_and_a_crash_is_still_detected(create_cluster, seconds):
    cluster = create_cluster(6, "--fail-after", "30s")
    victim, killed, *others = cluster
    with cluster.faults.set_link_down(victim.host):
        cluster.wait_for_event("suspect", victim.name, observers=others)
        cluster.lab.record_for(seconds)
    cluster.wait_for_convergence()
    killed.kill()
    cluster.wait_for_event("failed", killed.name, observers=[victim, *others])
    assert get_event_history(others[0], victim)[:2] == ["suspect unreachable", "cleared"]
    assert {(e.member, e["reason"])
            for e in cluster.get_events("failed")} == {(killed.name, "crashed")}


@pytest.mark.parametrize("survivor_count", [2, 8])
def test_simultaneous_loss_of_any_fraction_of_hosts_is_detected(create_cluster, survivor_count):
    cluster = create_cluster(16, *TUNED_FLAGS)
    lost, remaining = cluster.nodes[:-survivor_count], cluster.nodes[-survivor_count:]
    cluster.faults.set_link_down(*(node.host for node in lost))
    cluster.wait_for_convergence(remaining)
    for node in remaining:
        assert sorted(e.member for e in node.get_events("failed")) == sorted(n.name for n in lost)


def test_sole_survivor_is_isolated_and_defers_verdicts(create_cluster):
    cluster = create_cluster(4, *TUNED_FLAGS, "--stall-after", "60s")
    cluster.faults.set_link_down(*(node.host for node in cluster.nodes[1:]))
    cluster.wait_for_event("isolated", None, observers=[cluster[0]])
    cluster.lab.record_for(1)
    assert not cluster[0].get_events("failed")


def test_partition_heals_with_no_failures_within_a_side(create_cluster):
    cluster = create_cluster(12, *TUNED_FLAGS)
    sides = cluster.nodes[:6], cluster.nodes[6:]
    with cluster.faults.partition_network(*(node.host for node in sides[0])):
        for side in sides:
            cluster.wait_for_convergence(side)
        sides[0][1].kill()
        cluster.wait_for_event("failed", "n1", observers=sides[0][2:])
    cluster.wait_for_convergence(cluster.get_nodes_except(sides[0][1]))
    cluster.lab.record_for(0.5)
    for side in sides:
        own = {node.name for node in side} - {"n1"}
        assert not [e for node in side for e in node.get_events("failed") if e.member in own]
    assert not cluster.get_events("recovered", "n1")


@pytest.mark.slow
def test_partition_longer_than_record_retention_heals_without_false_recovery(create_cluster):
    cluster = create_cluster(8, *TUNED_FLAGS)
    first_side, second_side = cluster.nodes[:4], cluster.nodes[4:]
    killed = first_side[1]
    with cluster.faults.partition_network(*(node.host for node in first_side)):
        for side in (first_side, second_side):
            cluster.wait_for_convergence(side)
        killed.kill()
        cluster.wait_for_event("failed", killed.name, observers=first_side[2:])
        cluster.lab.wait_until(lambda: killed.name not in first_side[0].get_members(),
                               "the record to expire", timeout=660)
    cluster.wait_for_convergence(cluster.get_nodes_except(killed))
    cluster.lab.record_for(2)
    assert not cluster.get_events("recovered", killed.name)
    for side in (first_side, second_side):
        own = {node.name for node in side} - {killed.name}
        assert not [e for node in side for e in node.get_events("failed") if e.member in own]
    for node in cluster.get_nodes_except(killed):
        assert len(node.get_events("failed", killed.name)) == 1
        assert len(node.get_events("joined", killed.name)) == 1


@pytest.mark.parametrize("seconds", [0, pytest.param(60, marks=pytest.mark.slow)])
def test_isolated_node_rejoins_after_its_seed_failed(create_cluster, seconds):
    cluster = create_cluster(4, *TUNED_FLAGS)
    seed, isolated, *others = cluster
    with cluster.faults.set_link_down(isolated.host):
        cluster.wait_for_event("failed", isolated.name, observers=others)
        seed.kill()
        cluster.lab.record_for(seconds)
    cluster.wait_for_convergence([isolated, *others])


@pytest.mark.parametrize("seconds", [0, pytest.param(30, marks=pytest.mark.slow)])
def test_stopped_agent_is_stalled_and_reports_no_failures_on_resume(create_cluster, seconds):
    cluster = create_cluster(5, *TUNED_FLAGS, "--stall-after", "2s")
    stopped, *others = cluster
    stopped.pause()
    for event in cluster.wait_for_event("failed", stopped.name, observers=others):
        assert event["reason"] == "stalled"
    cluster.lab.record_for(seconds)
    stopped.resume()
    cluster.wait_for_convergence()
    cluster.wait_for_event("recovered", stopped.name, observers=cluster.nodes)
    assert {event.member for event in cluster.get_events("failed")} == {stopped.name}


def test_pausing_all_agents_causes_no_failure(create_cluster):
    cluster = create_cluster(8, *TUNED_FLAGS)
    for node in cluster:
        node.pause()
    cluster.lab.record_for(1.5)
    for node in cluster:
        node.resume()
        cluster.lab.record_for(0.1)
    assert_no_failures(cluster)


FAULTS = {
    "loss": lambda cluster: cluster.faults.inject_loss(30),
    "delay": lambda cluster: cluster.faults.inject_delay(0.05, jitter=0.02),
    "one way": lambda cluster: cluster.faults.block_one_way(cluster[1].host, cluster[2].host),
    "no tcp": lambda cluster: cluster.faults.block_traffic("tcp"),
    "tcp reset": lambda cluster: cluster.faults.reject_traffic("tcp"),
    "no icmp": lambda cluster: cluster.faults.block_traffic("icmp"),
    "busy": lambda cluster: cluster.faults.saturate_cpus(),
}


@pytest.mark.parametrize("names, seconds", [
    (("loss", "one way", "no icmp", "tcp reset"), 3),
    (("delay", "no tcp"), 3),
    *(pytest.param((name,), 10, marks=pytest.mark.slow) for name in FAULTS),
    pytest.param(("loss", "delay", "one way", "no tcp", "busy"), 30, marks=pytest.mark.slow),
], ids=str)
def test_network_faults_cause_no_failure(create_cluster, names, seconds):
    cluster = create_cluster(8, *TUNED_FLAGS)
    with contextlib.ExitStack() as faults:
        for name in names:
            faults.enter_context(FAULTS[name](cluster))
        cluster.lab.record_for(seconds)
    assert_no_failures(cluster)


@pytest.mark.slow
def test_pauses_with_cpu_load_loss_and_delay_cause_no_failure(create_cluster):
    cluster, rng = create_cluster(8, *TUNED_FLAGS), random.Random(1)
    with FAULTS["delay"](cluster), FAULTS["loss"](cluster), FAULTS["busy"](cluster):
        for _ in range(8):
            node = rng.choice(cluster.nodes)
            node.pause()
            cluster.lab.record_for(3)
            node.resume()
            cluster.lab.record_for(1)
    assert_no_failures(cluster)


def test_mixed_timers_and_wall_clock_steps_cause_no_failure(create_cluster):
    cluster = create_cluster(4, start=False)
    clock = WallClock(cluster.lab.directory / "clock")
    cluster[0].start(*TUNED_FLAGS, env=clock.env)
    cluster[1].start("--probe-interval", "20ms", *TUNED_FLAGS)
    cluster[2].start("--probe-interval", "1s", "--fail-after", "5s")
    cluster[3].start(*TUNED_FLAGS)
    cluster.wait_for_convergence()
    for offset in (3600, -86400):
        clock.set_offset(offset)
        cluster.lab.record_for(1)
    assert_no_failures(cluster)


def test_a_restart_on_a_new_address_with_the_clock_behind(create_cluster):
    cluster = create_cluster(4, *TUNED_FLAGS, start=False)
    *members, spare = cluster
    for node in members:
        node.start()
    cluster.wait_for_convergence(members)
    members[2].kill()
    spare.start("--name", "n2", env=WallClock(cluster.lab.directory / "clock", -3600).env)
    for node in members[:2]:
        cluster.lab.wait_until(lambda: len(node.get_events("joined", "n2")) == 2,
                               "the new instance")
        assert get_event_history(node, members[2])[-2].startswith("failed")
        assert node.get_members()["n2"]["address"] == spare.host.get_endpoint()


def test_another_cluster_on_a_members_address_is_rejected(create_cluster):
    cluster = create_cluster(3, *TUNED_FLAGS)
    *members, reused_node = cluster
    with cluster.faults.set_link_down(reused_node.host):
        cluster.wait_for_event("failed", reused_node.name, observers=members)
        reused_node.restart("--cluster", "other", "--name", "stranger", "--join",
                            reused_node.host.get_endpoint())
    cluster.lab.wait_until(lambda: reused_node.run("status", "--json", check=False).returncode != 3
                           and reused_node.run_json("status")["counters"]["refused_cluster"] > 0,
                           "rejections")
    assert list(reused_node.get_members()) == ["stranger"]
    assert sorted(members[0].get_members()) == ["n0", "n1", "n2"]


def test_unreachable_route_causes_isolation(create_cluster):
    cluster = create_cluster(3, *TUNED_FLAGS)
    node = cluster[2]
    node.host.run_ip("route add unreachable 198.18.0.0/25")
    cluster.wait_for_event("isolated", None, observers=[node])
    node.host.run_ip("route delete unreachable 198.18.0.0/25")
    cluster.wait_for_convergence()
    assert not node.get_events("failed")


def test_transient_send_errors_are_counted_and_cause_no_failure(create_cluster):
    cluster = create_cluster(3)
    node = cluster[2]
    node.host.run_ip("route add blackhole 198.18.0.0/25")  # the kernel answers a send with EINVAL
    cluster.lab.wait_until(lambda: node.run_json("status")["rails"]["udp"]["send_failures"] > 0,
                           "a failed send")
    node.host.run_ip("route delete blackhole 198.18.0.0/25")
    assert_no_failures(cluster)


def test_one_kill_among_64_is_one_event_at_each_of_the_63(create_cluster):
    cluster = create_cluster(64)
    killed, *others = cluster
    killed.kill()
    cluster.wait_for_event("failed", killed.name, observers=others)
    cluster.lab.record_for(0.5)
    assert len(cluster.get_events("failed")) == 63


@pytest.mark.slow
def test_memory_and_traffic_return_to_baseline_after_10000_transient_nodes(create_cluster):
    cluster = create_cluster(4, *TUNED_FLAGS, start=False)
    *members, transient_node = cluster
    for node in members:
        node.start()
    cluster.wait_for_convergence(members)

    def read_resident_bytes():
        with open(f"/proc/{members[0].agent.pid}/statm") as statm:
            return os.sysconf("SC_PAGESIZE") * int(statm.read().split()[1])

    def measure_traffic():
        before = cluster.lab.switch.get_traffic_totals()[1]
        cluster.lab.record_for(5)
        return cluster.lab.switch.get_traffic_totals()[1] - before

    initial_memory, initial_traffic = read_resident_bytes(), measure_traffic()
    for batch in range(0, 10_000, 50):
        agents = {f"transient{batch + i}": transient_node.spawn(
            "agent", "--name", f"transient{batch + i}", "--bind",
            transient_node.host.get_endpoint(8000 + i),
            "--socket", transient_node.host.directory / f"{i}.sock", "--join",
            members[0].host.get_endpoint())
            for i in range(50)}
        cluster.lab.wait_until(lambda: agents.keys() <= members[0].live_nodes,
                               "the transient nodes")
        for agent in agents.values():
            agent.terminate()
        assert {agent.wait() for agent in agents.values()} == {0}
    peak_memory = read_resident_bytes()
    # The newest 1,024 records are retained for ten minutes.
    cluster.lab.wait_until(lambda: len(members[0].get_members()) == 3, "expiry", timeout=660)
    # The allocator's cache of small blocks pins up to 448 pages.
    cluster.lab.wait_until(lambda: read_resident_bytes() < initial_memory + 2e6,
                           lambda: f"about {initial_memory} bytes, not {read_resident_bytes()}")
    cluster.lab.record_for(15)
    print(
        f"resident bytes: {initial_memory}, then {peak_memory}, "
        f"and {read_resident_bytes()} at last")
    assert measure_traffic() < 1.3 * initial_traffic
    assert not cluster.get_events("failed")
