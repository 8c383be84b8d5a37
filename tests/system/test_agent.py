"""The agent process: start-up, socket, log, roster, and resource exhaustion on its host."""

import contextlib
import fcntl
import re
import resource
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from lab import has_other_users, get_rollcall_path
from socket_client import Client, decode_response, encode_frame, build_request

# With these timeouts, any stall of the event loop quickly causes a failure verdict.
SHORT_TIMEOUTS = ("--fail-after", "250ms", "--stall-after", "1s")
NOBODY_UID = 65534
needs_other_users = pytest.mark.skipif(not has_other_users(),
                                       reason="changing the uid requires root")


def build_nobody_prefix(groups="--clear-groups"):
    return ("setpriv", f"--reuid={NOBODY_UID}", f"--regid={NOBODY_UID}", groups)


def copy_world_readable_program(cluster):
    return shutil.copy(get_rollcall_path(), cluster.lab.directory)


def get_startup_error(node, *flags, status=1):
    """Returns the error line of an agent that cannot start."""
    agent = node.run("agent", "--name", "other", *flags, check=False)
    assert agent.returncode == status, agent
    [line] = agent.stderr.splitlines()
    return line


def change_tags(node, change_count):
    """Generates `change_count` events of about 650 bytes."""
    changes = [build_request(f'changeTags = (set = [(key = "k", value = "{c * 450}")])')
               for c in "ab"]
    with Client(node) as client:
        for i in range(change_count):
            client.send(changes[i % 2])
            client.read()


def get_problems(node):
    return {problem["kind"]: problem for problem in node.run_json("status")["problems"]}


def wait_for_problem(cluster, node, kind):
    def find_problem():
        cluster.lab.record_for(0.05)
        return get_problems(node).get(kind)

    return cluster.lab.wait_until(find_problem, kind)


def build_agent_command(node, seed, *flags):
    return node.host.build_command(get_rollcall_path(), "agent", "--name", node.name, "--bind",
                                   node.host.get_endpoint(), "--join", seed.host.get_endpoint(),
                                   *flags)


def test_the_log_has_one_line_for_each_change(create_cluster):
    cluster = create_cluster(4)
    cluster[2].kill()
    cluster[3].terminate()
    cluster.wait_for_convergence(cluster.nodes[:2])
    cluster[0].terminate()
    cluster[0].agent.wait()
    log = cluster[0].agent.stderr
    for change in ("n0 ready", "using UDP alone", "n1 joined", "n2 failed: crashed", "n3 left"):
        assert log.count(change) == 1, log
    assert all(re.match(r"\d{4}-\d\d-\d\dT[\d:.]{15}Z (info|warning) ", line)
               for line in log.splitlines()), log


def test_startup_error_is_one_line_and_does_not_affect_the_running_agent(create_cluster):
    [node] = create_cluster(1)
    other_socket = ("--socket", node.host.directory / "other.sock")
    free_port = ("--bind", node.host.get_endpoint(7951))
    assert str(node.socket) in get_startup_error(node, *free_port)
    assert "--metrics" in get_startup_error(node, *other_socket, *free_port, "--metrics",
                                            node.host.get_endpoint())
    assert "--psm2 auto" in get_startup_error(node, *other_socket, *free_port, "--psm2", "require")

    key = node.host.directory / "key"
    node.run("key", "new", key)
    key.chmod(0o644)
    assert f"chmod 600 {key}" in get_startup_error(node, *other_socket, *free_port, "--key-file",
                                                   key, status=2)
    assert node.get_members()["n0"]["state"] == "alive"


def test_agent_with_a_duplicate_name_exits_and_reports_the_owner(create_cluster):
    cluster = create_cluster(3, start=False)
    for node in cluster.nodes[:2]:
        node.start()
    cluster.wait_for_convergence(cluster.nodes[:2])
    cluster[2].start("--name", "n1", watch=False)
    assert cluster[2].agent.wait() == 1
    assert cluster[1].host.get_endpoint() in cluster[2].agent.stderr.splitlines()[-1]
    assert cluster[0].get_members()["n1"]["address"] == cluster[1].host.get_endpoint()
    assert not cluster.get_events("failed")


def capture_first_packet(node):
    """Starts the agent with a plain UDP socket as its seed, and returns the first packet."""
    with node.host.create_socket(socket.AF_INET, socket.SOCK_DGRAM) as seed:
        seed.bind((node.host.address, 7951))
        seed.settimeout(20)
        node.start("--join", node.host.get_endpoint(7951))
        return seed.recv(2000)


def send_datagrams(source, target, packets):
    with source.host.create_socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for packet in packets:
            sender.sendto(packet, (target.host.address, 7950))


def test_every_truncation_of_a_datagram_is_counted_and_changes_nothing(create_cluster):
    cluster = create_cluster(2, start=False)
    node, peer = cluster
    node.start()
    cluster.wait_for_convergence([node])
    packet = capture_first_packet(peer)
    send_datagrams(peer, node, [packet[:size] for size in range(len(packet))])

    def count_rejected():
        counters = node.run_json("status")["counters"]
        return counters["refused_malformed"] + counters["refused_forged"]

    cluster.lab.wait_until(lambda: count_rejected() == len(packet),
                           lambda: f"more than {count_rejected()}")
    status = node.run_json("status")
    assert (status["rails"]["udp"]["packets_received"], status["problems"]) == (0, [])
    assert node.get_members().keys() == {"n0"}
    send_datagrams(peer, node, [packet])
    cluster.lab.wait_until(lambda: node.run_json("status")["rails"]["udp"]["packets_received"])


def test_status_reports_a_version_mismatch_and_an_unresponsive_seed(create_cluster):
    cluster = create_cluster(2, start=False)
    node, peer = cluster
    packet = bytearray(capture_first_packet(peer))
    packet[3] = packet[4] = packet[3] + 1  # the highest and lowest protocol version
    with cluster.faults.block_traffic("udp"):
        node.start("--join", peer.host.get_endpoint())
        cluster.wait_for_convergence([node])
        assert "firewall" in wait_for_problem(cluster, node, "silent-seed")["text"]
    send_datagrams(peer, node, [packet])
    problem = wait_for_problem(cluster, node, "other-version")
    assert peer.host.address in problem["subject"] and "same release" in problem["text"]


def test_schema_only_client_receives_the_view_and_sequenced_events(create_cluster):
    cluster = create_cluster(2)
    with Client(cluster[0]) as client:
        view = client.send_request(build_request("subscribe = ()"))["viewChunk"]
        assert [(member["name"], member["state"]) for member in view] == [
            ("n0", "alive"), ("n1", "alive")]
        seq = int(decode_response(client.read())["synced"]["seq"])
        cluster[1].run("send", "topic", "text")
        while (event := decode_response(client.read())["event"])["type"] != "message":
            seq += 1
        assert (int(event["seq"]), event["from"], event["text"]) == (seq + 1, "n1", "text")


def test_invalid_client_receives_an_error_and_does_not_affect_others(create_cluster):
    cluster = create_cluster(1)
    [node] = cluster
    for data, error_code in [(build_request("getStatus = void", version=9), "otherVersion"),
                             (encode_frame(b"\xff" * 64), "malformed"),
                             (encode_frame(b"abc"), "malformed")]:
        with Client(node) as client:
            assert client.send_request(data)["refused"]["objection"] == error_code
            assert client.read() is None
    with Client(node) as oversized, Client(node) as partial_sender:
        oversized.send(b"\xff\xff\xff\x7f")
        assert oversized.read() is None
        partial_sender.send(build_request("getStatus = void")[:9])
        node.run("send", "still", "here")
    with Client(node) as non_reading, pytest.raises(ConnectionError):
        for _ in range(100):
            non_reading.send(build_request("getStatus = void") * 1000)
    cluster.wait_for_event("message", None, [node])


@pytest.mark.parametrize("descriptor_limit, minimum, maximum",
                         [(256, 100, 192), (8192, 4095, 4095)])
def test_client_over_the_limit_is_rejected(create_cluster, descriptor_limit, minimum, maximum):
    if descriptor_limit > resource.getrlimit(resource.RLIMIT_NOFILE)[1]:
        pytest.skip("the hard limit on descriptors is too low")
    cluster = create_cluster(1)
    [node] = cluster
    resource.prlimit(node.agent.pid, resource.RLIMIT_NOFILE, (descriptor_limit, descriptor_limit))
    with contextlib.ExitStack() as stack:
        first, *_ = [stack.enter_context(Client(node)) for _ in range(maximum + 1)]
        refused = node.run("members", check=False)
        assert refused.returncode == 1 and "reached its client limit" in refused.stderr
        counters = first.send_request(build_request("getStatus = void"))["statusReport"]["counters"]
        [clients] = [int(counter["value"]) for counter in counters if counter["name"] == "clients"]
        assert minimum < clients <= maximum + 1
    cluster.lab.wait_until(lambda: node.run("members", check=False).returncode == 0)


def test_stopped_subscriber_receives_a_gap_and_does_not_block_others(create_cluster):
    cluster = create_cluster(1)
    [node] = cluster
    reader = node.spawn("watch", "--json")
    reader.wait_for_output("synced")
    batch_sizes = []
    node.watcher.signal(signal.SIGSTOP)

    def generate_events_until_gap():
        change_tags(node, 500)
        batch_sizes.append(500)
        cluster.lab.wait_until(lambda: len(reader.lines) == 2 + sum(batch_sizes))
        cluster.lab.record_for(0.1)
        counters = node.run_json("status")["counters"]
        return counters if counters["gaps"] else None

    queued = cluster.lab.wait_until(generate_events_until_gap)["queued_client_bytes"]
    assert generate_events_until_gap()["queued_client_bytes"] == queued
    node.run("tag", "k=last")
    since = node.watcher.signal(signal.SIGCONT)
    cluster.wait_for_event("synced", None, [node], since)
    gap, change, _ = node.history[-3:]
    assert (gap.kind, change.kind, change["tags"]) == ("gap", "updated", {"k": "last"})
    assert '"gap"' not in reader.stdout


@pytest.mark.parametrize("log", ["blocked pipe", "closed pipe", "full disk"])
def test_unwritable_log_does_not_block_the_agent(create_cluster, log):
    cluster = create_cluster(2, *SHORT_TIMEOUTS, start=False)
    healthy, faulty = cluster
    healthy.start()
    with contextlib.ExitStack() as stack:
        stderr = stack.enter_context(open("/dev/full", "w")) if "disk" in log else subprocess.PIPE
        agent = stack.enter_context(
            subprocess.Popen(build_agent_command(faulty, healthy, *SHORT_TIMEOUTS), stderr=stderr))
        stack.callback(agent.kill)
        if log == "closed pipe":
            agent.stderr.close()
        elif log == "blocked pipe":
            fcntl.fcntl(agent.stderr, fcntl.F_SETPIPE_SZ, 4096)
        faulty.start_watcher()
        cluster.wait_for_convergence()
        change_tags(faulty, 1500)
        cluster.lab.record_for(0.2)
        faulty.run("send", "still", "here")
        cluster.wait_for_event("message", None, cluster.nodes)
        assert faulty.run_json("status")["counters"]["log_lines_left_out"] > 0
        agent.terminate()
        assert agent.wait(timeout=10) == 0
    cluster.wait_for_event("left", "n1", [healthy])
    assert not cluster.get_events("failed")


def test_log_is_rate_limited_reports_dropped_lines_and_keeps_verdicts(create_cluster):
    node, other = create_cluster(2)
    node.watcher.kill()
    change_tags(node, 5000)
    other.kill()
    node.agent.wait_for_output("n1 failed: crashed")
    node.terminate()
    node.agent.wait()
    assert len(node.agent.lines) < 1500
    assert "lines were dropped" in node.agent.lines[-1][1]


def test_descriptor_exhaustion_causes_no_failure_and_is_recoverable(create_cluster):
    cluster = create_cluster(3, *SHORT_TIMEOUTS)
    node = cluster[1]
    limit = resource.prlimit(node.agent.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(node.agent.pid, resource.RLIMIT_NOFILE, (3, limit[1]))
    with Client(node) as waiting:
        cluster.lab.record_for(1.5)
        cluster[2].kill()
        cluster.wait_for_convergence(cluster.nodes[:2])
        resource.prlimit(node.agent.pid, resource.RLIMIT_NOFILE, limit)
        assert "statusReport" in waiting.send_request(build_request("getStatus = void"))
    assert {event.member for event in cluster.get_events("failed")} == {"n2"}


@needs_other_users
def test_another_user_needs_the_group_and_still_cannot_change_keys(create_cluster):
    cluster = create_cluster(2, start=False)
    program = copy_world_readable_program(cluster)
    cluster[0].start()
    cluster[1].start("--socket-group", "daemon")
    cluster.wait_for_convergence()
    member = build_nobody_prefix("--groups=daemon")
    for node, user in [(cluster[0], member), (cluster[1], build_nobody_prefix())]:
        refused = node.host.run(*user, program, "members", check=False)
        assert refused.returncode == 3 and "Permission denied" in refused.stderr
    assert "n0" in cluster[1].host.run(*member, program, "members").stdout
    refused = cluster[1].host.run(*member, program, "key", "rotate", check=False)
    assert "own user" in refused.stderr


@needs_other_users
def test_another_user_cannot_preempt_the_default_socket(create_cluster):
    cluster = create_cluster(1, start=False)
    [node] = cluster
    del node.host.env["ROLLCALL_SOCKET"]
    node.host.run(*build_nobody_prefix(), "mkdir", "-m", "777", "/tmp/rollcall-0")
    with socket.socket(socket.AF_UNIX) as fake_server:
        fake_server.bind(str(node.host.tmp / "rollcall-0/default.sock"))
        fake_server.listen()
        fake_server.setblocking(False)
        assert node.run("members", check=False).returncode == 3
        node.start()
        cluster.wait_for_convergence()
        with pytest.raises(BlockingIOError):
            fake_server.accept()
    assert Path(node.run_json("status")["socket"]).parent.name.startswith("rollcall-0.")


@needs_other_users
def test_another_users_agent_is_trusted_only_at_shared_paths(create_cluster):
    cluster = create_cluster(1, start=False)
    [node] = cluster
    program = copy_world_readable_program(cluster)
    member = ("setpriv", "--reuid=1", "--regid=1", f"--groups={NOBODY_UID}")
    non_member = ("setpriv", "--reuid=2", "--regid=2", "--clear-groups")

    def build_agent_argv(path, *flags):
        return (*build_nobody_prefix(), program, "agent", "--socket", path, "--key-file",
                "/tmp/key",
                "--bind", "127.0.0.1:0", *flags)

    def run_members(user, path):
        return node.host.run(*user, program, "members", "--socket", path, check=False)

    node.host.run("install", "-d", "-o", NOBODY_UID, "/tmp/roots/granted")
    for path in ("/tmp/roots/granted/a.sock", f"/tmp/rollcall-{NOBODY_UID}/a.sock"):
        node.host.start(*build_agent_argv(path, "--socket-group", NOBODY_UID)).wait_for_output(
            "ready")
        assert [run_members(user, path).returncode for user in ((), member)] == [0, 0]
    (node.host.tmp / "roots/granted/a.sock").chmod(0o666)
    assert "another user listens" in run_members(non_member, "/tmp/roots/granted/a.sock").stderr

    unsafe_paths = ["/tmp/first.sock", "/tmp/first/a.sock", "/tmp/first/deep/a.sock",
                    "/tmp/rollcall-1/a.sock"]
    for path in unsafe_paths:
        refused = node.host.run(*build_agent_argv(path, "--socket-group", NOBODY_UID), check=False)
        assert refused.returncode != 0 and "any user could have taken" in refused.stderr
        node.host.start(*build_agent_argv(path)).wait_for_output("ready")
        node.host.run("chmod", "g+rwx", path, *map(str, Path(path).parents[:-2]))
        assert str(Path(path).parent) in get_startup_error(node, "--socket", path)
    node.host.run(*build_nobody_prefix(), "ln", "-s", f"/tmp/rollcall-{NOBODY_UID}", "/tmp/link")
    node.host.run("ln", "-s", "../link/a.sock", "/tmp/roots/link.sock")
    for path in (*unsafe_paths, "/tmp/link/a.sock", "/tmp/roots/link.sock"):
        for user in ((), member):
            assert "another user listens" in run_members(user, path).stderr, path


@needs_other_users
def test_unauthorized_user_of_the_system_agent_gets_permission_denied(create_cluster):
    cluster = create_cluster(1, start=False)
    [node] = cluster
    program = copy_world_readable_program(cluster)
    node.host.run("mount", "--mkdir", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run/rollcall")
    node.host.start(program, "agent", "--socket", "/run/rollcall/a.sock").wait_for_output("ready")
    del node.host.env["ROLLCALL_SOCKET"]
    refused = node.host.run(*build_nobody_prefix(), program, "members", check=False)
    assert refused.returncode == 3 and "Permission denied" in refused.stderr


def test_hosts_that_never_joined_are_missing_with_a_reason(create_cluster):
    cluster = create_cluster(5, start=False)
    hosts, key = cluster.lab.directory / "hostfile", cluster.lab.directory / "other.key"
    hosts.write_text("n0\nn1\nn2\nn3\nn4\nnowhere\n")
    cluster[0].run("key", "new", key)
    cluster[0].start("--hostfile", hosts)
    cluster[1].start("--name", "alias")
    cluster[2].start("--key-file", key)
    cluster[3].start("--cluster", "other")
    reasons = {"n2": "another key", "n3": "another cluster", "n4": "", "nowhere": "not resolve"}

    def has_all_reasons():
        missing = {name: member.get("detail", "")
                   for name, member in cluster[0].get_members().items()
                   if member["state"] == "missing"}
        return missing.keys() == reasons.keys() and all(reasons[n] in missing[n] for n in reasons)

    cluster.lab.wait_until(has_all_reasons, lambda: f"reasons in {cluster[0].get_members()}")
    wait_result = cluster[0].run("wait", "--timeout", "100ms", check=False)
    assert wait_result.returncode == 1 and "another key" in wait_result.stderr
    assert get_problems(cluster[0]).keys() >= {"other-key", "other-cluster", "unresolved",
                                               "missing"}
    assert "--key-file" in wait_for_problem(cluster, cluster[2], "other-key")["text"]

    for name in reasons:
        cluster[0].run("forget", name)
    cluster[0].run("wait")


def test_one_agent_with_the_host_list_connects_agents_without_it(create_cluster):
    cluster = create_cluster(12, start=False)
    for node in cluster.nodes[1:]:
        node.start("--join", node.name)
    cluster[0].start("--join", "n[0-11]")
    cluster.wait_for_convergence()


def test_a_seed_that_resolves_late_is_joined_from_the_interface_that_routes_there(create_cluster):
    cluster = create_cluster(2, start=False, interfaces=2)
    seed, late = cluster
    late.host.hosts_file.write_text("127.0.0.1 localhost\n127.0.1.1 n1\n")
    seed.start("--bind", ":7950", "--join", "localhost")
    late.start("--bind", ":7950", "--join", "n1,seed")
    late.agent.wait_for_output("cannot resolve seed")
    late.host.hosts_file.write_text(f"127.0.1.1 n1\n{seed.host.addresses[1]} seed\n")
    cluster.wait_for_convergence()
    expected = {node.name: f"{node.host.addresses[1]}:7950" for node in cluster}
    for node in cluster:
        cluster.lab.wait_until(
            lambda: {name: m["address"] for name, m in node.get_members().items()} == expected,
            lambda: f"{expected} in {node.get_members()}")
    assert not cluster.get_events("failed")
