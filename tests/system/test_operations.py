"""Operating a cluster: tags, messages, leaving, forgetting, keys, metrics, ping and status."""

import re
import subprocess

import pytest

from socket_client import Client, decode_response, build_request

SHORT_TIMEOUTS = ("--fail-after", "250ms", "--stall-after", "1s")
METRICS = ("--metrics", "127.0.0.1:9950")
SCRAPE_SCRIPT = """
import socket, sys, urllib.request
idle = [socket.create_connection(("127.0.0.1", 9950)) for _ in range(40)]
for scraper in idle[-3:]:
    scraper.send(b"GET /met")
print(urllib.request.urlopen("http://127.0.0.1:9950" + sys.argv[1]).read().decode(), end="")
"""


def get_message_texts(node, sender):
    return [event["text"] for event in node.get_events("message") if event["from"] == sender.name]


def send_numbers(node, numbers):
    template = build_request('send = (topic = "count", text = "####")')
    with Client(node) as client:
        responses = set()
        for number in numbers:
            client.send(template.replace(b"####", number.encode()))
            responses.add(client.read())
    return [decode_response(response) for response in responses]


def generate_numbers(count):
    return [f"{number:04}" for number in range(count)]


def scrape_metrics(node, path="/metrics", **options):
    """Reads the metrics while 40 other connections have incomplete requests."""
    return node.host.run("/usr/bin/python3", "-c", SCRAPE_SCRIPT, path, **options)


def test_tag_changes_propagate_and_are_escaped(create_cluster):
    cluster = create_cluster(3, "--tag", "role=idle", "--tag", "old=1")
    value = "a\x1b[31m\nb"
    cluster[1].run("tag", f"role={value}", "--remove", "old")
    for event in cluster.wait_for_event("updated", "n1", cluster.nodes):
        assert event["tags"] == {"role": value}
    cluster[0].agent.wait_for_output(r"role=a\x1b[31m\nb")

    cluster[1].run("tag", "first=" + "x" * 300)
    refused = cluster[1].run("tag", "second=" + "x" * 300, check=False)
    assert refused.returncode == 2 and "512" in refused.stderr
    assert cluster[1].get_members()["n1"]["tags"].keys() == {"role", "first"}


def test_tag_changes_mask_no_failure_recovery_or_restart(create_cluster):
    cluster = create_cluster(3, *SHORT_TIMEOUTS)
    observer, _, tagged_node = cluster
    tagged_node.run("tag", "step=1")
    with cluster.faults.set_link_down(tagged_node.host):
        cluster.wait_for_event("failed", tagged_node.name, [observer])
        tagged_node.run("tag", "step=2")
    cluster.wait_for_convergence()
    tagged_node.run("tag", "step=3")
    tagged_node.restart("--tag", "step=4")
    cluster.lab.wait_until(lambda: len(observer.get_events("joined", tagged_node.name)) == 2)
    events = observer.get_events(member=tagged_node.name)
    assert [event.kind for event in events if event.kind not in ("updated", "suspect", "cleared")
            ] == ["joined", "failed", "recovered", "failed", "joined"]
    assert events[-1]["tags"] == {"step": "4"}


@pytest.mark.parametrize("hosts", [6, pytest.param(32, marks=pytest.mark.slow)])
def test_messages_arrive_once_and_in_order_under_loss(create_cluster, hosts):
    cluster = create_cluster(hosts)
    senders = cluster.nodes[:2]
    with cluster.faults.inject_loss(30):
        for sender in senders:
            responses = send_numbers(sender, generate_numbers(100))
            assert responses == [{"version": 1, "id": 0, "done": None}]
        cluster.lab.wait_until(lambda: len(cluster.get_events("message")) >= 200 * hosts,
                               lambda: f"more than {len(cluster.get_events('message'))} messages")
    for node in cluster:
        assert [get_message_texts(node, sender)
                for sender in senders] == [generate_numbers(100)] * 2
    assert not cluster.get_events("gap") and not cluster.get_events("failed")


def test_reconnected_node_receives_missed_messages_and_restarted_node_does_not(create_cluster):
    cluster = create_cluster(4, *SHORT_TIMEOUTS)
    restarted, sender, disconnected = cluster.nodes[:3]
    with cluster.faults.set_link_down(disconnected.host):
        cluster.wait_for_event("failed", disconnected.name, [sender])
        sender.run("send", "abort", "run 4711")
        cluster.wait_for_event("message", None, [restarted])
    cluster.wait_for_event("message", None, [disconnected])
    restarted.restart()
    cluster.wait_for_convergence()
    sender.run("send", "abort", "run 4712")
    cluster.lab.wait_until(
        lambda: all("run 4712" in get_message_texts(node, sender) for node in cluster))
    assert all(get_message_texts(node, sender) == ["run 4711", "run 4712"] for node in cluster)


def test_message_lost_in_a_sender_restart_is_a_gap(create_cluster):
    cluster = create_cluster(4, *SHORT_TIMEOUTS)
    observer, sender, disconnected, _ = cluster
    others = cluster.get_nodes_except(disconnected)
    with cluster.faults.set_link_down(disconnected.host):
        cluster.wait_for_event("failed", disconnected.name, others)
        sender.run("send", "abort", "run 4711")
        cluster.wait_for_event("message", None, others)
        sender.restart()
        cluster.lab.wait_until(lambda: all(len(node.get_events("joined", sender.name)) == 2
                                           for node in others))
    cluster.wait_for_event("gap", None, [disconnected])
    disconnected.agent.wait_for_output("messages from n1 were lost")
    assert get_message_texts(disconnected, sender) == [] and not observer.get_events("gap")


def test_message_over_a_limit_is_rejected_and_the_rest_are_delivered(create_cluster):
    cluster = create_cluster(3, *SHORT_TIMEOUTS)
    sender = cluster[0]
    refused = sender.run("send", "topic", "x" * 961, check=False)
    assert refused.returncode == 2 and "960" in refused.stderr
    sender.run("send", "t" * 64, "x" * 960)
    assert len(send_numbers(sender, generate_numbers(999))) == 1
    refused = sender.run("send", "topic", "one too many", check=False)
    assert refused.returncode == 1 and "1000 messages in 10 s" in refused.stderr
    cluster.lab.wait_until(lambda: all(len(node.history) > 1000 for node in cluster)
                           and len(cluster.get_events("message")) >= 3000)
    assert all(get_message_texts(node, sender) == ["x" * 960, *generate_numbers(999)]
               for node in cluster)
    assert not cluster.get_events("failed")


def test_leave_all_stops_every_agent_but_not_later_instances(create_cluster):
    cluster = create_cluster(8)
    cluster[7].run("leave")
    assert cluster[7].agent.wait() == 0
    cluster[3].run("leave", "--all")
    assert [node.agent.wait() for node in cluster] == [0] * 8
    assert not cluster.get_events("failed") and not cluster.get_events("isolated")
    cluster.start_and_converge()


def test_forget_removes_failed_and_missing_nodes_everywhere_but_not_live_ones(create_cluster):
    cluster = create_cluster(3, start=False)
    hosts = cluster.lab.directory / "hostfile"
    hosts.write_text("n0\nn1\nn2\nnever\n")
    for node in cluster:
        node.start("--hostfile", hosts)
    cluster.wait_for_convergence()
    assert "is alive" in cluster[0].run("forget", "n2", check=False).stderr
    assert "no member" in cluster[0].run("forget", "n9", check=False).stderr
    cluster[2].kill()
    cluster.wait_for_convergence(cluster.nodes[:2])
    for name in ("n2", "never"):
        cluster[0].run("forget", name)
    for node in cluster.nodes[:2]:
        cluster.lab.wait_until(lambda: node.get_members().keys() == {"n0", "n1"})
    cluster[2].start()
    cluster.wait_for_convergence()


def test_key_rotation_updates_shared_and_private_files_without_failures(create_cluster):
    cluster = create_cluster(5, *SHORT_TIMEOUTS, start=False)
    shared, own, old = (cluster.lab.directory / f"{name}.key" for name in ("shared", "own", "old"))
    cluster[0].run("key", "new", shared)
    for copy in (own, old):
        copy.touch(0o600)
        copy.write_text(shared.read_text())
    for node in cluster:
        node.flags += ["--key-file", own if node is cluster[4] else shared]
    cluster.start_and_converge()

    report = cluster[1].run_json("key", "rotate")
    assert [(key["held_by"], key["used_by"]) for key in report["keys"]] == [(5, 5)]
    assert shared.read_text() == own.read_text() != old.read_text()
    cluster[0].run("ping")
    assert not cluster.get_events("failed")
    for node in cluster:
        assert not any(file.read_text().strip() in node.agent.stderr for file in (shared, old))

    cluster[4].restart()
    cluster.wait_for_convergence()
    cluster[4].restart("--key-file", old)
    cluster[4].agent.wait_for_output("another key")


@pytest.mark.parametrize("rotated_cluster", ["job1", "default"])
def test_key_rotation_affects_no_other_cluster_that_shares_the_file(create_cluster,
                                                                    rotated_cluster):
    cluster = create_cluster(4, start=False)
    groups = {rotated_cluster: cluster.nodes[:2], "job2": cluster.nodes[2:]}
    for name, nodes in groups.items():
        for node in nodes:
            node.flags += ["--cluster", name, "--join", nodes[0].host.get_endpoint()]
            node.start()
        cluster.wait_for_convergence(nodes)
    old_keys = cluster[0].run_json("status")["keys"]

    (new_key,) = cluster[0].run_json("key", "rotate")["keys"]
    for nodes in groups.values():
        nodes[1].restart()
        cluster.wait_for_convergence(nodes)
    assert cluster[1].run_json("status")["keys"] == [new_key["fingerprint"]] != old_keys
    assert cluster[3].run_json("status")["keys"] == old_keys
    key_file = cluster[0].host.run("sh", "-c", "echo ~/.config/rollcall/key").stdout.strip()
    cluster[0].run("key", "add", key_file)
    assert cluster[0].run_json("status")["keys"] == [new_key["fingerprint"]]


def test_a_key_is_not_used_until_every_node_has_it_on_disk(create_cluster):
    cluster = create_cluster(3, start=False)
    first, new = cluster.lab.directory / "first.key", cluster.lab.directory / "new.key"
    for file in (first, new):
        cluster[0].run("key", "new", file)
    disk = cluster.lab.directory / "disk"
    disk.mkdir()
    cluster[2].host.run("mount", "-t", "tmpfs", "-o", "size=16k", "tmpfs", disk)
    cluster[2].host.run("sh", "-c", f"cp -p {first} {disk}/key; ! cat /dev/zero >{disk}/filler")
    for node in cluster:
        node.start("--key-file", disk / "key" if node is cluster[2] else first)
    cluster.wait_for_convergence()

    for step in ("add", "use"):
        failed = cluster[0].run("key", step, new, check=False)
        assert failed.returncode == 1 and re.search("n2 .*No space left", failed.stderr)
    assert cluster[2].host.run("cat", disk / "key").stdout == first.read_text().splitlines(True)[0]
    cluster[2].host.run("rm", disk / "filler")

    cluster[1].pause()
    failed = cluster[0].run("key", "use", new, "--timeout", "500ms", check=False)
    assert failed.returncode == 1 and "n1 (no answer" in failed.stderr
    cluster[1].resume()
    cluster[0].run("key", "use", new)
    assert first.read_text().startswith(new.read_text())
    assert not cluster.get_events("failed")


def test_metrics_count_events_and_slow_scrapers_do_not_block(create_cluster):
    cluster = create_cluster(3, *METRICS, *SHORT_TIMEOUTS)
    cluster[2].kill()
    cluster.wait_for_convergence(cluster.nodes[:2])
    samples = dict(line.split() for line in scrape_metrics(cluster[0]).stdout.splitlines()
                   if not line.startswith("#"))
    assert samples['rollcall_members{kind="node",state="alive"}'] == "2"
    assert samples['rollcall_verdicts_total{reason="crashed"}'] == "1"
    assert int(samples['rollcall_packets_sent_total{rail="udp"}']) > 0
    assert int(samples["rollcall_loop_lag_seconds_count"]) > 0
    assert "404" in scrape_metrics(cluster[0], "/", check=False).stderr
    assert {event.member for event in cluster.get_events("failed")} == {"n2"}


@pytest.mark.slow  # Debian's promtool comes with a Prometheus server
def test_promtool_accepts_the_metrics(create_cluster):
    cluster = create_cluster(2, *METRICS)
    checked = subprocess.run(["promtool", "check", "metrics"],
                             input=scrape_metrics(cluster[0]).stdout,
                             text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_ping_reports_round_trips_and_unresponsive_nodes(create_cluster):
    cluster = create_cluster(3)
    rows = cluster[0].run_json("ping")["members"]
    assert [(row["member"], row["rails"]["udp"]["outcome"]) for row in rows] == [
        ("n1", "answered"), ("n2", "answered")]
    assert all(0 < row["rails"]["udp"]["round_trip_ms"] < 1000 for row in rows)
    cluster[2].pause()
    silent = cluster[0].run("ping", "--timeout", "300ms", check=False)
    assert silent.returncode == 1 and "n2" in silent.stderr


@pytest.mark.parametrize("kind", ["one-way-path", "tcp-blocked", "starved", "no-carrier"])
def test_status_reports_diagnostics(create_cluster, kind):
    cluster = create_cluster(3, start=False)
    if kind == "tcp-blocked":
        cluster.faults.block_traffic("tcp")
    cluster.start_and_converge()
    if kind == "one-way-path":
        cluster.faults.block_one_way(cluster[0].host, cluster[1].host)
    elif kind == "no-carrier":
        cluster.faults.set_link_down(cluster[0].host)

    def is_problem_reported():
        if kind == "starved":
            cluster[0].pause()
            cluster.lab.record_for(0.6)
            cluster[0].resume()
        cluster.lab.record_for(0.1)
        return any(problem["kind"] == kind
                   for node in cluster.nodes[:2] for problem in node.run_json("status")["problems"])

    cluster.lab.wait_until(is_problem_reported, kind)
    assert cluster[2].run_json("status")["rails"]["psm2"]["detail"]
