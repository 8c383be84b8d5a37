"""Workers that fork, hang, exit slowly, or exit on a kernel that keeps no exit status."""

import os
import signal
import sys
from pathlib import Path

import pytest

from lab import ROOT, get_built_path, get_rollcall_path, get_site_packages
from lab.scripted_client_driver import ScriptedClient

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def cluster(create_cluster):
    return create_cluster(2)


@pytest.fixture
def program(cluster):
    path = cluster.lab.directory / "lifecycle"
    library = get_built_path("tools/package/lib/librollcall.so.0")
    cluster[0].host.run("gcc", "-std=c23", "-o", path, f"-I{ROOT}/membership/client/include",
                        Path(__file__).with_name("worker_lifecycle.c"), library,
                        f"-Wl,-rpath,{library.parent}")
    return path


@pytest.fixture
def old_kernel_node(cluster, program):
    node = cluster[0]
    node.terminate()
    node.agent.wait()
    node.agent = node.host.start(program, "old-kernel", get_rollcall_path(), "agent", "--name",
                                 node.name, "--bind", node.host.get_endpoint(), "--join",
                                 cluster[1].host.get_endpoint())
    node.start_watcher()
    cluster.wait_for_convergence()
    return node


def wait_for_verdict(cluster, member):
    observer = cluster[1]
    return cluster.lab.wait_until(
        lambda: observer.get_events("left", member) + observer.get_events("failed", member),
        lambda: f"a verdict on {member}")[0]


@pytest.mark.parametrize("child_execs", [False, True])
def test_parent_that_crashes_fails_and_its_registered_child_is_a_separate_worker(
        cluster, program, child_execs):
    wrapper = cluster[0].spawn("run", "--name", "w", "--group", "g", "--rank", "0", "--", program,
                               "fork", *([program, "pause"] if child_execs else []))
    verdict = wait_for_verdict(cluster, "n0/w")
    assert (verdict.kind, verdict["signal"], verdict["rank"]) == ("failed", signal.SIGSEGV, 0)
    assert wrapper.wait() == -signal.SIGSEGV

    (child,) = cluster.lab.wait_until(
        lambda: [member for name, member in cluster[1].get_members().items()
                 if name.startswith("n0/lifecycle.")], lambda: "the child's worker")
    assert (child["state"], child.get("rank")) == ("alive", None)
    os.kill(child["pid"], signal.SIGKILL)
    assert wait_for_verdict(cluster, child["member"])["signal"] == signal.SIGKILL


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("field, value", [("signal", signal.SIGKILL), ("exit_code", 0)])
def test_exit_of_a_hung_worker_is_an_update(cluster, is_wrapped, field, value):
    wrapper = (get_rollcall_path(), "run", "--name", "w", "--") if is_wrapped else ()
    worker = ScriptedClient(cluster.lab, cluster[0].host, wrapper)
    worker.run_command("register", "name", "w")
    worker.run_command("promise", 50)
    hung = wait_for_verdict(cluster, "n0/w")
    if field == "signal":
        os.kill(hung["pid"], value)
    else:
        worker.send_command("exit", value)
    for update in cluster.wait_for_event("updated", "n0/w", cluster.nodes, since=hung.time):
        assert (update["state"], update["reason"], update[field]) == ("failed", "hung", value)
    kinds = [event.kind for event in cluster[1].get_events(member="n0/w", since=hung.time)]
    assert kinds == ["failed", "updated"]


def test_large_program_is_reported_before_its_memory_is_freed(cluster, program):
    """The kernel closes a process's files last, so end of file marks the end of its exit."""
    node, fifo = cluster[0], cluster.lab.directory / "fifo"
    os.mkfifo(fifo)
    node.spawn("run", "--name", "peer", "--", "sh", "-c", 'read -r line <"$0"', fifo)
    node.spawn("run", "--name", "victim", "--", program, "hold", fifo).wait_for_output("ready")
    os.kill(cluster.wait_for_event("joined", "n0/victim", [node])[0]["pid"], signal.SIGKILL)
    wait_for_verdict(cluster, "n0/peer")
    assert wait_for_verdict(cluster, "n0/victim")["signal"] == signal.SIGKILL
    assert [event.member for event in cluster[1].get_events("failed")] == ["n0/victim", "n0/peer"]


@pytest.mark.parametrize("ending", ["_exit", "exec", "daemon"])
def test_script_decides_when_the_status_of_its_step_is_lost(cluster, program, old_kernel_node,
                                                            ending):
    for index in range(10):
        exit_code = 3 * (index % 2)
        old_kernel_node.run("run", "--name", f"w{index}", "--", "sh", "-c",
                            f'"$0" {ending}; exit {exit_code}', program, check=False)
        verdict = wait_for_verdict(cluster, f"n0/w{index}")
        assert (verdict.kind, verdict["exit_code"]) == ("failed" if exit_code else "left",
                                                        exit_code)


@pytest.mark.parametrize("ending", ["_exit", "exec", "daemon"])
def test_lost_status_is_reported_as_unknown(cluster, program, old_kernel_node, ending):
    for index in range(10):
        old_kernel_node.host.run("sh", "-c", f'"$0" {ending} w{index}; exit', program)
        verdict = wait_for_verdict(cluster, f"n0/w{index}")
        assert (verdict.kind, verdict.fields.get("exit_code"), verdict.fields.get("detail")) in [
            ("left", 0, None), ("failed", None, "exit status unknown")]


def test_status_of_a_python_multiprocessing_child_is_never_lost(cluster, old_kernel_node):
    scenario_directory = Path(__file__).with_name("python") / "scenarios"
    old_kernel_node.host.run(
        os.environ.get("ROLLCALL_PYTHON", sys.executable), "-B", "-c",
        "import processes; processes.exit_children_unobserved()",
        env={"PYTHONPATH": f"{get_site_packages()}:{scenario_directory}",
             "AGENT_PID": old_kernel_node.agent.pid})
    expected = {"fork-0": ("left", 0), "spawn-0": ("left", 0), "forkserver-0": ("left", 0),
                "fork-3": ("failed", 3), "fork-None": ("failed", None)}
    verdicts = {name: wait_for_verdict(cluster, f"n0/{name}") for name in expected}
    assert {name: (verdict.kind, verdict.fields.get("exit_code"))
            for name, verdict in verdicts.items()} == expected
