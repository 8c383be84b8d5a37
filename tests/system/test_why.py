"""The journal, `rollcall why`, the standard-error tail and OOM kills, with real processes."""

import json
import os
import pty
import shutil
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from lab import Process, WallClock, get_rollcall_path, has_other_users, linux
from lab.faults import Faults

NOBODY_UID = 65534
AS_NOBODY = ("setpriv", f"--reuid={NOBODY_UID}", f"--regid={NOBODY_UID}", "--clear-groups")
needs_other_users = pytest.mark.skipif(not has_other_users(),
                                       reason="changing the uid requires root")


def wait_for_report(cluster, condition, *options):
    """Returns the first output of `why --json` that satisfies `condition`."""
    def read_report():
        process = cluster[0].run("why", "--json", *options, check=False)
        report = json.loads(process.stdout) if process.returncode == 0 else None
        return report if report and condition(report) else None

    return cluster.lab.wait_until(read_report, "the journal's records")


def has_stderr(report):
    return report["first"] and "stderr" in report["first"]


def run_script(node, script, *options, **streams):
    """Starts `script` under `rollcall run`, with the given standard streams."""
    command = node.host.build_command(get_rollcall_path(), "run", *options, "--", "sh", "-c",
                                      script)
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, **streams)


def test_why_names_the_first_failure_after_all_agents_are_killed(create_cluster):
    cluster = create_cluster(5, start=False)
    for node in cluster:
        node.start(env=WallClock(node.host.directory / "clock", -3600 * node.host.index).env)
    cluster.wait_for_convergence()
    script = r"printf 'bad <b>index\033[2J\n' >&2; exec sleep 600"
    runs = [node.spawn("run", "--name", "w", "--group", "<i>", "--rank", rank, "--", "sh", "-c",
                       script) for rank, node in enumerate(cluster)]
    pids = [cluster.wait_for_event("joined", f"{node.name}/w", [cluster[0]])[0]["pid"]
            for node in cluster]
    runs[3].wait_for_output("bad")
    os.kill(pids.pop(3), signal.SIGSEGV)
    assert runs[3].wait() == -signal.SIGSEGV
    cluster.lab.record_for(0.005)
    for pid in pids:
        os.kill(pid, signal.SIGABRT)
    wait_for_report(cluster, lambda report: len(report["followed"]) == 4 and has_stderr(report))
    for node in cluster:
        node.pause()
    for node in cluster:
        node.kill()

    report = cluster[4].run_json("why")
    assert report["first"].items() >= {
        "event": "failed", "member": "n3/w", "node": "n3", "rank": 3, "group": "<i>", "signal": 11,
        "reason": "exited", "stderr": "bad <b>index\x1b[2J\n"}.items()
    assert sorted(event["rank"] for event in report["followed"]) == [0, 1, 2, 4]
    assert report["order_certain"] and report["complete"] and report["host_count"] == 5

    page = cluster.lab.directory / "why.html"
    page.touch(0o644)
    text = cluster[4].run("why", "--html", page).stdout
    assert "First failure: rank 3 of <i> on n3 died of signal 11" in text
    assert r"| bad <b>index\x1b[2J" in text and "4 ranks aborted (signal 6) within " in text
    html = page.read_text()
    assert r"bad &#60;b&#62;index\x1b[2J" in html
    assert not any(markup in html for markup in ("<b>", "<i>", "\x1b", "http:", "https:"))
    journal = cluster.lab.home / ".local/state/rollcall/journal"
    assert stat.S_IMODE(journal.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in [page, *journal.iterdir()]} == {0o600}
    assert cluster[4].run_json("why", "--group", "other")["first"] is None


def test_why_takes_the_latest_job_which_may_have_no_failure(create_cluster):
    cluster = create_cluster(1, start=False)
    node = cluster[0]
    missing = node.run("why", check=False)
    assert missing.returncode == 1 and "has no journal" in missing.stderr
    for name, program in (("a", "false"), ("b", "false"), ("b", "true")):
        node.start("--cluster", name, watch=False)
        node.run("run", "--", program, check=False)
        node.run("leave")
        node.agent.wait()
    assert "There was no failure." in node.run("why").stdout
    assert node.run_json("why").items() >= {"cluster": "b", "first": None, "followed": []}.items()
    assert node.run_json("why", "--cluster", "a")["first"]["exit_code"] == 1
    assert node.run_json("why", "--cluster", "a", "--since", "1us")["first"] is None


def test_journal_off_writes_nothing(create_cluster):
    node = create_cluster(1, "--journal", "off")[0]
    assert node.run("run", "--", "sh", "-c", "echo x >&2; exit 3", check=False).returncode == 3
    node.run("leave")
    node.agent.wait()
    assert not list(node.host.directory.parent.rglob("*.journal"))


def test_full_disk_is_logged_and_the_first_failure_is_written_later(create_cluster):
    cluster = create_cluster(1, "--journal", "/dev/shm/journal", start=False, shm_mb=1)
    node = cluster[0]
    with cluster.faults.fill_filesystem(cluster.lab.shm):
        cluster.start_and_converge()
        node.run("run", "--name", "first", "--", "false", check=False)
        node.agent.wait_for_output("cannot write the journal in /dev/shm/journal: No space left")
    node.run("run", "--name", "second", "--", "false", check=False)
    report = wait_for_report(cluster, lambda report: report["followed"], "--journal",
                             "/dev/shm/journal")
    assert report["first"]["member"] == "n0/first"


@pytest.mark.skipif(not os.access("/dev/fuse", os.W_OK), reason="requires /dev/fuse")
def test_blocked_file_system_delays_neither_verdicts_nor_the_exit(create_cluster):
    with tempfile.TemporaryDirectory() as directory, Faults.block_filesystem(Path(directory)):
        cluster = create_cluster(2, "--journal", directory)
        for name in ("a", "b"):
            cluster[0].run("run", "--name", name, "--", "false", check=False)
            cluster.wait_for_event("failed", f"n0/{name}", cluster.nodes)
        for node in cluster:
            node.terminate()
        assert [node.agent.wait() for node in cluster] == [0, 0]


@needs_other_users
def test_directory_of_another_user_is_refused(create_cluster):
    cluster = create_cluster(1, start=False)
    directory = cluster.lab.directory / "foreign"
    directory.mkdir()
    os.chown(directory, NOBODY_UID, NOBODY_UID)
    cluster[0].start("--journal", directory)
    cluster[0].run("run", "--", "false", check=False)
    cluster[0].agent.wait_for_output("it belongs to another user")
    assert not list(directory.iterdir())


@needs_other_users
def test_output_reaches_no_other_user(create_cluster):
    cluster = create_cluster(1, "--socket-group", NOBODY_UID)
    node = cluster[0]
    program = shutil.copy(get_rollcall_path(), cluster.lab.directory)
    node.host.run(*AS_NOBODY, program, "run", "--", "sh", "-c", "echo foreign >&2; false",
                  check=False)
    node.run("run", "--", "sh", "-c", "echo secret >&2; false", check=False)
    report = wait_for_report(cluster, lambda report: "secret" in str(report))
    assert "stderr" not in report["first"]
    assert "secret" not in node.watcher.stdout + node.agent.stderr + str(node.get_members())
    denied = node.host.run(*AS_NOBODY, program, "why", check=False)
    assert denied.returncode == 1 and "Permission denied" in denied.stderr


def test_stderr_file_stays_a_file_and_its_last_whole_lines_are_kept(create_cluster):
    cluster = create_cluster(1)
    log = cluster.lab.directory / "log"
    with log.open("a") as file:
        process = run_script(cluster[0], "test -f /dev/stderr && seq 1000 >&2; false", stderr=file)
        assert process.wait() == 1
    tail = wait_for_report(cluster, has_stderr)["first"]["stderr"]
    assert tail.split() == [str(number) for number in range(752, 1001)]


def test_stderr_terminal_stays_a_terminal(create_cluster):
    cluster = create_cluster(1)
    controller, terminal = pty.openpty()
    assert run_script(cluster[0], "test -t 2 && exit 7", stderr=terminal).wait() == 7
    os.close(controller)
    os.close(terminal)


def test_shared_pipe_keeps_the_order_and_a_descendants_later_output(create_cluster):
    cluster = create_cluster(1)
    gate = cluster.lab.directory / "gate"
    os.mkfifo(gate)
    script = (f"for i in $(seq 5000); do echo out $i; echo err $i >&2; done; "
              f"(cat {gate} >&2) & exit 1")
    process = run_script(cluster[0], script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    expected = [f"{stream} {i}\n".encode() for i in range(1, 5001) for stream in ("out", "err")]
    assert [process.stdout.readline() for _ in expected] == expected
    assert process.wait() == 1
    gate.write_text("late\n")
    assert process.communicate()[0] == b"late\n"
    assert wait_for_report(cluster, has_stderr)["first"]["stderr"].endswith("\nerr 5000\n")


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["process", "group"])
def test_descendant_keeps_a_piped_stderr_after_sigkill_of_run(create_cluster, kill):
    cluster = create_cluster(1)
    gate = cluster.lab.directory / "gate"
    os.mkfifo(gate)
    script = f"setsid sh -c 'echo early; cat {gate}' >&2 & wait"
    process = run_script(cluster[0], script, stderr=subprocess.PIPE, start_new_session=True)
    assert process.stderr.readline() == b"early\n"
    kill(process.pid, signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    gate.write_text("late\n")
    assert process.communicate(timeout=20)[1] == b"late\n"


@pytest.mark.parametrize("options", [("--restart", 1), ("--restart", 1, "--exclusive", "lock")],
                         ids=["restart", "exclusive"])
def test_each_attempt_has_its_own_piped_tail(create_cluster, options):
    cluster = create_cluster(1, "--expect-nodes", 1)
    process = run_script(cluster[0], "echo attempt $ROLLCALL_RESTART_COUNT >&2; exit 3", *options,
                         stderr=subprocess.PIPE)
    assert process.communicate(timeout=20)[1].endswith(b"attempt 1\n")
    assert process.returncode == 3
    report = wait_for_report(cluster, lambda report: "attempt 1" in str(report))
    assert report["first"]["stderr"] == "attempt 0\n"
    assert "attempt 0" not in report["followed"][0]["stderr"]


def test_closed_pipe_raises_sigpipe_and_an_unread_one_does_not_keep_run_alive(create_cluster):
    node = create_cluster(1)[0]
    process = run_script(node, "exec yes >&2", stderr=subprocess.PIPE)
    process.stderr.close()
    assert process.wait() == -signal.SIGPIPE

    process = run_script(node, "head -c 100000 /dev/zero >&2; exit 3", stderr=subprocess.PIPE)
    assert process.wait(timeout=20) == 3
    assert process.communicate()[1] == bytes(100000)


@pytest.fixture
def memory_cgroup():
    """A child of this process's v1 memory cgroup, limited to 32 MiB, at a path that hosts see."""
    own_path = next((line.split(":")[2] for line in Path("/proc/self/cgroup").read_text().split()
                     if line.split(":")[1] == "memory"), "/none")
    parent = Path("/sys/fs/cgroup/memory" + own_path)
    if not has_other_users() or not os.access(parent, os.W_OK):
        pytest.skip("requires root and a writable v1 memory cgroup")
    with tempfile.TemporaryDirectory(dir=parent) as cgroup:
        os.chmod(cgroup, 0o755)
        mount_point = Path(tempfile.mkdtemp())
        linux.bind(Path(cgroup), mount_point)
        (mount_point / "memory.limit_in_bytes").write_text(str(32 << 20))
        (mount_point / "memory.swappiness").write_text("0")
        yield mount_point
        linux.unmount(mount_point)
        os.rmdir(cgroup)


@pytest.mark.parametrize("agent_prefix", [(), AS_NOBODY], ids=["root", "unprivileged"])
def test_oom_kill_is_told_from_other_sigkills(memory_cgroup, create_lab, agent_prefix):
    lab = create_lab(1)
    host = lab.hosts[0]
    program = shutil.copy(get_rollcall_path(), lab.directory)
    host.env |= {"HOME": "/tmp", "ROLLCALL_SOCKET": "/tmp/agent.sock"}
    host.start(*agent_prefix, program, "agent").wait_for_output("ready")

    def start_in_cgroup(*command) -> Process:
        return host.start("sh", "-c", f'echo $$ >{memory_cgroup}/cgroup.procs; exec "$@"', "-",
                          *agent_prefix, *command)

    def get_worker(name):
        members = json.loads(host.run(*agent_prefix, program, "members", "--json").stdout)
        return next((m for m in members["members"] if m["member"] == f"n0/{name}"), None)

    start_in_cgroup(program, "run", "--name", "sibling", "--", "sleep", 600)
    sibling_pid = lab.wait_until(lambda: get_worker("sibling"))["pid"]
    victim = start_in_cgroup(program, "run", "--name", "victim", "--", "tail", "/dev/zero")
    assert victim.wait() == -signal.SIGKILL
    os.kill(sibling_pid, signal.SIGKILL)
    lab.wait_until(lambda: get_worker("sibling")["state"] == "failed")
    assert get_worker("victim").items() >= {"signal": 9, "oom": True}.items()
    assert get_worker("sibling")["signal"] == 9 and "oom" not in get_worker("sibling")
    lab.wait_until(lambda: "worker n0/victim ran out of memory"
                   in host.run(program, "why", check=False).stdout)
    lab.wait_until(lambda: not (memory_cgroup / "cgroup.procs").read_text())
