"""The PSM2 rail, with the real libpsm2 on its shared-memory device."""

import contextlib
import json
import operator
import os
import random
import shutil
import signal
import statistics
import time
from pathlib import Path

import pytest

from lab import ROOT, get_built_path, get_rollcall_path
from lab.psm2 import SimulatedAdapter, get_helper_pid, wait_for_rail

RECOVERY_TIMEOUT_S = 10  # the rail must recover within this time after a fault is reverted


@pytest.fixture
def create_psm2_cluster(create_cluster):
    def create(count, *flags, **options):
        cluster = create_cluster(count, "--fail-after", "250ms", *flags, psm2=True, **options)
        if options.get("start", True):
            wait_for_pings(cluster)
        return cluster

    return create


def wait_for_pings(cluster, timeout=20):
    """Waits until every node can ping every other over PSM2 and reports the rail up."""
    def can_reach_all(node):
        return node.run("ping", "--rail", "psm2", "--timeout", "200ms", check=False).returncode == 0

    cluster.lab.wait_until(lambda: all(map(can_reach_all, cluster)), "pings over PSM2", timeout)
    wait_for_rail(cluster)


def get_failure_events(cluster, excluded=None):
    return [event for event in cluster.get_events()
            if event.kind in ("suspect", "failed", "isolated", "gap", "agent-lost")
            and (excluded is None or excluded.name not in (event.member, event.observer))]


def count_log_matches(node, text):
    """Waits until the log contains `text`, and returns the number of occurrences."""
    node.agent.wait_for_output(text)
    return node.agent.stderr.count(text)


def list_segments(lab):
    return sorted(lab.shm.glob("psm2_shm.*"))


def get_segment(cluster, node):
    [segment] = cluster.lab.shm.glob(f"psm2_shm.*{get_helper_pid(node):08x}0000000a0")
    return segment


def is_running(pid):
    return Path(f"/proc/{pid}/exe").exists()


def broadcast_and_wait(cluster, sender, text):
    since = time.monotonic()
    sender.run("send", "news", text)
    assert {event["text"]
            for event in cluster.wait_for_event("message", None, cluster.nodes, since)} \
        == {text}


def wait_for_rail_event(cluster, rail, state, member, observers, since):
    def has_reported(node):
        return any((event["rail"], event["rail_state"]) == (rail, state)
                   for event in node.get_events("rail", member.name, since))

    cluster.lab.wait_until(lambda: all(map(has_reported, observers)),
                           f"{rail} {state} of {member} at {observers}")


# Start-up


def test_agent_without_an_adapter_uses_udp_and_logs_it_once(create_cluster):
    cluster = create_cluster(2)
    for node in cluster:
        assert get_helper_pid(node) is None
        assert node.get_members()["n0"]["rails"] == {"udp": "up"}
    for node in cluster:
        node.terminate()
        assert node.agent.wait() == 0
        assert count_log_matches(node, "using UDP alone: this node has no Omni-Path adapter") == 1
        assert "psm2" not in node.agent.stderr.lower()


@pytest.mark.parametrize("contexts, helper, cause", [
    (0, True, "no free context"),
    (100, True, "psm2_ep_open failed"),  # the device file is empty
    (100, False, "install it in the same directory as rollcall"),
])
def test_startup_failure_is_reported_and_fatal_only_with_require(create_psm2_cluster, contexts,
                                                                 helper, cause):
    cluster = create_psm2_cluster(2, start=False)
    program = get_rollcall_path() if helper else shutil.copy(get_rollcall_path(),
                                                             cluster.lab.directory)
    for node in cluster:
        SimulatedAdapter(node.host, contexts)
        del node.host.env["PSM2_DEVICES"]
    job = {"SLURM_JOB_ID": 1, "SLURM_JOB_CPUS_PER_NODE": 4}

    required = cluster[0].host.run(program, "agent", "--psm2", "require", env=job, check=False)
    assert required.returncode == 1
    assert cause in required.stderr.splitlines()[-1]

    cluster[1].agent = cluster[1].host.start(program, "agent", env=job)
    cluster[1].agent.wait_for_output(cause)
    assert cause in cluster[1].run_json("status")["rails"]["psm2"]["detail"]
    cluster.lab.record_for(0.4)  # covers a retry
    assert count_log_matches(cluster[1], "using UDP alone") == 1


SLURM_JOB = {"SLURM_JOB_ID": 1, "SLURM_JOB_CPUS_PER_NODE": "36(x2)"}


@pytest.mark.parametrize("env, host_file, flags, is_started", [
    (SLURM_JOB, None, [], False),
    (SLURM_JOB | {"SLURM_TASKS_PER_NODE": "35(x2)"}, None, [], True),
    (SLURM_JOB, None, ["--psm2-reserve", "4(x2),3"], True),
    ({"PBS_JOBID": 1}, "n0\n" * 36, [], False),
    ({"PBS_JOBID": 1}, "n0\n" * 35 + "198.18.0.99\n", [], True),
    ({"JOB_ID": 1}, "n0 36 all.q@n0 UNDEFINED\n", [], False)],
    ids=["cpus", "tasks", "option", "pbs-full", "pbs", "sge"])
def test_auto_reserves_a_context_for_each_task(create_psm2_cluster, env, host_file, flags,
                                               is_started):
    [node] = create_psm2_cluster(1, start=False)
    SimulatedAdapter(node.host, free_contexts=36)
    del node.host.env["PSM2_DEVICES"]
    if host_file:
        (node.host.tmp / "hosts").write_text(host_file)
        env = env | {"PBS_NODEFILE": "/tmp/hosts", "PE_HOSTFILE": "/tmp/hosts"}
    node.host.start(get_rollcall_path(), "agent", *flags, env=env).wait_for_output(
        "psm2_ep_open failed" if is_started  # the device file is empty
        else "36 free contexts of hfi1_0 are reserved for the job's 36 tasks")


def test_libpsm2_initialises_on_a_renamed_adapter(create_psm2_cluster):
    [node] = create_psm2_cluster(1, start=False)
    SimulatedAdapter(node.host, name="opap59s0")
    del node.host.env["PSM2_DEVICES"]
    result = node.host.run(get_rollcall_path(), "agent", "--psm2", "require", check=False)
    assert "psm2_ep_open failed" in result.stderr  # without its sysfs path, psm2_init fails


def test_helper_inherits_only_known_libpsm2_settings(create_psm2_cluster):
    [node] = cluster = create_psm2_cluster(1, start=False)
    passed = {"PSM2_PKEY": "0x8001", "HFI_SL": "1", "LD_LIBRARY_PATH": "/tmp"}
    removed = dict.fromkeys(["HFI_FORCE_CPUAFFINITY", "PSM2_ERRCHK_TIMEOUT", "PSM2_BOUNCE_SZ",
                             "PSM2_CUDA", "PSM2_UNKNOWN", "HFI_SL_", "PSM2_RCVTHREAD"], "1")
    node.start(env=passed | removed)
    cluster.lab.wait_until(lambda: "PSM2 is up" in node.agent.stderr)
    entries = Path(f"/proc/{get_helper_pid(node)}/environ").read_text().split("\0")
    assert {name: value for name, value in (passed | removed).items()
            if f"{name}={value}" in entries} == passed


def test_full_dev_shm_disables_only_the_rail_until_space_is_freed(create_psm2_cluster):
    cluster = create_psm2_cluster(3, shm_mb=32)
    with cluster.faults.fill_filesystem(cluster.lab.shm):
        kill_helper(cluster, cluster[0])
        cluster.lab.wait_until(
            lambda: "/dev/shm is full" in cluster[0].run_json("status")["rails"]["psm2"]["detail"])
        broadcast_and_wait(cluster, cluster[0], "meanwhile")
    wait_for_pings(cluster, RECOVERY_TIMEOUT_S)
    assert get_failure_events(cluster) == []


# Wakeups


def test_an_idle_helper_sleeps_and_a_packet_wakes_it(create_cluster):
    cluster = create_cluster(2, "--probe-interval", "1s", "--fail-after", "30s", psm2=True)
    wait_for_pings(cluster)

    def count_sleeps():
        status = Path(f"/proc/{get_helper_pid(cluster[1])}/status").read_text()
        return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])

    start_time, start_count = time.monotonic(), count_sleeps()
    cluster.lab.record_for(1)
    assert count_sleeps() - start_count < 30 * (time.monotonic() - start_time)

    # A stopped process keeps the signal pending, which shows that the peer sent it.
    with pause_helper(cluster[1]) as pid:
        cluster[0].run("ping", "--rail", "psm2", "--timeout", "50ms", check=False)
        cluster.lab.wait_until(lambda: is_signal_pending(pid, signal.SIGURG))
    cluster.lab.wait_until(lambda: not is_signal_pending(pid, signal.SIGURG))


@contextlib.contextmanager
def pause_helper(node):
    pid = get_helper_pid(node)
    os.kill(pid, signal.SIGSTOP)
    yield pid
    os.kill(pid, signal.SIGCONT)


def is_signal_pending(pid, number):
    mask = Path(f"/proc/{pid}/status").read_text().split("ShdPnd:")[1].split()[0]
    return bool(int(mask, 16) >> (number - 1) & 1)


# One rail alone


def test_blocked_ip_causes_no_failure_and_events_are_delivered(create_psm2_cluster):
    cluster = create_psm2_cluster(5)
    with cluster.faults.block_traffic("ip") as fault:
        for node in cluster:
            wait_for_rail_event(cluster, "udp", "down", node, cluster.get_nodes_except(node),
                                fault.since)
        broadcast_and_wait(cluster, cluster[1], "over the fabric")
        cluster[2].run("tag", "role=spare")
        cluster.wait_for_event("updated", "n2", cluster.nodes, fault.since)
        assert cluster[0].get_members()["n3"]["rails"] == {"udp": "down", "psm2": "up"}
        assert get_failure_events(cluster) == []

        # Signal both processes, as a scheduler does: the leave message must still be sent.
        cluster[3].agent.signal(signal.SIGTERM, group=True)
        cluster.wait_for_event("left", "n3", cluster.get_nodes_except(cluster[3]))
        cluster[4].kill()
        cluster.wait_for_event("failed", "n4", cluster.nodes[:3])
        revert_time = fault.revert()
    for node in cluster.nodes[:3]:
        wait_for_rail_event(cluster, "udp", "up", node, cluster.nodes[:3], revert_time)
    assert {event.member for event in get_failure_events(cluster)
            if event.kind != "agent-lost"} == {"n4"}


@pytest.mark.slow
@pytest.mark.parametrize("on_all_nodes", [False, True])
def test_members_reachable_only_by_neighbours_are_not_suspected(create_cluster, on_all_nodes):
    cluster = create_cluster(40, psm2=True)
    wait_for_rail(cluster)
    victims = cluster.nodes if on_all_nodes else [cluster[7]]
    with cluster.faults.block_traffic("ip", *(victim.host for victim in victims)) as fault:
        for victim in victims:
            wait_for_rail_event(cluster, "udp", "down", victim, cluster.nodes, fault.since)
        cluster.lab.record_for(15)
        broadcast_and_wait(cluster, cluster[7], "over the fabric")
        assert get_failure_events(cluster) == []
        cluster[20].kill()
        cluster.wait_for_event("failed", "n20", cluster.get_nodes_except(cluster[20]))
        cluster.lab.record_for(5)
    assert get_failure_events(cluster, excluded=cluster[20]) == []


def test_ethernet_down_with_fabric_up_is_a_rail_event_and_no_failure(create_psm2_cluster):
    cluster = create_psm2_cluster(4)
    victim, others = cluster[2], cluster.get_nodes_except(cluster[2])
    with cluster.faults.set_link_down(victim.host) as fault:
        wait_for_rail_event(cluster, "udp", "down", victim, others, fault.since)
        broadcast_and_wait(cluster, victim, "still here")
        ping = cluster[0].run("ping", "--timeout", "300ms", "--json", check=False)
        rails = {row["member"]: row["rails"] for row in json.loads(ping.stdout)["members"]}["n2"]
        assert (rails["udp"]["outcome"], rails["psm2"]["outcome"]) == ("silent", "answered")
        revert_time = fault.revert()
    wait_for_rail_event(cluster, "udp", "up", victim, others, revert_time)
    assert get_failure_events(cluster) == []
    assert {event.member for event in cluster.get_events("rail", since=fault.since)
            if event.observer != victim.name} == {victim.name}


def test_rail_recovers_through_a_new_helper_while_ip_is_down(create_cluster):
    cluster = create_cluster(4, psm2=True)
    wait_for_pings(cluster)
    with cluster.faults.block_traffic("ip") as fault:
        wait_for_rail_event(cluster, "udp", "down", cluster[1], cluster.nodes, fault.since)
        helper = get_helper_pid(cluster[1])
        kill_helper(cluster, cluster[1])
        cluster.lab.wait_until(lambda: not is_running(helper))
        wait_for_pings(cluster, RECOVERY_TIMEOUT_S)
        cluster.wait_for_convergence()
    assert cluster.get_events("failed") == []


def test_rail_recovers_on_a_node_that_was_isolated(create_cluster):
    cluster = create_cluster(4, "--fail-after", "30s", psm2=True)
    wait_for_pings(cluster)
    with cluster.faults.block_traffic("ip") as fault:
        wait_for_rail_event(cluster, "udp", "down", cluster[1], cluster.nodes, fault.since)
        stop_helper(cluster, cluster[1])
        cluster.wait_for_event("isolated", None, observers=[cluster[1]])
        wait_for_pings(cluster, RECOVERY_TIMEOUT_S)
        cluster.wait_for_convergence()


def test_a_host_that_is_silent_on_both_rails_fails(create_psm2_cluster):
    cluster = create_psm2_cluster(4)
    victim = cluster[1]
    cluster.faults.set_link_down(victim.host)
    victim.pause()
    events = cluster.wait_for_event("failed", victim.name, cluster.get_nodes_except(victim))
    assert {event["reason"] for event in events} == {"unreachable"}
    assert get_failure_events(cluster, excluded=victim) == []


def test_the_ports_state_is_published_even_with_the_rail_off(create_cluster):
    cluster = create_cluster(2, "--psm2", "off", start=False)
    adapter = SimulatedAdapter(cluster[1].host)
    cluster.start_and_converge()
    for sysfs_state, expected in [("4: ACTIVE", "active"), ("1: DOWN", "down")]:
        adapter.set_port(sysfs_state)
        cluster.lab.wait_until(lambda: cluster[0].get_members()["n1"].get("port_state") == expected)
    assert get_failure_events(cluster) == []


# Helper faults


def kill_helper(cluster, node):
    os.kill(get_helper_pid(node), signal.SIGKILL)


def stop_helper(cluster, node):
    os.kill(get_helper_pid(node), signal.SIGSTOP)


def remove_segment(cluster, node):
    """As systemd's RemoveIPC does at a logout."""
    get_segment(cluster, node).unlink()


def hold_queue_lock(cluster, node):
    """Leaves the node's queue lock held, as a peer does when it is killed during a send."""
    spin_lock_offset, locked_value = 4096 + 64, bytes(4)
    with get_segment(cluster, node).open("r+b") as segment:
        os.pwrite(segment.fileno(), locked_value, spin_lock_offset)
    kill_helper(cluster, cluster.get_nodes_except(node)[0])


@pytest.mark.parametrize("inject_fault", [
    kill_helper, stop_helper, remove_segment,
    pytest.param(hold_queue_lock, marks=pytest.mark.slow)])
def test_faulty_helper_is_replaced_without_suspicions(create_psm2_cluster, inject_fault):
    cluster = create_psm2_cluster(4)
    victim, others = cluster[2], cluster.get_nodes_except(cluster[2])
    helper, since = get_helper_pid(victim), time.monotonic()
    inject_fault(cluster, victim)
    for sender in cluster:
        broadcast_and_wait(cluster, sender, f"from {sender}")
    cluster.lab.wait_until(lambda: not is_running(helper), "the old helper's exit",
                           RECOVERY_TIMEOUT_S)
    wait_for_pings(cluster, RECOVERY_TIMEOUT_S - (time.monotonic() - since))

    assert get_failure_events(cluster) == []
    assert [len(node.get_events("message")) for node in cluster] == [len(cluster)] * len(cluster)
    cluster.lab.wait_until(lambda: len(list_segments(cluster.lab)) == len(cluster))
    if inject_fault in (kill_helper, stop_helper):
        assert count_log_matches(victim, "using UDP alone") == 1
    if inject_fault is stop_helper:
        wait_for_rail_event(cluster, "psm2", "down", victim, others, since)
        wait_for_rail_event(cluster, "psm2", "up", victim, others, since)


@pytest.mark.slow
def test_random_helper_faults_cause_no_suspicion_or_message_loss(create_cluster):
    cluster = create_cluster(20, psm2=True)
    wait_for_rail(cluster)
    rng = random.Random(1)
    for count in range(60):
        with contextlib.suppress(TypeError, ValueError,
                                 OSError):  # the node currently has no helper
            rng.choice([kill_helper, stop_helper, remove_segment, hold_queue_lock])(
                cluster, rng.choice(cluster))
        broadcast_and_wait(cluster, rng.choice(cluster), str(count))
        cluster.lab.record_for(rng.random() / 2)

    def are_helpers_stable():
        wait_for_rail(cluster)
        helpers = [get_helper_pid(node) for node in cluster]
        cluster.lab.record_for(4)  # longer than the detection time of any fault
        return helpers == [get_helper_pid(node) for node in cluster]

    cluster.lab.wait_until(are_helpers_stable, "stable helpers")
    assert len(list_segments(cluster.lab)) == len(cluster)
    assert get_failure_events(cluster) == []
    assert {len(node.get_events("message")) for node in cluster} == {60}


def test_helpers_and_segments_are_removed_after_the_agent_exits(create_psm2_cluster):
    cluster = create_psm2_cluster(4)
    helpers = [get_helper_pid(node) for node in cluster]
    cluster[0].terminate()
    cluster[1].kill()
    stop_helper(cluster, cluster[2])
    cluster[2].kill()
    cluster.lab.wait_until(lambda: not any(map(is_running, helpers[:3])), "three helpers' exit")
    cluster[3].agent.signal(signal.SIGKILL, group=True)
    cluster.lab.wait_until(lambda: not any(map(is_running, helpers)), "the helpers' exit")
    assert len(list_segments(cluster.lab)) == 1  # no process remained to remove the last one
    cluster[3].restart("--psm2", "off")
    cluster.lab.wait_until(lambda: not list_segments(cluster.lab), "an empty /dev/shm")


def get_resource_usage(cluster, nodes):
    """Returns bytes used in /dev/shm, and each process's descriptor and segment counts."""
    pids = [pid for node in nodes for pid in (node.agent.pid, get_helper_pid(node))]
    return [shutil.disk_usage(cluster.lab.shm).used,
            *(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids),
            *(Path(f"/proc/{pid}/maps").read_text().count("psm2_shm") for pid in pids)]


def read_private_kb(nodes):
    statuses = [Path(f"/proc/{pid}/status").read_text()
                for node in nodes for pid in (node.agent.pid, get_helper_pid(node))]
    return max(int(status.split("RssAnon:")[1].split()[0]) for status in statuses)


@pytest.mark.unsanitized
@pytest.mark.parametrize("restarts", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_repeated_peer_restarts_leak_no_resources(create_psm2_cluster, restarts):
    cluster = create_psm2_cluster(3)
    victim, survivors = cluster[2], cluster.nodes[:2]
    cluster.lab.wait_until(
        lambda: all(node.run_json("status")["counters"]["links"] == 4 for node in survivors))
    before, before_kb = get_resource_usage(cluster, survivors), read_private_kb(survivors)
    for restart in range(restarts):
        victim.agent.signal(signal.SIGKILL, group=restart % 2 == 0)
        victim.restart()
        cluster.wait_for_convergence()
        wait_for_pings(cluster, RECOVERY_TIMEOUT_S)
    cluster.lab.wait_until(lambda: all(
        map(operator.le, get_resource_usage(cluster, survivors), before)),
                           lambda: f"{before}, but {get_resource_usage(cluster, survivors)}")
    assert read_private_kb(survivors) < before_kb + 512
    assert get_failure_events(cluster, excluded=victim) == []
    assert [len(node.get_events("failed", victim.name)) for node in survivors] == [restarts] * 2


@pytest.mark.parametrize("count, minimum, max_median", [
    (6, 5, 5), pytest.param(16, 15, 15, marks=pytest.mark.slow),
    pytest.param(64, 4, 24, marks=pytest.mark.slow)])
def test_small_clusters_connect_to_all_peers_and_large_ones_to_neighbours(create_cluster, count,
                                                                          minimum, max_median):
    cluster = create_cluster(count, psm2=True)
    wait_for_rail(cluster)

    def get_connection_counts():
        return [node.run_json("status")["counters"]["psm2_connections"] for node in cluster]

    cluster.lab.wait_until(lambda: min(get_connection_counts()) >= minimum,
                           lambda: str(get_connection_counts()))
    cluster.lab.record_for(count / 8)  # covers a connection attempt to every neighbour
    # A member that follows a wide gap in the ring is the neighbour of many.
    assert statistics.median(get_connection_counts()) <= max_median


# User-facing programs


def test_the_hardware_check_passes_here_and_fails_without_a_rail(create_lab):
    lab = create_lab(3, psm2=True)
    path = {"PATH": f"{get_rollcall_path().parent}:{os.environ['PATH']}"}
    hosts = lab.directory / "hosts"
    hosts.write_text("n0\nn1\nn2\n")
    check = [ROOT / "transport/psm2/helper/rollcall-psm2-check", "--hostfile", hosts]
    for process in [host.start(*check, env=path) for host in lab.hosts]:
        assert process.wait() == 0, process
        assert "psm2: 2 of 2 answered" in process.stdout

    failure = lab.hosts[0].run(*check, env=path | {"PSM2_DEVICES": "self,shm,hfi"}, check=False)
    assert failure.returncode == 1
    assert "no Omni-Path adapter" in failure.stdout


def start_workers(cluster, rounds):
    workers = [node.host.start(get_built_path("docs/examples/psm2_workers"), rounds,
                               env={"PMI_RANK": rank, "PMI_SIZE": len(cluster)})
               for rank, node in enumerate(cluster)]
    for worker in workers:
        worker.wait_for_output("under way")
    return workers


def get_worker_output(worker):
    assert worker.wait(60) == 0
    return set(worker.stdout.splitlines()) - {"under way"}


def test_psm2_workers_report_killed_and_disconnected_peers_and_finish(create_cluster):
    cluster = create_cluster(4, "--psm2", "off", psm2=True, start=False)
    adapters = [SimulatedAdapter(node.host) for node in cluster]
    cluster.start_and_converge()
    workers = start_workers(cluster, 100)

    workers[1].kill()
    workers[3].signal(signal.SIGSTOP)  # simulates link loss, which shared memory lacks
    adapters[3].set_port("1: DOWN")
    for worker in (workers[0], workers[2]):
        assert get_worker_output(worker) == {"lost rank 1: exited",
                                             "lost rank 3: the fabric is down",
                                             "finished 100 rounds with 2 of 4 workers"}
    assert cluster[0].get_members()["n3"]["state"] == "alive"


@pytest.mark.slow
def test_psm2_workers_are_unaffected_by_helper_faults(create_psm2_cluster):
    cluster = create_psm2_cluster(3)
    workers = start_workers(cluster, 600)
    kill_helper(cluster, cluster[0])
    stop_helper(cluster, cluster[1])
    for worker in workers:
        assert get_worker_output(worker) == {"finished 600 rounds with 3 of 3 workers"}


@pytest.mark.slow
def test_node_unreachable_over_the_fabric_loses_the_rail_once_and_stays_alive(create_psm2_cluster):
    cluster = create_psm2_cluster(3, start=False)
    *others, victim = cluster
    for node in others:
        node.start()
    # With a private /dev/shm, its port and helper work but reach no peer. Its worker still does.
    victim.agent = victim.host.start(
        "unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev/shm && exec "$@"', "-",
        get_rollcall_path(), "agent", *victim.flags, "--join", cluster[0].host.get_endpoint())
    victim.start_watcher()
    workers = start_workers(cluster, 100)
    workers[2].signal(signal.SIGSTOP)

    wait_for_rail_event(cluster, "psm2", "down", victim, cluster.nodes, 0)
    for worker in workers[:2]:
        assert get_worker_output(worker) == {"lost rank 2: the fabric is down",
                                             "finished 100 rounds with 2 of 3 workers"}
    cluster.lab.record_for(6)  # covers a reconnection attempt by each node
    broadcast_and_wait(cluster, victim, "by UDP")
    assert [count_log_matches(node, "PSM2 is dropped for n2") for node in others] == [1, 1]
    assert {event.member for event in cluster.get_events("rail")} == {victim.name}
    assert get_failure_events(cluster) == []
