"""The client library against real agents, through the C++ API, which wraps the C API."""

import os
import signal
import socket
import struct
import time
from pathlib import Path

import pytest

from lab import get_built_path, get_rollcall_path
from lab.scripted_client_driver import ScriptedClient

NO_AGENT, ISOLATED, FAILED, WAS_FAILED = 1, 2, 4, 8
E_INVALID, E_TOO_LARGE, E_NAME_TAKEN, E_RANK_TAKEN, E_NO_AGENT = range(2, 7)
E_BUSY, E_WRONG_STATE, E_PROTOCOL = range(8, 11)


@pytest.fixture
def two_nodes(create_cluster):
    return create_cluster(2)


def start_worker(cluster, node, *fields, **options):
    client = ScriptedClient(cluster.lab, cluster[node].host, **options)
    client.handle = client.run_command("register", *fields)
    return client


def start_rank(cluster, node, rank):
    return start_worker(cluster, node, "name", f"r{rank}", "group", "g", "rank", rank, "size", 2)


def get_event_kinds(node, member):
    """Omits `suspect`, which an exiting process may be briefly."""
    return [event.kind for event in node.get_events(member=member) if event.kind != "suspect"]


def test_checks_and_callbacks_report_a_failure_across_a_worker_restart(two_nodes):
    survivor = start_rank(two_nodes, 0, 0)
    assert [survivor.send_request("check", "rank", n)
            for n in (0, 1, 2)] == ["alive", "missing", "unknown"]
    assert survivor.send_request("await", 10) == "timeout"
    victim = start_rank(two_nodes, 1, 1)
    assert survivor.send_request("await", 10_000) == "all"
    victim.run_command("epid", 77)
    survivor.wait_for_response("alive", "check", "epid", 77)
    survivor.subscribe()
    survivor.run_command("poll", "synced")

    victim.process.kill()
    assert survivor.send_request("poll", "failed") == "n1/r1"
    for selector in ("rank", 1), ("epid", 77), ("handle", victim.handle):
        assert survivor.send_request("check", *selector) == "failed"
    assert two_nodes.wait_for_event("failed", "n1/r1", [two_nodes[0]])[0]["signal"] == 9

    successor = start_rank(two_nodes, 1, 1)
    survivor.wait_for_response("alive", "check", "rank", 1)
    assert survivor.send_request("check", "handle", successor.handle) == "alive"
    assert survivor.send_request("check", "handle", victim.handle) == "failed"
    assert successor.close_and_wait() == 0
    survivor.wait_for_callback("left n1/r1")
    assert [entry.text for entry in survivor.callbacks if "n1/r1" in entry.text
            and "suspect" not in entry.text] == [
        "joined n1/r1", "failed n1/r1 exited", "joined n1/r1", "left n1/r1 exited"]


def test_checks_make_no_system_call(create_cluster):
    client = start_worker(create_cluster(1), 0, "group", "g", "rank", 0, "epid", 9)
    assert client.send_request("confined", 9) == "0"


def test_await_ends_at_the_launch_timeout_for_a_missing_rank(two_nodes):
    client = start_worker(two_nodes, 0, "group", "g", "rank", 0, "size", 2,
                          env={"ROLLCALL_LAUNCH_TIMEOUT": "200ms"})
    assert client.send_request("await", 10_000) == "all"
    assert ((client.send_request("check", "rank", 1), client.send_request("reason", 1))
            == ("failed", "launch-failed"))
    start_rank(two_nodes, 1, 1)
    client.wait_for_response("alive", "check", "rank", 1)


def test_snapshot_contains_each_missing_rank_of_large_groups_once(create_cluster):
    cluster = create_cluster(1)
    cluster[0].watcher.kill()
    clients = [start_worker(cluster, 0, "group", group, "rank", 0, "size", 1000) for group in "abc"]
    assert clients[0].send_request("members") == "3001" and len(cluster[0].get_members()) == 3001


def test_the_exit_status_is_the_verdict_even_after_a_close(two_nodes):
    for name, steps, kind, code in [("returns", ["exit 0"], "left", 0),
                                    ("fails", ["exit 3"], "failed", 3),
                                    ("closes", ["close", "exit 4"], "failed", 4),
                                    ("leaves", ["leave", "exit 5"], "left", None)]:
        client = start_worker(two_nodes, 0, "name", name)
        for step in steps:
            client.send_command(step)
        assert two_nodes.wait_for_event(kind, f"n0/{name}",
                                        [two_nodes[1]])[0].fields.get("exit_code") == code
        client.process.wait()
        assert get_event_kinds(two_nodes[1], f"n0/{name}") == ["joined", kind]


def test_report_exit_gives_the_status_of_an_exit_while_no_agent_runs(create_cluster):
    cluster = create_cluster(2)
    client = start_worker(cluster, 0, "name", "w")
    cluster.wait_for_event("joined", "n0/w", [cluster[1]])
    cluster[0].terminate()
    cluster[0].agent.wait()
    client.send_command("report-exit", 6)
    client.process.wait()
    cluster[0].start()
    assert cluster.wait_for_event("failed", "n0/w", [cluster[1]])[0]["exit_code"] == 6


def test_the_innermost_interrupt_check_ends_a_wait(create_cluster):
    client = start_worker(create_cluster(1), 0, "group", "g", "rank", 0, "size", 2)
    assert client.run_command("interrupt") == "inner outer"
    assert client.run_command("await", 120) == "timeout"


def test_fork_and_exec_cause_no_missed_or_false_failure(two_nodes):
    exec_client = start_worker(two_nodes, 0, "name", "execs")
    exec_client.send_command("exec")
    fork_client = start_worker(two_nodes, 0, "name", "forks")
    child = Path("/proc", fork_client.run_command("fork", "exit"), "stat")
    fork_client.process.wait_for_output(f"child {E_WRONG_STATE}")
    two_nodes.lab.wait_until(lambda: ") Z " in child.read_text())
    fork_client.run_command("tag", "still", "here")
    fork_client.run_command("fork", "stay")
    two_nodes.wait_for_event("cleared", "n0/execs", two_nodes.nodes)

    for client, name in (fork_client, "forks"), (exec_client, "execs"):
        assert two_nodes[1].get_members()[f"n0/{name}"]["state"] == "alive"
        client.process.kill()
        assert (two_nodes.wait_for_event("failed", f"n0/{name}", [two_nodes[1]])[0]["reason"]
                == "exited")


def test_missed_progress_deadline_is_a_hang_until_progress_resumes(two_nodes):
    client = start_worker(two_nodes, 0, "name", "w")
    client.run_command("progress", "on")
    client.run_command("promise", 400)
    two_nodes.lab.record_for(0.6)
    assert client.send_request("self") == "0"
    stopped = time.monotonic()
    client.run_command("progress", "off")
    hung = two_nodes.wait_for_event("failed", "n0/w", two_nodes.nodes)[1]
    assert hung["reason"] == "hung" and hung.time - stopped > 0.3
    assert client.send_request("self") == str(FAILED | WAS_FAILED)
    client.run_command("progress", "on")
    two_nodes.wait_for_event("recovered", "n0/w", two_nodes.nodes)
    assert client.send_request("self") == str(WAS_FAILED)


@pytest.mark.parametrize("shell", [(), ("sh", "-c", '"$0"; exit 6')])
def test_a_program_takes_over_the_worker_of_its_wrapper(two_nodes, shell):
    wrapper = [get_rollcall_path(), "run", "--name", "w", "--rank", 1, "--group", "g", "--", *shell]
    client = start_worker(two_nodes, 0, "epid", 9, "role", "reco", wrapper=wrapper)
    assert (client.send_request("check", "rank", 1) == client.send_request("check", "epid", 9)
            == "alive")
    (worker_member,) = (member for member in two_nodes[0].get_members().values()
                        if member["kind"] == "worker")
    assert (worker_member["member"], worker_member["tags"]) == ("n0/w", {"role": "reco"})
    assert Path(f"/proc/{worker_member['pid']}/comm").read_text() == "scripted_client\n"
    status = client.close_and_wait()
    kind = "failed" if shell else "left"
    assert (two_nodes.wait_for_event(kind, "n0/w", [two_nodes[1]])[0]["exit_code"] == status
            == (6 if shell else 0))


def test_checks_are_not_stale_while_the_agent_is_killed_stopped_or_isolated(create_cluster):
    cluster = create_cluster(3, "--fail-after", "250ms")
    node = cluster[0]
    requester, peer = start_rank(cluster, 0, 0), start_rank(cluster, 1, 1)
    requester.wait_for_response("alive", "check", "rank", 1)

    node.pause()
    cluster.lab.record_for(1)
    assert ((requester.send_request("check", "rank", 1), requester.send_request("self"))
            == ("unknown", str(NO_AGENT)))
    node.resume()
    requester.wait_for_response("alive", "check", "rank", 1)

    with cluster.faults.set_link_down(node.host):
        requester.wait_for_response(str(ISOLATED), "self")
        assert requester.send_request("check", "rank", 1) == "unknown"
        assert [requester.send_request("handle", rank) for rank in (0, 1)] == [
            requester.handle, peer.handle]
        peer.wait_for_response("failed", "check", "rank", 0)
    requester.wait_for_response("alive", "check", "rank", 1)
    requester.wait_for_response(str(WAS_FAILED), "self")

    node.kill()
    requester.wait_for_response("unknown", "check", "handle", peer.handle)
    assert requester.send_request("handle", 0) == requester.handle
    node.restart()
    requester.wait_for_response("alive", "check", "handle", peer.handle)
    assert requester.send_request("check", "handle", requester.handle) == "alive"


def test_watch_resynchronises_and_reports_each_failure_once(create_cluster):
    cluster = create_cluster(3)
    watcher = start_worker(cluster, 0, "name", "watcher", "k", "v")
    before, during_outage = (start_worker(cluster, 1, "name", name)
                             for name in ("before", "meanwhile"))
    watcher.subscribe()
    watcher.wait_for_callback("joined n1/meanwhile")
    before.process.kill()
    watcher.wait_for_callback("failed n1/before")

    cluster[0].kill()
    watcher.wait_for_callback("agent-lost")
    during_outage.process.kill()
    cluster[0].restart()
    watcher.wait_for_callback("failed n1/meanwhile")
    watcher.run_command("tag", "k2", "v2")
    watcher.wait_for_callback("updated n0/watcher")
    assert len(watcher.get_callbacks("synced")) == 2
    for prefix in "failed n1/before", "joined n1/meanwhile", "joined n0/watcher", "joined n2":
        assert len(watcher.get_callbacks(prefix)) == 1, prefix
    assert cluster[0].get_members()["n0/watcher"]["tags"] == {"k": "v", "k2": "v2"}


def test_watch_reports_failures_that_no_agent_has_a_record_of(create_cluster):
    cluster = create_cluster(3)
    by_callback, by_descriptor = (ScriptedClient(cluster.lab, cluster[0].host) for _ in range(2))
    survivor, victim = (start_worker(cluster, 1, "name", name) for name in ("survivor", "victim"))
    cluster.wait_for_event("joined", "n1/victim", cluster.nodes)
    by_callback.subscribe()
    by_descriptor.run_command("poll", "synced")

    for node in cluster:
        node.kill()
    by_callback.wait_for_callback("agent-lost")
    victim.process.kill()
    cluster[1].agent.wait()
    Path(f"{cluster[1].socket}.workers").unlink(missing_ok=True)
    for node in cluster[1], cluster[0]:
        node.restart()

    expected_events = {"failed n1/victim agent-lost", "failed n2 unreachable"}
    cluster.lab.wait_until(lambda: expected_events <= {entry.text
                                                       for entry in by_callback.callbacks},
                           lambda: f"{expected_events} among {by_callback.callbacks}", timeout=40)
    assert "n1/victim" not in cluster[0].get_members() and "n2" not in cluster[0].get_members()
    assert (len(by_callback.get_callbacks("failed n1/")) == 1
            and survivor.send_request("self") == "0")
    while by_descriptor.send_request("poll", "failed") != "n1/victim":
        pass


def test_stopped_watch_receives_a_gap_and_misses_no_failure(two_nodes):
    stopped_client, victim = start_worker(two_nodes, 0), start_worker(two_nodes, 1, "name",
                                                                      "victim")
    stopped_client.subscribe()
    stopped_client.wait_for_callback("joined n1/victim")
    stopped_client.process.signal(signal.SIGSTOP)
    churn_client = ScriptedClient(two_nodes.lab, two_nodes[0].host)
    for node in two_nodes:
        node.watcher.kill()
    two_nodes.lab.wait_until(
        lambda: churn_client.run_command("churn", 2000)
        or two_nodes[0].run_json("status")["counters"]["gaps"])

    # 1,500 later exits evict this record from the view.
    victim.process.kill()
    ScriptedClient(two_nodes.lab, two_nodes[1].host).run_command("churn", 1500)
    two_nodes.lab.wait_until(lambda: "n1/victim" not in two_nodes[0].get_members())
    stopped_client.process.signal(signal.SIGCONT)
    two_nodes.lab.wait_until(lambda: len(stopped_client.get_callbacks("synced")) == 2)
    assert (len(stopped_client.get_callbacks("gap"))
            == len(stopped_client.get_callbacks("failed n1/victim")) == 1)


@pytest.mark.slow
def test_full_node_rejects_the_next_worker_and_reports_all_workers(two_nodes):
    generator = ScriptedClient(two_nodes.lab, two_nodes[0].host,
                               wrapper=["prlimit", "--nofile=8192"])
    generator.run_command("crowd", 2048)
    assert generator.send_request("register").startswith(f"error {E_BUSY} too many live workers")
    two_nodes.lab.wait_until(lambda: len(two_nodes[1].view) == 2 + 2048)
    generator.process.kill()
    two_nodes.lab.wait_until(lambda: list(two_nodes[1].view.values()).count("failed") == 2048)
    start_worker(two_nodes, 0)


def test_calls_from_inside_a_callback_work(two_nodes):
    listener, caller = start_worker(two_nodes, 1), start_worker(two_nodes, 0)
    listener.subscribe()
    caller.subscribe("reentrant")
    two_nodes[0].run("run", "--", "false", check=False)
    assert listener.wait_for_callback("message").text == "message seen failed/5"
    assert caller.close_and_wait() == 0


def test_tags_and_messages(two_nodes):
    sender, listener = start_worker(two_nodes, 0, "name", "w"), start_worker(two_nodes, 1)
    listener.subscribe()
    for step in "tag a 1", "tag b 2", "tag a", "node-tag rack 7", "node-tag x y", "node-tag x":
        sender.run_command(step)
    for name, tags in ("n0", {"rack": "7"}), ("n0/w", {"b": "2"}):
        two_nodes.lab.wait_until(
            lambda: two_nodes[1].get_members().get(name, {}).get("tags") == tags)
    sender.run_command("send", "abort", "4711")
    assert listener.wait_for_callback("message").text == "message abort 4711"


def test_each_invalid_call_returns_its_error_code(two_nodes):
    holder = start_rank(two_nodes, 0, 1)
    client = ScriptedClient(two_nodes.lab, two_nodes[0].host)
    for call, code in [("register name r1", E_NAME_TAKEN),
                       ("register group g rank 1", E_RANK_TAKEN),
                       ("register k " + "v" * 600, E_TOO_LARGE), ("register name a/b", E_INVALID),
                       ("register name " + "n" * 129, E_TOO_LARGE),
                       ("register group g size 400001", E_TOO_LARGE),
                       ("tag k v", E_WRONG_STATE), ("leave", E_WRONG_STATE),
                       ("promise 100", E_WRONG_STATE), ("send t " + "x" * 100_000, E_TOO_LARGE)]:
        assert client.send_request(call).startswith(f"error {code} "), call
    assert client.send_request("nulls") == "0"
    assert holder.send_request("register").startswith(f"error {E_WRONG_STATE} ")
    assert holder.send_request("promise", 5).startswith(f"error {E_INVALID} ")
    client.run_command("register")
    assert client.close_and_wait() == 0 and client.process.stderr == ""


def test_misbehaving_clients_do_not_affect_others(two_nodes):
    client = start_worker(two_nodes, 0)
    client.subscribe()
    stopped_client = start_worker(two_nodes, 0)
    stopped_client.subscribe()
    stopped_client.process.signal(signal.SIGSTOP)
    bad_clients = []
    for size, payload in (64, b"half"), (8, bytes(range(8))), (2 ** 32 - 1, b"endless"):
        bad_clients.append(socket.socket(socket.AF_UNIX))
        bad_clients[-1].connect(str(two_nodes[0].socket))
        bad_clients[-1].sendall(struct.pack("<I", size) + payload)
    bad_clients[0].close()
    two_nodes[0].run("run", "--name", "w", "--", "false", check=False)
    client.wait_for_callback("failed n0/w")
    assert client.send_request("self") == "0"


def test_many_threads_share_a_client_across_restarts_of_the_agent(create_cluster):
    cluster = create_cluster(1)
    client = start_rank(cluster, 0, 0)
    client.send_command("stress", 1200)
    for _ in range(2):
        cluster.wait_for_event("updated", "n0/r0", cluster.nodes, since=time.monotonic())
        cluster[0].restart()
    round_count, error_count = map(int, client.read_response().split())
    assert round_count > 2 and error_count == 0
    assert client.close_and_wait() == 0, client.process.stderr


def test_library_handles_no_signals_and_releases_its_resources(create_cluster):
    cluster = create_cluster(1)
    client = ScriptedClient(cluster.lab, cluster[0].host)
    client_process = Path("/proc", str(client.process.pid))
    agent = Path("/proc", str(cluster[0].agent.pid))

    def count_resources(process):
        return len(os.listdir(process / "fd")), len(os.listdir(process / "task"))

    def run_cycle():
        for step in "close", "open", "register", "promise 1000", "leave":
            client.run_command(step)

    run_cycle()
    client.run_command("close")
    before, agent_before = count_resources(client_process), count_resources(agent)
    for _ in range(20):
        run_cycle()
    blocked = [line.split()[1] for task in (client_process / "task").iterdir()
               if task.name != client_process.name
               for line in (task / "status").read_text().splitlines() if line.startswith("SigBlk")]
    assert blocked and all(int(mask, 16) >> (signal.SIGTERM - 1) & 1 for mask in blocked)
    (caught,) = (line.split()[1] for line in (client_process / "status").read_text().splitlines()
                 if line.startswith("SigCgt"))
    handled = {number for number in signal.valid_signals() if int(caught, 16) >> (number - 1) & 1}
    assert handled <= {signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV}  # by a sanitizer, if any
    client.run_command("close")
    cluster.lab.wait_until(lambda: count_resources(client_process) <= before
                           and count_resources(agent) <= agent_before,
                           lambda: f"{before, agent_before}, not "
                                   f"{count_resources(client_process), count_resources(agent)}")


def test_the_examples(two_nodes):
    def build_task_env(number):
        return {"PMI_RANK": number, "PMI_SIZE": 2}

    watcher = two_nodes[0].host.start(get_built_path("docs/examples/watcher"))
    watcher.wait_for_output("n1 is alive")
    first, second = (two_nodes[n].host.start(get_built_path("docs/examples/worker"),
                                             env=build_task_env(n)) for n in (0, 1))
    for entry in first, second:
        entry.wait_for_output("this worker is alive")
    second.kill()
    assert first.wait() == 0 and "rank 1 is gone" in first.stdout
    watcher.wait_for_output(f"n1/worker.{second.pid} is failed: exited, signal 9")
    two_nodes[1].run("send", "stop", "now")
    assert watcher.wait() == 0


@pytest.mark.unsanitized
def test_program_built_on_the_released_header_runs(create_cluster):
    cluster = create_cluster(1)
    host, program = cluster[0].host, cluster.lab.directory / "released_abi"
    library = get_built_path("tools/package/lib/librollcall.so.0")
    host.run("gcc", "-std=c99", "-o", program, Path(__file__).with_name("released_abi.c"), library,
             f"-Wl,-rpath,{library.parent}")
    host.run(program)


OPEN_LIBRARY_SCRIPT = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
library.rollcall_last_error.restype = ctypes.c_char_p
code = library.rollcall_open(sys.argv[2].encode(), 0, ctypes.byref(ctypes.c_void_p()))
print(code, library.rollcall_last_error().decode())
"""


@pytest.mark.unsanitized
def test_shared_library_exports_only_its_api_and_handles_a_fake_server(create_lab):
    lab = create_lab(1)
    host, library = lab.hosts[0], get_built_path("tools/package/lib/librollcall.so.0")
    exported = host.run("nm", "--dynamic", "--defined-only", "--just-symbols", library).stdout
    assert all(name.lower().startswith("rollcall_") for name in exported.split())

    def open_library(path):
        return host.start("/usr/bin/python3", "-c", OPEN_LIBRARY_SCRIPT, library, path)

    absent = open_library(lab.directory / "none.sock")
    with socket.socket(socket.AF_UNIX) as fake_server:
        fake_server.bind(str(lab.directory / "impostor.sock"))
        fake_server.listen()
        fake_server.settimeout(20)
        malformed = open_library(lab.directory / "impostor.sock")
        with fake_server.accept()[0] as connection:
            # A root pointer to a structure that lies far outside the message.
            connection.sendall(struct.pack("<IIHH", 8, 1 << 20, 1, 1))
            assert malformed.wait() == absent.wait() == 0
    assert absent.stdout.startswith(f"{E_NO_AGENT} no agent at {lab.directory}/none.sock")
    assert malformed.stdout.startswith(f"{E_PROTOCOL} the agent sent a malformed message")
    assert absent.stderr == malformed.stderr == ""
