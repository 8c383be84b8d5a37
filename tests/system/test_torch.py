"""torchrun and @rollcall.torch.elastic with the real PyTorch, on gloo."""

import os
import signal
import time
from pathlib import Path

import pytest

from lab import get_child_pids
from lab.training import (
    ALLREDUCE_WORKER, ELASTIC_EXAMPLE, TIMEOUT_S, Trainer, get_resource_minimum, get_torch_python,
    start_torchrun, start_worker, wait_for_step)

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).with_name("torch_scripts")
# The workers' sums differ from a serial run's only in the order of their terms.
REPLAY_TOLERANCE = 1e-10


def check_replay(lab, trainers, step_count, outputs):
    """Checks that the replicas are identical, and equal a serial run of each step once."""
    for trainer in trainers:
        numbers = [step.number for step in trainer.steps]
        assert numbers == sorted(set(numbers))
    assert {step.number for trainer in trainers for step in trainer.steps} == set(range(step_count))
    replay = Trainer(lab.hosts[0], get_torch_python(), SCRIPTS / "replay.py", ELASTIC_EXAMPLE,
                     step_count, *outputs).process
    assert replay.wait(TIMEOUT_S) == 0
    replica_error, replay_error, error_without_one_step = map(float, replay.stdout.split())
    assert replica_error == 0
    assert replay_error < REPLAY_TOLERANCE < error_without_one_step / 1000


def test_example_survives_a_killed_worker_and_a_silent_host(create_cluster):
    cluster = create_cluster(4, "--expect-nodes", 4, "--fail-after", "250ms")
    lab, step_count = cluster.lab, 1000
    outputs = [lab.directory / f"{host.name}.pt" for host in lab.hosts]

    def start_example(host):
        return start_worker(host, 4, ELASTIC_EXAMPLE, "--steps", step_count, "--pause", "0.04",
                            "--output", outputs[host.index])

    trainers = [start_example(host) for host in lab.hosts]
    wait_for_step(lab, trainers)
    resources = get_resource_minimum(lab, trainers[3])
    victim = trainers.pop(0)
    wait_for_step(lab, trainers, victim.kill())
    trainers.insert(0, start_example(lab.hosts[0]))
    wait_for_step(lab, trainers, time.monotonic())
    for index in 0, 1, 2:
        with lab.faults.set_link_down(lab.hosts[index]) as fault:
            recovered_at = wait_for_step(lab, trainers[:index] + trainers[index + 1:], fault.since)
            lab.record_for(0.5)
            assert trainers[index].steps[-1].time < recovered_at
        wait_for_step(lab, trainers, recovered_at)
    lab.wait_until(lambda: get_resource_minimum(lab, trainers[3]) == resources,
                   lambda: f"{resources}, but {trainers[3].count_resources()}")
    assert [trainer.process.wait(TIMEOUT_S) for trainer in trainers] == [0] * 4
    check_replay(lab, [victim, *trainers], step_count, outputs)


def test_faults_at_each_phase_of_recovery_lose_no_step(create_cluster):
    cluster = create_cluster(3, "--expect-nodes", 3, "--fail-after", "250ms")
    lab, step_count = cluster.lab, 40
    trainers = [start_worker(host, 3, SCRIPTS / "faulty_example.py", ELASTIC_EXAMPLE,
                             lab.directory, "--steps", step_count) for host in lab.hosts]
    assert [trainer.process.wait(TIMEOUT_S) for trainer in trainers] == [0] * 3
    faults = [line for trainer in trainers for line in trainer.process.stdout.splitlines()
              if line.startswith("fault")]
    assert len(set(faults)) == 6, faults
    check_replay(lab, trainers, step_count, list(lab.directory.glob("*.pt")))


def test_large_transfers_in_progress_are_interrupted(create_cluster):
    cluster = create_cluster(3, "--expect-nodes", 3, "--fail-after", "250ms")
    lab = cluster.lab
    program = """
import torch, torch.distributed as dist, rollcall.torch

@rollcall.torch.elastic(backend="gloo")
def train(epoch):
    cycle = [dist.group.WORLD, dist.new_group()]
    cycle.append(cycle)
    while True:
        tensors = [torch.ones(1 << 22) for _ in range(3)]
        works = [dist.all_reduce(tensor, group=cycle[index % 2], async_op=True)
                 for index, tensor in enumerate(tensors)]
        for work, tensor in zip(works, tensors):
            work.wait()
            assert tensor.min() == tensor.max() == len(epoch.members) or print("corrupt")
        rollcall.torch.commit_step()
        print("step 0 world", len(epoch.members), flush=True)

train()
"""
    trainers = [start_worker(host, 3, "-c", program) for host in lab.hosts]
    wait_for_step(lab, trainers)
    resources = get_resource_minimum(lab, trainers[2])
    for index in [0, 1] * 3:
        lab.record_for(0.05)
        with lab.faults.set_link_down(lab.hosts[index]) as fault:
            recovered_at = wait_for_step(lab, trainers[:index] + trainers[index + 1:], fault.since,
                                         timeout=60)
        wait_for_step(lab, trainers, recovered_at, timeout=60)
    lab.wait_until(lambda: get_resource_minimum(lab, trainers[2]) == resources,
                   lambda: f"{resources}, but {trainers[2].count_resources()}")
    wait_for_step(lab, trainers[1:], trainers[0].kill(), timeout=60)
    assert not any("corrupt" in trainer.process.stdout for trainer in trainers)


def test_survivors_wait_for_min_size_but_not_for_a_replacement_that_starts(create_cluster):
    cluster = create_cluster(3, "--expect-nodes", 3)
    lab = cluster.lab
    trainers = [start_worker(host, 3, ELASTIC_EXAMPLE, "--steps", 10**9, "--pause", "0.05",
                             min_size=2) for host in lab.hosts]
    wait_for_step(lab, trainers)
    wait_for_step(lab, trainers[:2], trainers[2].kill())
    replacement = start_worker(lab.hosts[2], 3, "-c", "import signal; signal.pause()")
    cluster[0].run("wait", "--ranks", 3, "--group", "training")
    wait_for_step(lab, trainers[:2], time.monotonic() + 0.5, timeout=30)
    replacement.kill()
    lab.wait_until(lambda: len(cluster[0].run_json("epoch", "--group", "training")["members"]) == 2)
    trainers[1].kill()
    lab.record_for(2)
    assert trainers[0].process.running and trainers[0].find_step(1, 0) is None


def test_error_in_the_training_function_ends_only_its_worker(create_cluster):
    cluster = create_cluster(2, "--expect-nodes", 2)
    program = """
import os, torch, torch.distributed as dist, rollcall.torch

@rollcall.torch.elastic(backend="gloo")
def train(epoch):
    subgroup = dist.new_group()
    if epoch.rank == 1:
        raise KeyError("the program's own")
    dist.all_reduce(torch.ones(1), group=subgroup)
    return dist.get_world_size()

print("returned", train())
"""
    survivor, victim = (start_worker(host, 2, "-c", program).process for host in cluster.lab.hosts)
    assert victim.wait(TIMEOUT_S) == 1 and "KeyError" in victim.stderr
    assert survivor.wait(TIMEOUT_S) == 0 and "returned 1" in survivor.stdout


def test_error_in_a_committed_step_is_not_suppressed_by_a_new_epoch(create_cluster):
    cluster = create_cluster(2, "--expect-nodes", 2)
    program = """
import os, rollcall, rollcall.torch

class FailingOptimizer:
    def step(self):
        if os.environ["RANK"] == "1":
            os._exit(1)
        observer.wait_for_epoch(self.epoch.number)
        raise MemoryError

@rollcall.torch.elastic(backend="gloo")
def train(epoch):
    if len(epoch.members) == 2:
        FailingOptimizer.epoch = epoch
        rollcall.torch.commit_step(FailingOptimizer())

observer = rollcall.Client()
observer.observe_group("training.torch")
train()
"""
    survivor, _ = (start_worker(host, 2, "-c", program).process for host in cluster.lab.hosts)
    assert survivor.wait(TIMEOUT_S) == 1 and "MemoryError" in survivor.stderr


def test_elastic_reports_no_agent_and_too_few_workers(create_cluster):
    cluster = create_cluster(1, "--expect-nodes", 1, start=False)
    program = """
import sys, rollcall, rollcall.torch
for timeout in 1, 5:
    try:
        rollcall.torch.elastic(min_size=2, join_timeout=timeout)(print)()
    except rollcall.Error as error:
        print(type(error).__name__, error, flush=True)
"""
    process = Trainer(cluster[0].host, get_torch_python(), "-c", program).process
    process.wait_for_output("NoAgentError", TIMEOUT_S)
    cluster[0].start()
    assert process.wait(TIMEOUT_S) == 0
    assert "TimeoutError no epoch after 5 s: too few workers: 1 joined" in process.stdout


def test_torchrun_continues_after_two_losses_with_no_restart_left(create_lab):
    lab = create_lab(4)
    stop_file = lab.directory / "stop"

    def start_node(host):
        return start_torchrun(host, ALLREDUCE_WORKER, "--stop-file", stop_file)

    trainers = [start_node(host) for host in lab.hosts]
    wait_for_step(lab, trainers)
    with lab.faults.set_link_down(lab.hosts[0]) as fault:
        wait_for_step(lab, trainers[1:], fault.since)
        lab.wait_until(lambda: not trainers[0].list_worker_pids(), "the isolated worker's end")
        since = trainers.pop().kill()
        recovered_at = wait_for_step(lab, trainers[1:], since)
    wait_for_step(lab, trainers, recovered_at)
    stop_file.touch()
    assert [trainer.process.wait(TIMEOUT_S) for trainer in trainers] == [0] * 3


def test_torchrun_counts_a_failure_only_at_the_node_that_caused_it(create_lab):
    lab = create_lab(2)
    trainers = [start_torchrun(host, "--max-restarts", host.index, "--nproc-per-node",
                               1 + host.index, ALLREDUCE_WORKER, nnodes="2") for host in lab.hosts]
    wait_for_step(lab, trainers, world_size=3)
    os.kill(trainers[1].list_worker_pids()[0], signal.SIGKILL)
    lab.wait_until(lambda: [step.number for step in trainers[0].steps].count(0) == 2
                   or not trainers[0].process.running, "a restart", TIMEOUT_S)
    assert trainers[0].process.running
    os.kill(trainers[1].list_worker_pids()[0], signal.SIGKILL)
    assert [trainer.process.wait(TIMEOUT_S) for trainer in trainers] == [1, 1]
    assert "RendezvousClosedError" in trainers[0].process.stderr
    assert "ChildFailedError" in trainers[1].process.stderr


def test_torchrun_survives_a_host_that_falls_silent_in_the_rendezvous(create_lab):
    lab = create_lab(3)
    trainers = [Trainer(host, get_torch_python(), SCRIPTS / "faulty_torchrun.py", "--rdzv-backend",
                        "rollcall", "--rdzv-endpoint", "n0", "--nnodes", "2:3", "--rdzv-conf",
                        "last_call_timeout=300", "--no-python", "sh", "-c",
                        "echo step 0 world $WORLD_SIZE") for host in lab.hosts]
    survivors = lab.wait_until(
        lambda: len(ended := [each for each in trainers if not each.process.running]) == 2
        and ended, "two exits", TIMEOUT_S)
    for trainer in survivors:
        assert trainer.process.returncode == 0 and trainer.find_step(2, 0)
        assert "repeating the rendezvous" in trainer.process.stderr


def test_torchrun_does_not_restart_elastic_workers(create_lab):
    lab = create_lab(3)

    def start_node(host):
        return start_torchrun(host, ELASTIC_EXAMPLE, "--steps", 10**9, "--pause", "0.05",
                              nnodes="2:3")

    trainers = [start_node(host) for host in lab.hosts]
    wait_for_step(lab, trainers)
    pids = [trainer.list_worker_pids() for trainer in trainers[1:]]
    recovered_at = wait_for_step(lab, trainers[1:], trainers[0].kill())
    trainers[0] = start_node(lab.hosts[0])
    recovered_at = wait_for_step(lab, trainers, recovered_at)
    assert trainers[0].steps[0].number > 0
    pids.insert(0, trainers[0].list_worker_pids())
    with lab.faults.set_link_down(lab.hosts[1]) as fault:
        recovered_at = wait_for_step(lab, trainers[::2], fault.since)
        lab.record_for(2)
    wait_for_step(lab, trainers, recovered_at)
    lab.record_for(1)
    assert [trainer.list_worker_pids() for trainer in trainers] == pids


def test_torchrun_does_not_restart_elastic_workers_that_name_their_group(create_lab):
    lab = create_lab(3)
    program = """
import itertools, time, rollcall.torch

@rollcall.torch.elastic(backend="gloo", group="chosen")
def train(epoch, steps):
    for step in steps:
        rollcall.torch.commit_step()
        print("step", step, "world", len(epoch.members), flush=True)
        time.sleep(0.05)

train(itertools.count())
"""
    trainers = [start_torchrun(host, "--no-python", get_torch_python(), "-c", program, nnodes="2:3")
                for host in lab.hosts]
    wait_for_step(lab, trainers)
    pids = [trainer.list_worker_pids() for trainer in trainers[1:]]
    wait_for_step(lab, trainers[1:], trainers[0].kill())
    lab.record_for(2)
    assert [trainer.list_worker_pids() for trainer in trainers[1:]] == pids


def test_torchruns_on_one_host_wait_for_a_slow_elastic_worker(create_lab):
    host = create_lab(1).hosts[0]
    trainers = [start_torchrun(host, "--rdzv-conf", "last_call_timeout=300", "--no-python", "sh",
                               "-c", 'sleep $((RANK / 2 * 3)); exec "$@" --steps 5', "sh",
                               get_torch_python(), ELASTIC_EXAMPLE, nnodes="1:3") for _ in range(3)]
    assert [trainer.process.wait(TIMEOUT_S) for trainer in trainers] == [0] * 3
    for trainer in trainers:
        assert [(step.number, step.world_size) for step in trainer.steps] == [
            (number, 3) for number in range(5)]


def test_torchrun_ends_its_agent_after_a_signal(create_lab):
    lab = create_lab(1)
    trainer = start_torchrun(lab.hosts[0], ALLREDUCE_WORKER, nnodes="1")
    wait_for_step(lab, [trainer])
    child_pids = get_child_pids(trainer.process.pid)
    trainer.process.signal(signal.SIGINT, group=True)
    assert trainer.process.wait(TIMEOUT_S) != 0
    assert not any(Path(f"/proc/{pid}").exists() for pid in child_pids)
    assert not list(lab.hosts[0].tmp.glob("rollcall-*/*"))


def test_torchrun_raises_one_exception_for_too_few_nodes(create_lab):
    process = start_torchrun(create_lab(1).hosts[0], "--rdzv-conf", "join_timeout=1",
                             ALLREDUCE_WORKER).process
    assert process.wait(TIMEOUT_S) == 1
    assert process.stderr.count("Traceback") == 1
    assert "RendezvousTimeoutError: no rendezvous after 1 s: too few nodes" in process.stderr
