"""The subcommands that connect to an agent, in interactive and scripted use."""

import json
import re
import signal

import pytest

from lab import get_rollcall_path

UNSAFE_TEXT = "$(touch /tmp/run) `touch /tmp/run`; '\"\x1b[2J\n\u202e"
ESCAPED = r"""$(touch /tmp/run) `touch /tmp/run`; '"\x1b[2J\n\u202e"""


def parse_json_lines(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def start_worker(node, name, *options):
    return node.spawn("run", "--name", name, *options, "--", "sleep", "600")


def test_members_lists_in_natural_order_and_filters(create_cluster):
    cluster = create_cluster(11, start=False)
    for node in cluster:
        node.start("--tag", f"rack={node.host.index // 5}")
    cluster.wait_for_convergence()
    first = cluster[0]
    start_worker(cluster[1], "reco", "--rank", "3", "--group", "g")
    cluster.wait_for_event("joined", "n1/reco", [first])
    cluster[2].kill()
    cluster[3].kill()
    cluster[10].terminate()
    for kind, name in ("failed", "n2"), ("failed", "n3"), ("left", "n10"):
        cluster.wait_for_event(kind, name, [first])

    members = first.get_members()
    assert list(members) == ["n0", "n1", "n1/reco", *(f"n{i}" for i in range(2, 11))]
    assert members["n0"] | {"since": ""} == {
        "member": "n0", "kind": "node", "state": "alive", "reason": None, "since": "",
        "tags": {"rack": "0"}, "address": first.host.get_endpoint(), "rails": {"udp": "up"}}
    assert [members["n1/reco"][field] for field in ("node", "group", "rank")] == ["n1", "g", 3]

    def list_names(*options):
        return [row.split()[0] for row in first.run("members", *options).stdout.splitlines()[1:]]

    assert list_names() == list(members)
    assert list_names("--kind", "worker") == ["n1/reco"]
    assert list_names("--state", "alive", "--tag", "rack=0") == ["n0", "n1", "n4"]
    assert re.search(r"^n2 +failed +crashed ", first.run("members").stdout, re.MULTILINE)
    assert first.run("members", "--tag", "rack=9").stdout == "No member matches.\n"
    hostlist_arguments = ("members", "--hostlist", "--state")
    assert first.run(*hostlist_arguments, "failed,missing,left").stdout == "n[2-3,10]\n"
    assert first.run(*hostlist_arguments, "failed , left,").stdout == "n[2-3,10]\n"
    assert first.run(*hostlist_arguments, "missing").stdout == "\n"


def test_isolated_node_prints_no_hostlist(create_cluster):
    cluster = create_cluster(3)
    with cluster.faults.set_link_down(cluster[2].host):
        cluster.wait_for_event("isolated", None, [cluster[2]])
        refused = cluster[2].run("members", "--state", "failed", "--hostlist", check=False)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "isolated" in refused.stderr
        assert cluster[2].run_json("status")["isolated"]


def test_small_side_of_a_partition_reports_it_and_prints_no_hostlist(create_cluster):
    cluster = create_cluster(5, "--fail-after", "500ms", "--stall-after", "2s")
    small, large = cluster.nodes[:2], cluster.nodes[2:]
    exclude = ("members", "--state", "failed", "--hostlist")
    with cluster.faults.partition_network(*(node.host for node in small)):
        for side in (small, large):
            cluster.wait_for_convergence(side)
        refused = small[0].run(*exclude, check=False)
        assert (refused.returncode, refused.stdout) == (1, "")
        for output in (refused.stderr, small[0].run("members").stderr,
                       small[0].run("status").stdout, small[0].run("top").stdout):
            assert "no more than half" in output
        assert small[0].run_json("members")["minority"] and small[0].run_json("top")["minority"]
        assert large[0].run(*exclude).stdout == "n[0-1]\n"
        assert "half" not in large[0].run("status").stdout
    cluster.wait_for_convergence()

    for node in large:
        node.kill()
    cluster.wait_for_convergence(small)
    assert small[0].run(*exclude).stdout == "n[2-4]\n"


def test_watch_waits_for_the_agent_and_outlives_it(create_cluster):
    cluster = create_cluster(1, start=False)
    node = cluster[0]
    node.start_watcher()
    for count in (1, 2):
        node.start(watch=False)
        cluster.lab.wait_until(lambda: len(node.get_events("synced")) == count)
        node.kill()
        cluster.lab.wait_until(lambda: len(node.get_events("agent-lost")) == count)
        node.agent.wait()
    assert [event.kind for event in node.history] == ["joined", "synced", "agent-lost"] * 2
    assert [event["seq"] for event in node.history] == [1, 2, 3, 4, 5, 6]
    for event in node.history:
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", event["time"])


def test_watch_exits_with_its_reader_and_reports_a_full_disk(create_cluster):
    host = create_cluster(1)[0].host
    assert "synced" in host.run("sh", "-c", '"$0" watch | grep -m1 synced',
                                get_rollcall_path()).stdout
    for subcommand in ("watch", "members", "status", "agent --dry-run", "--help"):
        full = host.run("sh", "-c", f'"$0" {subcommand} >/dev/full', get_rollcall_path(),
                        check=False)
        assert full.returncode == 1 and "No space left" in full.stderr


def test_tags_change_and_filter(create_cluster):
    cluster = create_cluster(3)
    first, second, third = cluster
    watcher = first.spawn("watch", "--json", "--tag", "role=db")
    waiter = first.spawn("wait", "--nodes", "1", "--tag", "role=db")
    watcher.wait_for_output("synced")
    third.run("tag", "role=web")
    second.run("tag", "role=db", "note=a=b")
    assert waiter.wait() == 0
    assert second.run("tag").stdout == "note=a=b\nrole=db\n"
    assert second.run_json("tag", "--remove", "role") == {"tags": {"note": "a=b"}}
    cluster.lab.wait_until(lambda: watcher.stdout.count("updated") == 2)
    third.kill()
    cluster.wait_for_event("failed", "n2", [first])
    second.kill()
    watcher.wait_for_output("failed")
    events = [(event["event"], event.get("member")) for event in parse_json_lines(watcher)]
    assert [pair for pair in events if pair[0] != "suspect"] == [
        ("synced", None), ("joined", "n1"), ("updated", "n1"), ("updated", "n1"), ("failed", "n1")]


def test_bracketed_arguments_are_passed_verbatim(create_cluster):
    cluster = create_cluster(1)
    [node] = cluster
    assert node.run_json("tag", "[a=1,b=2]") == {"tags": {"[a": "1,b=2]"}}
    node.run("send", "[a,b]", "[]")
    [message] = cluster.lab.wait_until(lambda: node.get_events("message"))
    assert (message["topic"], message["text"]) == ("[a,b]", "[]")


def test_text_from_another_node_is_never_interpreted(create_cluster):
    cluster = create_cluster(2)
    reader, writer = cluster
    text_watcher = reader.spawn("watch")
    handler = reader.spawn(
        "watch", "--quiet", "--event", "synced,message,updated", "--exec",
        'printf "%s:%s%s|" "$ROLLCALL_EVENT" "$ROLLCALL_TEXT" "$ROLLCALL_TAG_A_B"')
    text_watcher.wait_for_output("synced")
    handler.wait_for_output("synced")
    writer.run("tag", f"a-b={UNSAFE_TEXT}")
    cluster.wait_for_event("updated", "n1", [reader])
    writer.run("send", "news", UNSAFE_TEXT)

    assert cluster.wait_for_event("message", None, [reader])[0]["text"] == UNSAFE_TEXT
    handler.wait_for_output(f"synced:|updated:{UNSAFE_TEXT}|message:{UNSAFE_TEXT}|")
    text_watcher.wait_for_output(f"n1  news: {ESCAPED}")
    assert f"a-b={ESCAPED}" in reader.run("members").stdout
    assert reader.get_members()["n1"]["tags"] == {"a-b": UNSAFE_TEXT}
    assert not (reader.host.tmp / "run").exists()


def test_send_passes_any_text_unchanged(create_cluster):
    cluster = create_cluster(1)
    texts = ["[a,b]", "{}", "", "++", "%%", "--json", '"quoted"', "größe", "x" * 960]
    for text in texts:
        cluster[0].run("send", "--", "topic", text)
    cluster.lab.wait_until(lambda: len(cluster[0].get_events("message")) == len(texts))
    assert [event["text"] for event in cluster[0].get_events("message")] == texts
    refused = cluster[0].run("send", "topic", "x" * 961, check=False)
    assert refused.returncode == 2 and "960" in refused.stderr


def test_a_handler_runs_in_order_whatever_its_status(create_cluster):
    cluster = create_cluster(2)
    handler = cluster[0].spawn("watch", "-q", "--no-view", "--topic", "step", "--exec",
                               'cat; echo "{\\"in_env\\": \\"$ROLLCALL_REASON\\"}"; exit 3',
                               env={"ROLLCALL_REASON": "inherited"})
    handler.wait_for_output("synced")
    for topic, text in ("step", "1"), ("other", "2"), ("step", "3"):
        cluster[1].run("send", topic, text)
    handler.wait_for_output('"text":"3"')
    cluster[1].kill()
    handler.wait_for_output("the command for 'failed n1' ended with exit code 3")
    events = parse_json_lines(handler)
    assert [(event["event"], event.get("text")) for event in events[:6:2]] == [
        ("synced", None), ("message", "1"), ("message", "3")]
    assert (events[1], events[-1]) == ({"in_env": ""}, {"in_env": "crashed"})


def test_wait_reports_missing_nodes_with_reasons(create_cluster):
    cluster = create_cluster(5, start=False)
    roster = cluster.lab.directory / "roster"
    roster.write_text("n0 slots=4\r\nn1\r\nn2\r\nn3\r\nn4\r\n")
    other_key = cluster.lab.directory / "other-key"
    first = cluster[0]
    first.run("key", "new", other_key)
    waiter = first.spawn("wait")
    first.start("--hostfile", roster)
    cluster[1].start()
    cluster[2].start("--key-file", other_key)
    first.run("wait", "--hosts", "n[0-1]")
    cluster.lab.wait_until(lambda: "key" in first.get_members()["n2"].get("detail", ""))

    timed_out = first.run("wait", "--timeout", "0s", check=False)
    assert timed_out.returncode == 1
    assert "2 of 5 nodes alive after 0s; still waiting for n[2-4]" in timed_out.stderr
    assert re.search(r"n2: missing: .*key", timed_out.stderr)
    assert "n[3-4]: missing: never seen" in timed_out.stderr
    report = json.loads(cluster[1].run("wait", "--hostfile", roster, "--timeout", "50ms", "--json",
                                       check=False).stdout)
    assert (report["ready"], report["missing"]) == (False, "n[2-4]")
    assert waiter.running

    cluster[2].restart()
    cluster[3].start()
    cluster[4].start()
    assert (waiter.wait(), waiter.stdout) == (0, "5 nodes alive\n")


def test_wait_matches_a_host_by_address_or_alias(create_cluster):
    first, second = create_cluster(2)
    first.host.hosts_file.write_text(f"{second.host.address} n1-ib\n")
    first.run("wait", "--hosts", f"N0.example.org,n1-ib,{second.host.get_endpoint()}")


def test_wait_combines_all_host_lists(create_cluster):
    node = create_cluster(1)[0]
    timed_out = node.run("wait", "--hosts", "n[0,7]", "--hosts", "n0", "--timeout", "0s",
                         check=False)
    assert timed_out.returncode == 1
    assert "1 of 2 nodes alive after 0s; still waiting for n7" in timed_out.stderr


def test_wait_reports_missing_ranks(create_cluster):
    cluster = create_cluster(2)
    first, second = cluster
    start_worker(first, "a", "--group", "g", "--rank", "0")
    second.run("run", "--name", "b", "--group", "g", "--rank", "1", "--", "/no/such", check=False)
    first.run("wait", "--ranks", "1")
    cluster.wait_for_event("failed", "n1/b", [first])
    timed_out = first.run("wait", "--ranks", "4", "--timeout", "0s", check=False)
    assert timed_out.returncode == 1
    assert "still waiting for rank 1-3" in timed_out.stderr
    assert re.search(r"rank 1: failed: launch-failed: .*No such file", timed_out.stderr)


def test_ping_prints_round_trips_and_unresponsive_nodes(create_cluster):
    cluster = create_cluster(3)
    first = cluster[0]
    rows = first.run_json("ping")["members"]
    assert [row["member"] for row in rows] == ["n1", "n2"]
    assert all(row["rails"]["udp"]["round_trip_ms"] > 0 for row in rows)
    no_rail = first.run("ping", "--rail", "psm2", check=False)
    assert no_rail.returncode == 1 and "psm2 is off to n[1-2]" in no_rail.stderr
    cluster[2].pause()
    silent = first.run("ping", "--timeout", "500ms", check=False)
    assert silent.returncode == 1 and "udp is silent at n2" in silent.stderr
    assert "udp: 1 of 2 answered" in silent.stdout


def test_status_describes_the_agent_and_its_diagnostics(create_cluster):
    cluster = create_cluster(2, "--fail-after", "1500ms", start=False)
    cluster[0].start()
    cluster.wait_for_convergence([cluster[0]])
    text = cluster[0].run("status").stdout
    assert f"n0 at {cluster[0].host.get_endpoint()}" in text and "fail after 1500ms" in text
    cluster[1].start("--cluster", "another")
    cluster.lab.wait_until(lambda: cluster[0].run_json("status")["problems"])
    report = cluster[0].run_json("status")
    assert (report["pid"], report["nodes"]["alive"]) == (cluster[0].agent.pid, 1)
    assert report["problems"][0]["text"] in cluster[0].run("status").stdout


def test_leave_and_forget(create_cluster):
    cluster = create_cluster(4)
    first, second, third, fourth = cluster
    fourth.run("leave")
    assert fourth.run("status", check=False).returncode == 3
    cluster.wait_for_event("left", "n3", [first, second])
    for name in ("n1", "nobody"):
        refused = first.run("forget", name, check=False)
        assert refused.returncode == 1 and name in refused.stderr
    first.run("forget", "n3")
    cluster.lab.wait_until(lambda: "n3" not in second.get_members())
    third.run("leave", "--all")
    assert [node.agent.wait() for node in cluster] == [0] * 4
    assert not cluster.get_events("failed")


def test_keys_rotate_by_steps_or_at_once(create_cluster):
    cluster = create_cluster(3)
    first = cluster[0]
    file = cluster.lab.directory / "next-key"

    def get_key_counts(*arguments):
        return {key["fingerprint"]: (key["held_by"], key["used_by"])
                for key in first.run_json("key", *arguments)["keys"]}

    (old,) = get_key_counts("list")
    new = first.run_json("key", "new", file)["fingerprint"]
    assert get_key_counts("add", file) == {old: (3, 3), new: (3, 0)}
    assert get_key_counts("use", file) == {old: (3, 0), new: (3, 3)}
    assert get_key_counts("remove", old) == {new: (3, 3)}
    assert f"holds no key {old}" in first.run("key", "remove", old).stderr
    rotated = get_key_counts("rotate")
    assert list(rotated.values()) == [(3, 3)] and new not in rotated

    cluster[2].pause()
    timed_out = first.run("key", "rotate", "--timeout", "300ms", check=False)
    assert timed_out.returncode == 1 and "not confirmed by n2" in timed_out.stderr
    cluster[2].resume()
    assert get_key_counts("list") == rotated
    assert not cluster.get_events("failed")


def test_a_key_is_private_and_never_overwritten_or_echoed(create_cluster):
    node = create_cluster(1, start=False)[0]
    file = node.host.directory / "keys/key"
    created = node.run("key", "new", file)
    key = file.read_text().strip()
    assert file.stat().st_mode & 0o777 == 0o600 and key not in created.stdout
    assert node.run("key", "new", file, check=False).returncode == 1
    assert file.read_text().strip() == key
    for subcommand in ("add", "use", "remove"):
        refused = node.run("key", subcommand, key, check=False)
        assert refused.returncode == 2 and key not in refused.stderr


def test_subcommand_outside_a_job_finds_the_only_agent_or_lists_candidates(create_lab):
    lab = create_lab(1)
    host = lab.hosts[0]

    def start_in_job(number):
        job = {"SLURM_JOB_ID": number, "SLURM_JOB_NODELIST": "n0", "SLURMD_NODENAME": "n0"}
        host.start(get_rollcall_path(), "agent", env=job)
        host.run(get_rollcall_path(), "wait", env=job)
        return json.loads(
            host.run(get_rollcall_path(), "status", "--json", env=job).stdout)["socket"]

    first = start_in_job(41)
    assert first in host.run(get_rollcall_path(), "status").stdout
    second = start_in_job(42)
    ambiguous = host.run(get_rollcall_path(), "members", check=False)
    assert ambiguous.returncode == 3 and first in ambiguous.stderr and second in ambiguous.stderr


def test_each_subcommand_reports_the_socket_path_without_an_agent(create_cluster):
    node = create_cluster(1, start=False)[0]
    for command in ("members", "status", "ping", "top", "tag a=b", "send a b", "leave", "forget n1",
                    "key list", "key rotate", "wait --timeout 10ms"):
        result = node.run(*command.split(), check=False)
        assert (result.returncode, result.stdout) == (3, ""), command
        assert str(node.socket) in result.stderr and result.stderr.count("\n") == 1


def test_bad_usage_is_one_line_that_names_the_cause(create_cluster):
    node = create_cluster(1, start=False)[0]
    for command, cause in {
            "membres": "unknown subcommand 'membres'",
            "key": "one of new, list",
            "members --stat alive": "unknown option '--stat'",
            "members --state dead": "'dead' is not one of missing, alive",
            "members --state ": "--state: the list is empty",
            "members --kind": "--kind needs a value",
            "key new keys/": "is a directory",
            "members --rank 3-1": "'3-1' is not a rank",
            "members --reason forgotten": "is not one of crashed",
            "watch --group ": "the group is empty",
            "wait --group g": "--ranks or --workers",
            "run --promise 1ms true": "from 10ms",
            "progress --step x": "not an unsigned",
            "members --kind node --kind worker": "--kind is given as both 'node' and 'worker'",
            "members --socket a --socket b": "--socket is given as both",
            "run --rank 1 --rank 2 true": "--rank is given as both '1' and '2'",
            "run --tag a=1 --tag a=2 true": "the tag 'a' is given as both '1' and '2'",
            "tag a=1 a=2": "the tag 'a' is given as both",
            "watch --exec a --exec b": "--exec is given as both",
            "wait --hosts n1,2": "'2' is a number",
            "agent --json": "--dry-run",
            "watch --tag role": "write KEY=VALUE",
            "watch --quiet": "--exec",
            "watch --exec ": "the command is empty",
            "wait --timeout 5": "unit",
            "wait --hosts n[3-1]": "position 3",
            "wait --hostfile /no/such": "No such file",
            "wait --nodes 2 --ranks 2": "excludes",
            "wait --nodes 0": "from 1 to",
            "wait --ranks 400001": "from 1 to 400000",
            "wait --hosts a[1-99999] --hosts b[1-99999]": "more than 131072 hosts",
            "ping --timeout 1h": "1ms to 1m",
            "send topic": "TEXT",
            "send topic two words": "unexpected argument 'words'",
            "tag a=1 --remove a": "both set and removed"}.items():
        refused = node.run(*command.split(" "), check=False)
        assert (refused.returncode, refused.stdout) == (2, ""), command
        assert cause in refused.stderr and refused.stderr.count("\n") == 1, command


def test_demo_injects_faults_into_a_real_cluster_and_cleans_up(create_lab):
    host = create_lab(1).hosts[0]
    job = {"SLURM_JOB_ID": "7", "ROLLCALL_FAIL_AFTER": "junk"}
    reports = parse_json_lines(host.run(get_rollcall_path(), "demo", "--json", env=job))
    crash = [r["observer"] for r in reports if (r["member"], r["reason"]) == ("n5", "crashed")]
    assert sorted(crash) == ["n1", "n2", "n3", "n4"]
    assert {report["event"] for report in reports} == {
        "joined", "failed", "suspect", "cleared", "left", "epoch"}
    epochs = {r["observer"]: r["epoch"] for r in reports if r["event"] == "epoch"}
    assert len(epochs) == 5 and len(set(epochs.values())) == 1
    assert not list(host.tmp.glob("rollcall*"))
    assert "127.0.0.1" not in host.run("ss", "--all", "--udp", "--numeric").stdout


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_demo_leaves_no_agent(create_lab, signal_number):
    lab = create_lab(1)
    host = lab.hosts[0]
    demo = host.start(get_rollcall_path(), "demo")
    demo.wait_for_output("Freezing")
    demo.signal(signal_number)
    demo.wait()
    lab.wait_until(lambda: "127.0.0.1" not in host.run("ss", "-aun").stdout)
    assert signal_number == signal.SIGKILL or not list(host.tmp.glob("rollcall*"))
