"""The parts of rollcall.torch that need no torch, on real agents. test_torch.py has the rest."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from lab import get_child_pids, get_site_packages
from lab.training import Trainer

MOCK_TORCHRUN = Path(__file__).with_name("torch_scripts") / "mock_torchrun.py"


def start_node(host, nnodes="2:4", join_timeout=60, **env):
    # With this --stall-after, a wait for a killed agent's restart fails the test.
    return Trainer(host, sys.executable, MOCK_TORCHRUN, nnodes, join_timeout,
                   env={"ROLLCALL_STALL_AFTER": "10m", **env})


def get_world(node):
    """Returns the world in which the node's workers run now, or None."""
    lines = node.process.stdout.splitlines()
    return json.loads(lines[-1]) if lines and lines[-1].startswith("{") else None


def wait_for_world(lab, nodes, previous_store=None):
    """Waits until exactly `nodes` are in one world. Returns its store."""
    def find_store():
        worlds = [get_world(node) for node in nodes]
        if not all(world and world["size"] == len(nodes) for world in worlds):
            return None
        stores = {(world["store_host"], world["store_port"]) for world in worlds}
        if len(stores) != 1 or previous_store in stores:
            return None
        hosts = {world["rank"]: node.host for world, node in zip(worlds, nodes)}
        assert sorted(hosts) == list(range(len(nodes)))
        assert worlds[0]["store_host"] == hosts[0].address
        return stores.pop()

    return lab.wait_until(find_store, f"a world of {nodes}", 60)


def start_job(lab, hosts, nnodes="2:4"):
    nodes = [start_node(host, nnodes) for host in hosts]
    wait_for_world(lab, nodes)
    return nodes


def test_job_survives_two_losses_in_turn_and_admits_a_node_without_the_endpoint(create_lab):
    lab = create_lab(4)
    nodes = start_job(lab, lab.hosts)
    lab.faults.set_link_down(lab.hosts[0])
    wait_for_world(lab, nodes[1:])
    nodes[0].process.wait_for_output("stopped")
    nodes[1].kill()
    wait_for_world(lab, nodes[2:])
    nodes[1] = start_node(lab.hosts[1])
    wait_for_world(lab, nodes[1:])
    assert get_world(nodes[0]) is None


def test_small_side_of_a_partition_stops_although_it_has_min_nodes(create_lab):
    lab = create_lab(5)
    nodes = start_job(lab, lab.hosts, "2:5")
    outputs = [node.process.stdout for node in nodes[:2]]
    with lab.faults.partition_network(*lab.hosts[:2]):
        wait_for_world(lab, nodes[2:])
        lab.wait_until(lambda: not any(map(get_world, nodes[:2])), "the small side's stop")
        lab.record_for(0.3)
        assert [node.process.stdout for node in nodes[:2]] == [
            output + "stopped\n" for output in outputs]
    wait_for_world(lab, nodes)


def test_node_beyond_max_waits_replaces_a_lost_one_or_ends_with_the_job(create_lab):
    lab = create_lab(4)
    nodes = start_job(lab, lab.hosts[:3], "3:3")
    outputs = [node.process.stdout for node in nodes]
    waiting_nodes = []
    for _ in range(2):  # the second shares a host with the first
        waiting_nodes.append(start_node(lab.hosts[3], "3:3"))
        lab.wait_until(lambda: len(json.loads(lab.hosts[0].run(
            get_site_packages() / "bin/rollcall", "epoch", "--group", "torchrun-id",
            "--json").stdout)["members"]) == 3 + len(waiting_nodes))
    assert [node.process.stdout for node in nodes] == outputs
    nodes.pop().kill()
    nodes.append(waiting_nodes[0])
    wait_for_world(lab, nodes)

    nodes[0].process.signal(signal.SIGUSR2)
    nodes[0].process.wait_for_output("finishing")
    for node in nodes[1:]:
        node.process.signal(signal.SIGUSR2)
    assert [node.process.wait() for node in [*nodes, waiting_nodes[1]]] == [0] * 4
    assert "{" not in waiting_nodes[1].process.stdout
    assert not list(lab.hosts[0].tmp.glob("rollcall-*/*"))


def test_local_failure_restarts_all_and_an_abort_below_min_ends_the_job(create_lab):
    lab = create_lab(2)
    nodes = start_job(lab, lab.hosts, "2:2")
    store = wait_for_world(lab, nodes)
    nodes[0].process.signal(signal.SIGUSR1)
    wait_for_world(lab, nodes, store)
    assert "local" in nodes[0].process.stdout
    nodes[1].process.signal(signal.SIGHUP)
    assert nodes[0].process.wait() == 1
    assert "the workers of another node failed" in nodes[0].process.stdout


def test_late_node_does_not_restart_a_job_that_is_finishing(create_lab):
    lab = create_lab(3)
    nodes = start_job(lab, lab.hosts[:2], "2:3")
    nodes[0].process.signal(signal.SIGUSR2)
    nodes[0].process.wait_for_output("finishing")
    assert start_node(lab.hosts[2], "2:3").process.wait() == 0
    assert get_world(nodes[1]) and nodes[0].process.running
    nodes[1].process.signal(signal.SIGUSR2)
    assert [node.process.wait() for node in nodes] == [0, 0]


def test_workers_continue_after_the_other_nodes_have_finished_and_exited(create_lab):
    lab = create_lab(2)
    nodes = [start_node(host, "2:2", EXIT_BARRIER_S=0.1) for host in lab.hosts]
    wait_for_world(lab, nodes)
    nodes[1].process.signal(signal.SIGUSR2)
    assert nodes[1].process.wait() == 0
    lab.record_for(0.5)
    assert get_world(nodes[0])
    nodes[0].process.signal(signal.SIGUSR2)
    assert nodes[0].process.wait() == 0


def test_worker_that_arrives_as_the_job_ends_does_not_repeat_it(create_cluster):
    cluster = create_cluster(1, "--expect-nodes", 1)
    program = """
import signal, sys
from rollcall.torch._training_group import TrainingGroup
signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
group = TrainingGroup("g", None, 60)
print("registered", flush=True)
group.join_epoch(lambda: 1)
group.confirm_work(is_last=True)
print("finished", flush=True)
signal.pause()
"""

    def start_worker(output):
        process = Trainer(cluster[0].host, sys.executable, "-c", program).process
        process.wait_for_output(output)
        return process

    first, late = start_worker("finished"), start_worker("registered")
    first.signal(signal.SIGUSR1)
    assert late.wait() == 1 and "the job finished without this worker" in late.stderr
    start_worker("finished")  # a later run of the same group


@pytest.mark.slow
def test_one_of_two_nodes_returns_and_the_command_can_be_repeated(create_lab):
    lab = create_lab(2)
    for _ in range(2):
        nodes = start_job(lab, lab.hosts, "2:2")
        for index in 1, 0:
            store = wait_for_world(lab, nodes)
            nodes[index].kill()
            nodes[1 - index].process.wait_for_output("stopped")
            nodes[index] = start_node(lab.hosts[index], "2:2")
            wait_for_world(lab, nodes, store)
        for node in nodes:
            node.kill()


@pytest.mark.slow
def test_job_resumes_after_a_killed_agent_and_after_an_outage_of_all_hosts(create_lab):
    lab = create_lab(3)
    nodes = start_job(lab, lab.hosts, "3:3")
    store = wait_for_world(lab, nodes)
    supervisor, = get_child_pids(nodes[0].process.pid)
    os.kill(*get_child_pids(supervisor), signal.SIGKILL)
    nodes[1].process.signal(signal.SIGUSR1)  # the agent may restart before it is excluded
    store = wait_for_world(lab, nodes, store)
    with lab.faults.set_link_down(*lab.hosts):
        lab.wait_until(lambda: not any(map(get_world, nodes)), "a stop at every node")
    wait_for_world(lab, nodes, store)


def test_existing_agents_are_used(create_cluster):
    cluster = create_cluster(2, "--expect-nodes", 2)
    start_job(cluster.lab, cluster.lab.hosts, "2:2")
    assert [member["group"] for member in cluster[0].get_members().values()
            if member["kind"] == "worker"] == ["torchrun-id"] * 2


@pytest.mark.parametrize("nnodes", ["3:3", "2:4"])
def test_node_with_other_nnodes_is_rejected(create_lab, nnodes):
    lab = create_lab(3)
    nodes = start_job(lab, lab.hosts[:2], "2:3")
    process = start_node(lab.hosts[2], nnodes).process
    assert process.wait() == 1
    assert f"this node has --nnodes {nnodes}, and n" in process.stdout
    wait_for_world(lab, nodes)


def test_too_few_nodes_are_reported(create_lab):
    lab = create_lab(3)
    nodes = [start_node(host, "3:3", 1.5) for host in lab.hosts[:2]]
    assert [node.process.wait() for node in nodes] == [1, 1]
    assert all("too few nodes" in node.process.stdout for node in nodes)


def test_different_keys_are_reported(create_lab):
    lab = create_lab(2)
    start_node(lab.hosts[0], "2:2").process.wait_for_output("ready")
    process = start_node(lab.hosts[1], "2:2", 1, ROLLCALL_KEY_FILE=lab.directory / "key").process
    assert process.wait() == 1
    assert "has another key" in process.stdout


@pytest.mark.parametrize("variable, value, cause", [
    ("ROLLCALL_FAIL_AFTER", "soon", "ROLLCALL_FAIL_AFTER"),
    ("ROLLCALL_KEY_FILE", "/proc/none/key", "cannot write the key file")])
def test_agent_that_cannot_start_is_reported(create_lab, variable, value, cause):
    process = start_node(create_lab(1).hosts[0], **{variable: value}).process
    assert process.wait() == 1
    assert process.stdout.startswith("NoAgentError: no agent:") and cause in process.stdout
