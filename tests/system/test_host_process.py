"""The library in programs that close its descriptors, end their threads, or run in a container."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from lab import ROOT, get_built_path, get_rollcall_path
from lab.programs import get_program_directories
from lab.scripted_client_driver import ScriptedClient

E_TIMEOUT = 7

pytestmark = pytest.mark.unsanitized


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("host_process") / "host_process"
    library = get_built_path("tools/package/lib/librollcall.so.0")
    subprocess.run(["gcc", "-pthread", "-I", ROOT / "membership/client/include", "-o", path,
                    Path(__file__).with_name("host_process.c"), library,
                    f"-Wl,-rpath,{library.parent}"], check=True)
    return path


@pytest.mark.parametrize("scenario", ["close", "continue"])
@pytest.mark.parametrize("kind", ["file", "socket", "timer", "epoll"])
def test_reused_descriptors_are_not_touched(create_cluster, program, scenario, kind):
    create_cluster(1)[0].host.run(program, scenario, kind)


@pytest.mark.parametrize("scenario", ["reopen", "no-streams", "cancel"])
def test_program_exits_normally(create_cluster, program, scenario):
    cluster = create_cluster(1)
    cluster[0].host.run(program, scenario)
    cluster.wait_for_event("left", "n0/w", cluster.nodes)


def test_process_ends_with_its_last_thread_after_pthread_exit(create_cluster, program):
    cluster = create_cluster(1)
    process = cluster[0].host.start(program, "pthread-exit")
    process.wait_for_output("waiting")
    cluster.lab.record_for(1.2)  # the library checks each second
    assert process.running and cluster[0].view["n0/w"] == "alive"
    cluster[0].run("send", "topic", "text")
    assert process.wait() == 0
    assert process.stdout == "waiting\nlast thread returns\nexit handler ran\n"
    left = cluster.wait_for_event("left", "n0/w", cluster.nodes)[0]
    assert (left["exit_code"], left["tags"]) == (0, {"exit": "handler"})


def test_timeouts_apply_to_a_stopped_agent(create_cluster, program):
    node = create_cluster(1)[0]
    node.host.run(program, "open", 0)
    node.pause()
    wrapper = node.spawn("run", "--timeout", "200ms", "--", "echo", "started")
    callers = [node.host.start(program, "open", timeout_ms) for timeout_ms in (0, 100)]
    unlimited_caller = node.host.start(program, "open", -1)
    # An ordinary request has a timeout of 10 s.
    assert [caller.wait(timeout=8) for caller in callers] == [E_TIMEOUT, E_TIMEOUT]
    assert wrapper.wait(timeout=5) != 0 and wrapper.stdout == ""
    assert "does not respond" in wrapper.stderr
    node.resume()
    assert unlimited_caller.wait() == 0


def start_with_default_socket(create_cluster):
    """Returns a cluster whose only agent listens at the default socket, under /tmp."""
    cluster = create_cluster(1, start=False)
    del cluster[0].host.env["ROLLCALL_SOCKET"]
    cluster.start_and_converge()
    return cluster


def build_container_command(cluster, namespaces):
    """Returns a command prefix with a private /tmp, into which the socket's directory is bound."""
    root = cluster.lab.directory / "container"
    root.mkdir()
    directories = [Path(cluster[0].run_json("status")["socket"]).parent,
                   *sorted(get_program_directories())]
    script = f"set -e; mount -t tmpfs tmpfs {root}; "
    for directory in directories:
        if directory.is_relative_to("/tmp"):
            target = root / directory.relative_to("/tmp")
            script += f"mkdir -p {target}; mount --bind {directory} {target}; "
    # The shell stays as process 1, as Apptainer's init does.
    return ["unshare", "--mount", *namespaces, "sh", "-c",
            script + f'mount --rbind {root} /tmp; "$@"; exit', "container"]


@pytest.mark.parametrize("namespaces", [(), ("--pid", "--fork", "--mount-proc")], ids=len)
@pytest.mark.parametrize("wrapper", ["none", "inside", "outside"])
@pytest.mark.parametrize("ending", ["signal", "exit without agent"])
def test_worker_in_a_container_survives_an_agent_restart(create_cluster, namespaces, wrapper,
                                                         ending):
    cluster = start_with_default_socket(create_cluster)
    [node] = cluster
    container = build_container_command(cluster, namespaces)
    run = [get_rollcall_path(), "run", "--name", "w", "--"]
    prefix = {"none": container, "inside": container + run, "outside": run + container}[wrapper]
    client = ScriptedClient(cluster.lab, node.host, wrapper=prefix)
    handle = client.run_command("register", "name", "w")
    pid = node.get_members()["n0/w"]["pid"]
    assert Path(f"/proc/{pid}/comm").read_text() == "scripted_client\n"

    node.restart()
    client.wait_for_response("alive", "check", "handle", handle)
    client.run_command("tag", "k", "v")
    assert list(node.get_members()) == ["n0", "n0/w"]

    if ending == "signal":
        os.kill(pid, signal.SIGKILL)
        assert cluster.wait_for_event("failed", "n0/w", [node])[0]["signal"] == signal.SIGKILL
    else:
        node.kill()
        node.agent.wait()
        assert client.close_and_wait() == 0
        node.start()
        assert cluster.wait_for_event("left", "n0/w", [node])[0]["exit_code"] == 0
