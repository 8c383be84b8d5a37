"""Steps and stragglers with real processes, and `run --promise`, `--kill-hung` and `--restart`."""

import fcntl
import os
import signal

import pytest

from lab import get_rollcall_path
from lab.scripted_client_driver import ScriptedClient, start_group


@pytest.fixture
def cluster(create_cluster):
    return create_cluster(2, "--expect-nodes", 2)


@pytest.fixture
def node(create_cluster):
    return create_cluster(1, "--expect-nodes", 1)[0]


def spawn_script(node, options, script):
    """Runs `script` under `rollcall run OPTIONS`, with the path of `rollcall` in $R."""
    return node.spawn("run", *options.split(), "--", "sh", "-c", script,
                      env={"R": get_rollcall_path()})


def list_stragglers(node, *options):
    return [(each["rank"], each["step"]) for each in
            node.run_json("stragglers", *options)["stragglers"]]


def list_hung_members(node):
    return [each["member"] for each in node.run_json("members", "--reason", "hung")["members"]]


def test_only_the_script_that_is_behind_is_hung(cluster):
    first, second = cluster
    for rank in (0, 1):
        spawn_script(cluster[rank], f"--name r{rank} --group g --rank {rank} --size 3 --promise 1s",
                     "$R progress --step 7 --waiting; echo set; sleep 600").wait_for_output("set")
    spawn_script(second, "--name r2 --group g --rank 2 --promise 1s",
                 "$R progress --step 6; sleep 600")
    cluster.wait_for_event("failed", "n1/r2", [first])
    assert list_hung_members(first) == ["n1/r2"]

    report = first.run_json("stragglers", "--group", "g")
    assert list_stragglers(first) == [(2, 6)]
    assert report["groups"][0]["waiting_ranks"] == [0, 1]
    assert first.run("stragglers").stdout == (
        "MEMBER  GROUP  RANK  STEP  BEHIND  STATE\n"
        "n1/r2   g      2     6     1       hung\n"
        "\n"
        "g: 3 workers up to step 7, 1 behind, 2 waiting: ranks 0-1\n")
    assert "behind   g at step 7: rank 2 on n1 at 6; 2 waiting" in first.run("top").stdout
    assert list_stragglers(first, "--group", "other") == []


def test_library_lists_stragglers_and_a_stopped_process_is_not_waiting(cluster):
    clients = start_group(cluster.lab, [node.host for node in cluster])
    clients[0].run_command("step", 5, "waiting")
    clients[1].run_command("step", 4, "running")
    clients[0].wait_for_response("n1/r1 4/5 running; 1 waiting", "stragglers")
    clients[1].run_command("step", 5, "waiting")
    assert clients[0].run_command("stragglers") == "2 waiting"

    clients[1].run_command("promise", 300)
    clients[1].process.signal(signal.SIGSTOP)
    clients[0].wait_for_response("n1/r1 5/5 running; 1 waiting", "stragglers")
    cluster.wait_for_event("failed", "n1/r1", [cluster[0]])


def test_steps_survive_a_restart_of_the_agent(create_cluster):
    cluster = create_cluster(1)
    [node] = cluster
    spawn_script(node, "--group g --rank 0", "$R progress --step 9; sleep 600")
    script = spawn_script(node, "--group g --rank 1",
                          "$R progress --step 3; until [ -e restarted ]; do sleep 0.02; done;"
                          "$R progress --waiting; echo status $?; sleep 600")
    cluster.lab.wait_until(lambda: list_stragglers(node) == [(1, 3)])
    node.kill()
    node.host.run("touch", "restarted")
    node.restart()
    script.wait_for_output("status 0")
    cluster.lab.wait_until(lambda: list_stragglers(node) == [(1, 3)])


def test_progress_works_from_any_descendant_and_nowhere_else(node):
    script = spawn_script(node, "--group g --rank 0",
                          "(setsid --wait sh -c 'env -i $R progress --step 12; exit $?') &&"
                          "$R stragglers")
    assert script.wait() == 0
    assert "1 worker up to step 12" in script.stdout
    outside = node.run("progress", check=False)
    assert outside.returncode == 2
    assert "call it under 'rollcall run" in outside.stderr


@pytest.mark.parametrize("options", ["", "--exclusive x"])
def test_kill_hung_kills_descendants_and_restart_keeps_the_rank(node, options):
    script = spawn_script(
        node, f"--group g --rank 3 --promise 300ms --kill-hung --restart 1 {options}",
        "exec 9>>/tmp/tree.lock; flock --nonblock 9 || echo overlap; setsid --fork sleep 600;"
        "echo $ROLLCALL_RESTART_COUNT $ROLLCALL_RANK; sleep 600")
    assert script.wait() == -signal.SIGKILL
    assert script.stdout == "0 3\n1 3\n"
    assert script.stderr == (
        "rollcall run: the program was hung, so it was killed; restart 1 of 1 in 100ms\n"
        "rollcall run: the program was hung, so it was killed\n")
    with open(node.host.tmp / "tree.lock") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    first, second = node.get_events("failed")
    assert (first.member, first["reason"], second["rank"]) == (second.member, "hung", 3)
    node.agent.wait_for_output(f"{first.member} failed: hung, rank 3")


def test_promise_of_run_covers_a_library_worker_in_a_script(create_cluster):
    cluster = create_cluster(1)
    client = ScriptedClient(cluster.lab, cluster[0].host, [
        get_rollcall_path(), "run", "--name", "w", "--kill-hung", "--promise", "1s", "--",
        "sh", "-c", "$0; echo survived"])
    client.run_command("register")
    assert client.process.wait() == -signal.SIGKILL
    assert [name for name in cluster[0].get_members() if "/" in name] == ["n0/w"]


def test_wait_of_a_library_keeps_the_step_of_its_script(create_cluster):
    cluster = create_cluster(1)
    clients = [ScriptedClient(cluster.lab, cluster[0].host, [
        get_rollcall_path(), "run", "--group", "g", "--rank", rank, "--",
        "sh", "-c", '"$0" progress --step 5; "$1"', get_rollcall_path()]) for rank in (0, 1)]
    for client in clients:
        client.run_command("register")
    clients[0].run_command("step", 0, "waiting")
    assert list_stragglers(cluster[0]) == [(1, 5)]


def test_restart_backs_off_and_ends_with_the_last_status(node):
    failing = spawn_script(node, "--restart 2", "exit 7")
    recovering = spawn_script(node, "--restart 5", "echo run; [ $ROLLCALL_RESTART_COUNT = 1 ]")
    assert failing.wait() == 7
    assert failing.stderr == (
        "rollcall run: the program ended with exit code 7; restart 1 of 2 in 100ms\n"
        "rollcall run: the program ended with exit code 7; restart 2 of 2 in 200ms\n")
    assert (recovering.wait(), recovering.stdout) == (0, "run\nrun\n")
    absent = node.run("run", "--restart", 5, "--", "/absent", check=False)
    assert (absent.returncode, absent.stderr.count("\n")) == (127, 1)


@pytest.mark.parametrize(("signal_number", "expected_status"),
                         [(signal.SIGTERM, 3), (signal.SIGUSR1, -signal.SIGUSR1)])
def test_signal_to_run_cancels_restarts_but_one_to_the_program_does_not(
        node, signal_number, expected_status):
    script = spawn_script(node, "--restart 5",
                          "trap 'exit 3' TERM; echo $$ start$ROLLCALL_RESTART_COUNT;"
                          "while :; do sleep 0.02; done")
    script.wait_for_output("start0")
    os.kill(int(script.stdout.split()[0]), signal_number)
    script.wait_for_output("start1")
    script.signal(signal_number)
    assert script.wait() == expected_status
    assert "start2" not in script.stdout


def test_sigterm_during_the_backoff_cancels_restarts_but_a_reload_does_not(node):
    terminated, reloaded = (spawn_script(node, "--restart 4", "echo run; exit 7")
                            for _ in range(2))
    for script, signal_number in ((terminated, signal.SIGTERM), (reloaded, signal.SIGHUP)):
        script.wait_for_output("in 800ms")
        script.signal(signal_number)
    assert (terminated.wait(), reloaded.wait()) == (7, 7)
    assert (terminated.stdout, reloaded.stdout) == ("run\n" * 4, "run\n" * 5)


def test_restarted_worker_whose_rank_a_spare_took_becomes_a_spare(cluster):
    first, second = cluster
    script = "echo $$ has rank $ROLLCALL_RANK; exec sleep 600"
    worker = spawn_script(first, "--name w --group g --rank 0 --size 1 --restart 3", script)
    spare = spawn_script(second, "--name s --group g --spare --restart 3", script)

    def wait_for_holder(name, spare_count):
        cluster.lab.wait_until(lambda: (
            [each["member"] for each in first.run_json("epoch", "--group", "g")["members"]],
            first.run_json("status")["epochs"][0]["spares"]) == ([name], spare_count))

    wait_for_holder("n0/w", 1)
    os.kill(int(worker.stdout.split()[0]), signal.SIGKILL)
    spare.wait_for_output("has rank 0")
    wait_for_holder("n1/s", 1)
    assert worker.stdout.count("\n") == 1

    worker.kill()
    wait_for_holder("n1/s", 0)
    os.kill(int(spare.stdout.split()[0]), signal.SIGKILL)
    cluster.lab.wait_until(lambda: spare.stdout.count("has rank 0") == 2)
    wait_for_holder("n1/s", 0)


def test_filters_select_by_group_rank_and_reason(cluster):
    first, second = cluster
    watcher = first.spawn("watch", "--group", "g", "--rank", "1-2", "--reason", "exited")
    watcher.wait_for_output("synced")
    spawn_script(first, "--name a --group g --rank 0", "sleep 600")
    spawn_script(second, "--name b --group h --rank 1 --tag role=db", "sleep 600")
    assert first.run("wait", "--workers", 2).stdout == "2 workers alive\n"
    spawn_script(second, "--name c --group h --rank 2", "exit 1").wait()
    spawn_script(second, "--name d --group g --rank 2", "exit 1")
    watcher.wait_for_output("n1/d")
    assert [line.split()[1] for line in watcher.stdout.splitlines()] == ["synced", "failed"]

    def list_names(options):
        return [each["member"] for each in first.run_json("members", *options.split())["members"]]

    assert list_names("--group g") == ["n0/a", "n1/d"]
    assert list_names("--rank 0,2 --group h --group x") == ["n1/c"]
    assert list_names("--reason exited,hung") == ["n1/c", "n1/d"]
    for options, expected in {"--tag role=db": "n1", "--group g": "n[0-1]", "--rank 9": "",
                              "--state failed": "", "--state failed --kind worker": "n1"}.items():
        assert first.run("members", "--hostlist", *options.split()).stdout == expected + "\n"
    timed_out = first.run("wait", "--workers", 2, "--group", "g", "--timeout", "0s", check=False)
    assert timed_out.returncode == 1
    assert "1 of 2 workers of group 'g' alive" in timed_out.stderr
