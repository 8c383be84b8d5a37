"""Programs under `rollcall run`, as reported by other nodes."""

import json
import os
import signal
import subprocess

import pytest

from lab import ROOT, get_built_path

# Exits only on a signal, and starts no child that could outlive it.
IDLE_COMMAND = ("sleep", "600")


@pytest.fixture
def two_nodes(create_cluster):
    return create_cluster(2, "--fail-after", "250ms", "--stall-after", "2s")


def start_worker(cluster, name, *options, command=IDLE_COMMAND, node=0, env=None):
    wrapper = cluster[node].spawn("run", "--name", name, *options, "--", *command, env=env)
    joined = cluster.wait_for_event("joined", f"n{node}/{name}", cluster.nodes)[0]
    return wrapper, joined["pid"]


def get_event_history(node, member):
    return [(event.kind, event["reason"]) for event in node.get_events(member=member)]


def get_exit_fields(cluster, kind, member):
    """Returns the exit fields of the event, which must be equal on every node."""
    keys = ("reason", "exit_code", "signal", "detail")
    first, *others = ({key: event.fields[key] for key in keys if event.fields.get(key) is not None}
                      for event in cluster.wait_for_event(kind, member, cluster.nodes))
    assert all(other == first for other in others)
    return first


def test_immediate_exit_causes_are_distinguished(two_nodes):
    host = two_nodes[0].host
    directory = two_nodes.lab.directory
    (directory / "lib.c").write_text("int answer(void) { return 0; }")
    (directory / "main.c").write_text("int answer(void); int main(void) { return answer(); }")
    host.run("sh", "-c", "cc -shared -fPIC lib.c -o libgone.so && cc main.c -L. -lgone -o needy")
    (directory / "libgone.so").unlink()

    def run_worker(name, *command):
        return two_nodes[0].run("run", "--name", name, "--", *command, check=False)

    assert run_worker("clean", "true").returncode == 0
    assert run_worker("code", "sh", "-c", "exit 127").returncode == 127
    assert run_worker("segfault", "sh", "-c", "kill -SEGV $$").returncode == -signal.SIGSEGV
    assert run_worker("library", "./needy").returncode == 127
    assert run_worker("mode", "./lib.c").returncode == 126
    absent = run_worker("exec", "./absent")
    assert absent.returncode == 127 and "cannot execute './absent'" in absent.stderr

    assert get_exit_fields(two_nodes, "left", "n0/clean") == {"reason": "exited", "exit_code": 0}
    assert get_exit_fields(two_nodes, "failed", "n0/code") == {"reason": "exited", "exit_code": 127}
    assert get_exit_fields(two_nodes, "failed", "n0/segfault") == {"reason": "exited", "signal": 11}
    assert get_exit_fields(two_nodes, "failed", "n0/library") == {
        "reason": "launch-failed", "exit_code": 127, "detail": "missing shared library libgone.so"}
    assert get_exit_fields(two_nodes, "failed", "n0/exec") == {
        "reason": "launch-failed", "detail": "cannot execute './absent': No such file or directory"}
    for node in two_nodes:
        assert get_event_history(node, "n0/clean") == [("joined", None), ("left", "exited")]
        assert get_event_history(node, "n0/exec") == [("failed", "launch-failed")]


def test_signals_are_forwarded_and_killing_the_wrapper_kills_its_program(two_nodes):
    trapping, _ = start_worker(two_nodes, "traps", command=(
        "sh", "-c", "trap 'exit 5' USR1; echo ready; while sleep 0.02; do :; done"))
    trapping.wait_for_output("ready")
    trapping.signal(signal.SIGUSR1)
    assert trapping.wait() == 5

    for name, number in ("term", signal.SIGTERM), ("kill", signal.SIGKILL):
        wrapper, _ = start_worker(two_nodes, name)
        wrapper.signal(number)
        assert wrapper.wait() == -number
        assert get_exit_fields(two_nodes, "failed", f"n0/{name}")["reason"] == "exited"
    assert get_exit_fields(two_nodes, "failed", "n0/term")["signal"] == signal.SIGTERM


def test_surviving_child_does_not_mask_a_failure(two_nodes):
    _, pid = start_worker(two_nodes, "w", command=("sh", "-c", "sleep 600 & exec sleep 600"))
    os.kill(pid, signal.SIGKILL)
    assert get_exit_fields(two_nodes, "failed", "n0/w") == {"reason": "exited", "signal": 9}


def test_invalid_input_is_rejected_before_the_program_runs(two_nodes):
    start_worker(two_nodes, "w", "--rank", "0", "--group", "g")
    for options, status, expected_text in [
            (("--name", "w"), 1, "name is taken by the live worker n0/w"),
            (("--rank", "0", "--group", "g"), 1, "rank 0 of group 'g' is taken"),
            (("--tag", "k=" + "v" * 600), 2, "the limit is 512"),
            (("--rank", "4", "--size", "4"), 2, "outside a group of 4"),
            (("--socket", "/tmp/none.sock", "--timeout", "50ms"), 3, "no agent at /tmp/none.sock")]:
        refused = two_nodes[0].run("run", *options, "--", "echo", "ran", check=False)
        assert (refused.returncode, refused.stdout) == (status, ""), refused
        assert expected_text in refused.stderr and refused.stderr.count("\n") == 1


def test_the_launchers_size_is_the_roster(two_nodes):
    def build_task_env(rank):
        return {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 1, "SLURM_PROCID": rank, "SLURM_NTASKS": 3,
                "ROLLCALL_LAUNCH_TIMEOUT": "1500ms"}

    start_worker(two_nodes, "a", env=build_task_env(0))
    assert two_nodes[1].get_members()["?/slurm-7.1.2"]["state"] == "missing"
    start_worker(two_nodes, "b", env=build_task_env(1), node=1)
    assert get_exit_fields(two_nodes, "failed", "?/slurm-7.1.2")["reason"] == "launch-failed"
    assert {(member["rank"], member["state"]) for member in two_nodes[1].get_members().values()
            if member["kind"] == "worker"} == {(0, "alive"), (1, "alive"), (2, "failed")}


def test_workers_fail_and_recover_with_their_host(create_cluster):
    cluster = create_cluster(3, "--fail-after", "250ms")
    start_worker(cluster, "w")
    with cluster.faults.set_link_down(cluster[0].host):
        cluster.wait_for_event("failed", "n0/w", cluster.get_nodes_except(cluster[0]))
    cluster.wait_for_event("recovered", "n0/w", cluster.get_nodes_except(cluster[0]))
    assert (get_event_history(cluster[1], "n0/w")[-2:]
            == [("failed", "node-failed"), ("recovered", None)])
    assert get_event_history(cluster[0], "n0/w") == [("joined", None)]


def test_workers_outlive_their_agent_and_exits_during_the_outage_are_reported(create_cluster):
    cluster = create_cluster(3)
    node, observer = cluster[0], cluster[1]
    survivor, _ = start_worker(cluster, "stays")
    killed, _ = start_worker(cluster, "dies")
    terminated, _ = start_worker(cluster, "finishes", command=(
        "sh", "-c", "trap 'exit 0' TERM; echo ready; while sleep 0.02; do :; done"))
    terminated.wait_for_output("ready")
    checkpoint = node.socket.with_name("agent.sock.workers")
    cluster.lab.wait_until(lambda: checkpoint.exists() and b"finishes" in checkpoint.read_bytes())

    node.kill()
    cluster.wait_for_event("failed", "n0", [observer])
    assert observer.get_members()["n0/stays"]["reason"] == "agent-lost"
    killed.kill()
    terminated.terminate()
    assert (killed.wait(), terminated.wait()) == (-9, 0)
    node.restart()
    for kind, name in ("cleared", "stays"), ("failed", "dies"), ("left", "finishes"):
        cluster.wait_for_event(kind, f"n0/{name}", [observer])
        assert ([event for event, _ in get_event_history(observer, f"n0/{name}")]
                == ["joined", "suspect", kind])
    assert node.get_members()["n0/dies"]["state"] == "failed"

    survivor.terminate()
    assert get_exit_fields(cluster, "failed", "n0/stays") == {"reason": "exited", "signal": 15}
    node.terminate()
    node.agent.wait()
    assert not checkpoint.exists() and not checkpoint.with_suffix(".ends").exists()


def test_workers_that_no_agent_restores_fail_and_can_recover(create_cluster):
    cluster = create_cluster(3, "--stall-after", "500ms", "--fail-after", "250ms")
    wrapper, _ = start_worker(cluster, "w")
    cluster[0].kill()
    cluster.wait_for_event("failed", "n0/w", [cluster[1]])
    cluster[0].socket.with_name("agent.sock.workers").unlink(missing_ok=True)
    cluster[0].restart()
    cluster.wait_for_event("recovered", "n0/w", [cluster[1]])
    # The suspicion has no reason if a heartbeat times out before the crash is detected.
    assert get_event_history(cluster[1], "n0/w") in (
        [("joined", None), ("suspect", reason), ("failed", "agent-lost"), ("recovered", None)]
        for reason in ("agent-lost", None))
    assert wrapper.running


def test_run_waits_for_its_agent_and_an_exited_worker_can_be_forgotten(create_cluster):
    cluster = create_cluster(2, start=False)
    early = cluster[0].spawn("run", "--name", "w", "--", "false")
    cluster.start_and_converge()
    assert early.wait() == 1
    cluster.wait_for_event("failed", "n0/w", cluster.nodes)
    cluster[1].run("forget", "n0/w")
    cluster.lab.wait_until(lambda: all("n0/w" not in node.get_members() for node in cluster))


def test_simulated_launch_converges():
    outcome = json.loads(subprocess.check_output(
        [get_built_path("tools/rollcall-sim"), "--scenario", "workers", "--nodes", "64", "--json"]))
    assert outcome["workers"] == 6400 and outcome["suspect_events"] == 0
    assert outcome["all_know_ms"] < 5000  # of virtual time


def count_primes_below(limit):
    sieve = bytearray([0, 0]) + bytearray([1]) * (limit - 2)
    for number in range(2, int(limit ** 0.5) + 1):
        sieve[number * number::number] = bytes(len(sieve[number * number::number]))
    return sum(sieve)


@pytest.mark.parametrize("fault", [None, signal.SIGKILL, signal.SIGSTOP])
def test_mpi_farm_result_is_correct_despite_a_lost_rank(create_cluster, fault):
    cluster = create_cluster(1)
    node, task_count = cluster[0], 60
    job = node.host.start("mpiexec.mpich", "-disable-auto-cleanup", "-n", 3,
                          "sh", "-c", 'trap "" USR1; "$@"; exit', "sh",
                          get_built_path("docs/examples/mpi_farm"), task_count, cwd=ROOT)
    if fault:
        job.wait_for_output("rank 2 finished")
        victim = next(event["pid"] for event in node.get_events("joined")
                      if event.fields.get("rank") == 2)
        os.kill(victim, fault)
        job.wait_for_output("is requeued")
        if fault == signal.SIGSTOP:
            os.kill(victim, signal.SIGCONT)  # its late result must be ignored
    job.wait()
    limit = task_count * 50_000
    assert f"{count_primes_below(limit)} primes below {limit}\n" in job.stdout
    failure_lines = [line for line in job.stdout.splitlines() if "is gone" in line]
    assert failure_lines == {None: [], signal.SIGKILL: ["rank 2 is gone (exited)"],
                             signal.SIGSTOP: ["rank 2 is gone (hung)"]}[fault]
    assert fault or job.returncode == 0
