"""`run --exclusive`: no process of a holder is left when its successor starts."""

import os
import re
import signal
from pathlib import Path

import pytest

from lab import get_child_pids, get_rollcall_path

# Every process of the tree inherits a flock on a file that all hosts share, so a successor that
# cannot take the flock has overlapped with one. The tree ignores SIGTERM and SIGHUP, and has a
# child, a daemon in another session, and a daemon that keeps replacing itself under a new pid.
CONTROLLER_SCRIPT = """
exec 9>>tree.lock
flock --nonblock 9 || echo overlap
trap '' TERM HUP
sleep 600 &
setsid --fork sleep 600
setsid --fork sh -c "$0" "$0"
echo token $ROLLCALL_FENCING_TOKEN pid $$
wait"""
RESPAWN_SCRIPT = 'sleep 0.02; setsid --fork sh -c "$0" "$0"'


class Controller:
    def __init__(self, node, script=CONTROLLER_SCRIPT):
        self.node = node
        self.wrapper = node.spawn("run", "--name", "controller", "--exclusive", "x", "--",
                                  "sh", "-c", script, RESPAWN_SCRIPT)

    def wait_for_start(self):
        self.wrapper.wait_for_output("\n")
        match = re.fullmatch(r"token (\d+) pid (\d+)\n", self.wrapper.stdout)
        assert match, self.wrapper
        self.token, self.pid = map(int, match.groups())
        [self.guard_pid] = [pid for pid in get_child_pids(self.wrapper.pid)
                            if Path(f"/proc/{pid}/comm").read_text() != "stderr-relay\n"]
        return self


def get_locks(node):
    return node.run_json("locks")["locks"]


def start_standby(cluster, node, waiter_count=1):
    standby = Controller(node)
    cluster.lab.wait_until(
        lambda: [lock["waiter_count"] for lock in get_locks(node)] == [waiter_count])
    return standby


@pytest.fixture
def cluster(create_cluster):
    return create_cluster(3, "--expect-nodes", 3, "--fail-after", "1s", "--stall-after", "2s")


@pytest.fixture
def slow_cluster(create_cluster):
    """Its leases outlast a test's timeout, so only a release passes a lock on."""
    return create_cluster(3, "--expect-nodes", 3, "--fail-after", "60s", "--stall-after", "60s")


def signal_processes(signal_number, *pids):
    for pid in pids:
        os.kill(pid, signal_number)


@pytest.mark.parametrize("victim", ["program", "run", "group of run", "guard",
                                    "run of a stopped guard"])
def test_a_kill_ends_the_tree_and_frees_the_lock_at_once(slow_cluster, victim):
    holder = Controller(slow_cluster[0]).wait_for_start()
    standby = start_standby(slow_cluster, slow_cluster[1])
    assert not standby.wrapper.stdout
    if victim == "run of a stopped guard":
        os.kill(holder.guard_pid, signal.SIGSTOP)
    pids = {"program": holder.pid, "guard": holder.guard_pid, "group of run": -holder.wrapper.pid}
    os.kill(pids.get(victim, holder.wrapper.pid), signal.SIGKILL)
    assert standby.wait_for_start().token > holder.token
    holder.wrapper.wait()
    [event] = slow_cluster.wait_for_event("failed", "n0/controller", [slow_cluster[2]])
    assert event["pid"] == holder.pid


@pytest.mark.parametrize("fault", ["stop run", "stop run and guard", "kill agent", "stop agent",
                                   "link down", "partition"])
def test_the_tree_ends_before_an_unrenewed_lease_passes_on(cluster, fault):
    holder = Controller(cluster[0]).wait_for_start()
    standby = start_standby(cluster, cluster[1])
    {"stop run": lambda: holder.wrapper.signal(signal.SIGSTOP, group=True),
     "stop run and guard": lambda: signal_processes(signal.SIGSTOP, holder.wrapper.pid,
                                                    holder.guard_pid),
     "kill agent": cluster[0].kill,
     "stop agent": cluster[0].pause,
     "link down": lambda: cluster.faults.set_link_down(cluster[0].host),
     "partition": lambda: cluster.faults.partition_network(cluster[0].host)}[fault]()
    assert standby.wait_for_start().token > holder.token
    holder.wrapper.signal(signal.SIGCONT)
    assert holder.wrapper.wait() == 1
    assert re.fullmatch(r"rollcall run: the lock's lease was lost.*\n", holder.wrapper.stderr)


def test_the_kernel_kills_the_program_group_if_run_and_the_guard_are_both_killed(cluster):
    script = "".join(line for line in CONTROLLER_SCRIPT.splitlines(True) if "setsid" not in line)
    holder = Controller(cluster[0], script).wait_for_start()
    standby = start_standby(cluster, cluster[1])
    holder.wrapper.signal(signal.SIGSTOP)
    signal_processes(signal.SIGKILL, holder.guard_pid, holder.wrapper.pid)
    assert standby.wait_for_start().token > holder.token


def test_the_holder_survives_agent_restarts_and_the_loss_of_another_node(create_cluster):
    cluster = create_cluster(3, "--expect-nodes", 3, "--fail-after", "3s")
    holder = Controller(cluster[0]).wait_for_start()
    standby = start_standby(cluster, cluster[1])
    for node in cluster.nodes[:2]:
        node.restart("--join", cluster[2].host.get_endpoint())
        cluster.wait_for_convergence()
    cluster[2].kill()
    cluster.lab.record_for(3.5)  # longer than a lease
    assert holder.wrapper.running and not standby.wrapper.stdout
    os.kill(holder.pid, signal.SIGKILL)
    assert standby.wait_for_start().token > holder.token


def test_locks_lists_the_holder_and_waiters_in_order_until_they_exit(slow_cluster):
    node = slow_cluster[0]
    holder = Controller(node).wait_for_start()
    first = start_standby(slow_cluster, slow_cluster[2])
    second = start_standby(slow_cluster, slow_cluster[1], waiter_count=2)
    assert second.node.run_json("locks") == {"blocked": False, "locks": [
        {"lock": "x", "holder": "n0/controller", "token": holder.token, "revoked": False,
         "waiters": ["n2/controller", "n1/controller"], "waiter_count": 2}]}
    assert re.fullmatch(rf"LOCK +HOLDER +TOKEN +WAITERS\nx +n0/controller +{holder.token} +"
                        r"n2/controller, n1/controller\n", second.node.run("locks").stdout)
    first.wrapper.terminate()
    os.kill(node.get_members()["n1/controller"]["pid"], signal.SIGKILL)
    assert (first.wrapper.wait(), second.wrapper.wait()) == (-signal.SIGTERM, -signal.SIGKILL)
    slow_cluster.lab.wait_until(lambda: get_locks(node)[0]["waiters"] == [])
    holder.wrapper.kill()
    slow_cluster.lab.wait_until(lambda: get_locks(node) == [])


def test_a_stopped_standby_does_not_keep_the_lock_from_the_next(slow_cluster):
    holder = Controller(slow_cluster[0]).wait_for_start()
    stopped = start_standby(slow_cluster, slow_cluster[1])
    standby = start_standby(slow_cluster, slow_cluster[2], waiter_count=2)
    stopped.wrapper.signal(signal.SIGSTOP)
    holder.wrapper.kill()
    standby.wait_for_start()
    stopped.wrapper.signal(signal.SIGCONT)
    assert stopped.wrapper.wait() == 1 and not stopped.wrapper.stdout
    assert "claim was withdrawn" in stopped.wrapper.stderr


def test_signals_input_and_the_exit_status_pass_through_the_guard(create_cluster):
    cluster = create_cluster(1, "--expect-nodes", 1)
    node, run = cluster[0], ("run", "--exclusive", "x", "--")
    wrapper = node.spawn(*run, "sh", "-c", "trap 'exit 7' USR1; sleep 600 & echo ready; wait")
    wrapper.wait_for_output("ready")
    wrapper.signal(signal.SIGUSR1)
    assert wrapper.wait() == 7 and not wrapper.stderr
    assert node.spawn(*run, "sh", "-c", "kill -SEGV $$").wait() == -signal.SIGSEGV
    absent = node.spawn(*run, "./absent")
    assert absent.wait() == 127 and "cannot execute './absent'" in absent.stderr

    # The program inherits the same input, signal state and descriptors as without `run`.
    probe = "cat; grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd"
    pipeline = ("sh", "-c", 'echo input | "$@"', "sh")
    outputs = [node.host.run(*pipeline, *prefix, "sh", "-c", probe).stdout
               for prefix in ((), (get_rollcall_path(), *run))]
    assert outputs[0] == outputs[1] and outputs[0].startswith("input\n")


def test_a_child_that_run_inherited_is_not_killed(create_cluster):
    cluster = create_cluster(1, "--expect-nodes", 1)
    wrapper = cluster[0].host.start(
        "sh", "-c", 'sleep 600 & echo $!; exec "$0" run --exclusive x -- sh -c "$1"',
        get_rollcall_path(), "kill -KILL $PPID; sleep 600")
    assert wrapper.wait() == 1 and "guard was killed" in wrapper.stderr
    assert "\nState:\tS" in Path(f"/proc/{int(wrapper.stdout)}/status").read_text()
