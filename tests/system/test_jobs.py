"""The same command on every host of a job, with the variables that each scheduler sets."""

import json
import os
import re
import shlex
import signal

import pytest

from lab import ROOT, get_child_pids, has_other_users, get_rollcall_path


# A fake pbsdsh, blaunch and `qrsh -V`. Like the real pbsdsh, the first passes none of the script's
# variables. `enter-HOST` runs a command on that host, with only the variables of a remote task.
FAKE_REMOTE_SHELL = r"""#!/bin/bash
mapfile -t exported < <(env)
case ${0##*/} in
  pbsdsh) exec "./enter-$(sed -n "$(($2 + 1))p" "$PBS_NODEFILE")" "${@:4}" </dev/null ;;
  blaunch) for host in $2; do "./enter-$host" env "${exported[@]}" "${@:3}" & done; wait ;;
  qrsh) exec "./enter-$3" env "${exported[@]}" "${@:4}" ;;
esac
"""


def get_recipe(keyword):
    """Returns the only bash block of docs/schedulers.md that contains `keyword`."""
    blocks = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/schedulers.md").read_text(), re.DOTALL)
    (block,) = [block for block in blocks if keyword in block]
    return block


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)


def build_slurm_env(job, host, nodes):
    return {"SLURM_JOB_ID": job, "SLURMD_NODENAME": host.name, "SLURM_JOB_NODELIST": nodes}


def get_states(host, env=None):
    members = json.loads(
        host.run(get_rollcall_path(), "members", "--json", env=env).stdout)["members"]
    return {member["member"]: member["state"] for member in members}


def test_two_jobs_on_the_same_nodes_are_isolated(create_lab):
    lab = create_lab(3)
    jobs = {100: (lab.hosts[:2], "n[0-1]"), 101: (lab.hosts[1:], "n[1-2]")}
    for job, (hosts, nodes) in jobs.items():
        for host in hosts:
            host.start(get_rollcall_path(), "agent", env=build_slurm_env(job, host, nodes))
    for job, (hosts, nodes) in jobs.items():
        for host in hosts:
            host.run(get_rollcall_path(), "wait", env=build_slurm_env(job, host, nodes))
            assert get_states(host, build_slurm_env(job, host, nodes)) == {h.name: "alive"
                                                                           for h in hosts}

    # Over ssh, the job's variables are missing.
    assert list(get_states(lab.hosts[0])) == ["n0", "n1"]
    ambiguous = lab.hosts[1].run(get_rollcall_path(), "members", check=False)
    assert (ambiguous.returncode != 0 and "slurm-100" in ambiguous.stderr
            and "slurm-101" in ambiguous.stderr)

    port_conflict = lab.hosts[0].run(get_rollcall_path(), "agent",
                                     env=build_slurm_env(10100, lab.hosts[0], "n0"), check=False)
    assert (port_conflict.returncode == 1 and "17100" in port_conflict.stderr
            and "--port-range" in port_conflict.stderr)


def test_under_pbs_pro_only_the_first_host_has_the_node_file(create_lab):
    lab = create_lab(5, interfaces=2)
    for host in lab.hosts:
        host.hosts_file.write_text(
            "".join(f"{h.addresses[1]} {h.name}.example.org {h.name}\n" for h in lab.hosts))
    (lab.hosts[0].tmp / "nodes").write_text("".join(f"{h.name}.example.org\n" * 4
                                                    for h in lab.hosts))
    job = {"PBS_JOBID": "77.head.example.org", "PBS_NODEFILE": "/tmp/nodes"}
    for host in lab.hosts:
        host.start(get_rollcall_path(), "agent", env=job)
    lab.hosts[0].run(get_rollcall_path(), "wait", env=job)
    lab.hosts[4].run(get_rollcall_path(), "wait", "--nodes", 5, env=job)
    assert get_states(lab.hosts[0], job) == {host.name: "alive" for host in lab.hosts}


@pytest.mark.parametrize("keyword, task_env, script_env, host_lines", [
    ("#PBS", {"PBS_JOBID": "77.head"}, {"PBS_NODEFILE": "/tmp/nodes"}, "{0}\n{0}\n"),
    ("#BSUB", {}, {"LSB_JOBID": 77, "LSB_DJOB_HOSTFILE": "/tmp/nodes",
                   "LSB_MCPU_HOSTS": "n0 2 n1 2 n2 2"}, "{0}\n{0}\n"),
    ("#$ -pe", {}, {"JOB_ID": 77, "PE_HOSTFILE": "/tmp/nodes"}, "{0} 2 all.q@{0} UNDEFINED\n")],
    ids=["pbs", "lsf", "sge"])
def test_recipe_gives_every_host_the_roster_and_the_settings(create_lab, keyword, task_env,
                                                             script_env, host_lines):
    lab = create_lab(3)
    for host in lab.hosts:
        host.env["PATH"] = f"{lab.directory}:{get_rollcall_path().parent}:{host.env['PATH']}"
        write_script(lab.directory / f"enter-{host.name}",
                     f'#!/bin/sh\nexec {shlex.join(host.build_command(env=task_env))} "$@"\n')
    for command in ("pbsdsh", "blaunch", "qrsh"):
        write_script(lab.directory / command, FAKE_REMOTE_SHELL)
    write_script(lab.directory / "mpiexec", "#!/bin/sh\necho launched; sleep 600")
    (lab.hosts[0].tmp / "nodes").write_text("".join(host_lines.format(h.name) for h in lab.hosts))

    job = lab.hosts[0].start("bash", "-c", get_recipe(keyword),
                             env=task_env | script_env | {"ROLLCALL_TAG": "site=x"})
    lab.wait_until(lambda: "launched" in job.stdout, job.format_report)
    for host in lab.hosts:
        assert host.run("rollcall", "wait", "--tag", "site=x").stdout == "3 nodes alive\n"


def test_pbs_task_finds_the_node_file_through_pbs_conf(create_lab):
    lab = create_lab(2)
    (lab.directory / "pbs.conf").write_text("PBS_SERVER=head\nPBS_HOME=/tmp/pbs\n")
    (lab.hosts[0].tmp / "pbs/aux").mkdir(parents=True)
    (lab.hosts[0].tmp / "pbs/aux/77.head").write_text("n0\nn1\n")
    task = {"PBS_JOBID": "77.head", "PBS_CONF_FILE": lab.directory / "pbs.conf"}
    for host in lab.hosts:
        host.start(get_rollcall_path(), "agent", env=task)
    assert lab.hosts[0].run(get_rollcall_path(), "wait").stdout == "2 nodes alive\n"


def test_wait_never_accepts_one_node_of_a_job_with_unknown_hosts(create_lab):
    host = create_lab(1).hosts[0]
    task = {"PBS_JOBID": "77.head"}
    host.start(get_rollcall_path(), "agent", env=task)
    unknown = host.run(get_rollcall_path(), "wait", env=task, check=False)
    assert unknown.returncode == 2 and "--nodes" in unknown.stderr

    (host.tmp / "nodes").write_text("n0\nn9\n")
    known = host.run(get_rollcall_path(), "wait", "--timeout", "100ms", check=False,
                     env=task | {"PBS_NODEFILE": "/tmp/nodes"})
    assert known.returncode == 1 and "waiting for n9" in known.stderr


def test_requeued_slurm_job_has_no_members_of_its_first_run(create_lab):
    lab = create_lab(1)
    host, rollcall = lab.hosts[0], get_rollcall_path()
    first_run = build_slurm_env(7, host, "n0")
    host.start(rollcall, "agent", env=first_run)
    host.start(rollcall, "run", "--name", "old", "--", "sleep", 600, env=first_run)
    host.run(rollcall, "wait", env=first_run)
    lab.wait_until(lambda: "n0/old" in get_states(host, first_run)
                   and any(b"old" in f.read_bytes() for f in host.tmp.glob("*/*.workers")))
    host.kill_all_processes()

    second_run = first_run | {"SLURM_RESTART_COUNT": 1}
    host.start(rollcall, "agent", env=second_run)
    host.run(rollcall, "wait", env=second_run)
    assert get_states(host, second_run) == {"n0": "alive"}
    # `srun --jobid` and pam_slurm_adopt set the job's id without its restart count.
    assert get_states(host, {"SLURM_JOB_ID": 7}) == {"n0": "alive"}


def test_another_user_has_a_job_of_their_own_and_access_only_through_a_group(create_lab):
    if not has_other_users():
        pytest.skip("only root can act as another user")
    lab = create_lab(1)
    host = lab.hosts[0]
    host.run("install", "-m", "755", get_rollcall_path(), "/tmp/rollcall")
    host.run("install", "-d", "-o", "1234", "/tmp/home")

    def build_other_user_argv(*arguments, group=1234):
        return ["setpriv", "--reuid=1234", f"--regid={group}", "--clear-groups", "/tmp/rollcall",
                *arguments]

    own_env, other_env = build_slurm_env(1, host, "n0"), build_slurm_env(2, host, "n0") | {
        "HOME": "/tmp/home"}
    host.start(get_rollcall_path(), "agent", "--socket-group", 4321, env=own_env)
    host.start(*build_other_user_argv("agent"), env=other_env)
    host.run(get_rollcall_path(), "wait", env=own_env)
    host.run(*build_other_user_argv("wait"), env=other_env)
    assert (json.loads(host.run(*build_other_user_argv("status", "--json")).stdout)["cluster"]
            == "slurm-2")

    members_arguments = ["members", "--socket", "/tmp/rollcall-0/job-slurm-1.sock"]
    assert "n0" in host.run(*build_other_user_argv(*members_arguments, group=4321)).stdout
    assert "denied" in host.run(*build_other_user_argv(*members_arguments), check=False).stderr


def test_supervised_agent_restarts_before_its_workers_are_declared_failed(create_cluster):
    cluster = create_cluster(3, "--supervise")
    node, others = cluster[1], cluster.get_nodes_except(cluster[1])
    worker = node.spawn("run", "--name", "reco", "--", "sleep", "600")
    cluster.wait_for_event("joined", "n1/reco", observers=others)
    for signal_number in (signal.SIGKILL, signal.SIGSEGV, signal.SIGKILL):
        since = node.agent.signal(signal.SIGUSR1)  # which it ignores
        os.kill(get_child_pids(node.agent.pid)[0], signal_number)
        cluster.wait_for_event("joined", "n1", observers=cluster.nodes, since=since)
        cluster.wait_for_convergence()
        cluster.lab.wait_until(lambda: all(other.view["n1/reco"] == "alive" for other in others))
    assert worker.running and not cluster.get_events("failed", "n1/reco")
    assert node.agent.stderr.count("started it again") == 3

    since = node.terminate()
    assert node.agent.wait() == 0
    cluster.wait_for_event("left", "n1", observers=others, since=since)


def test_supervised_agent_is_not_restarted_after_leave_startup_error_or_supervisor_exit(
        create_cluster):
    cluster = create_cluster(3, "--supervise")
    cluster[1].run("leave")
    assert cluster[1].agent.wait() == 0
    cluster[1].start("--bind", "192.0.2.1", watch=False)
    assert cluster[1].agent.wait() == 1
    cluster[2].kill()
    cluster.wait_for_event("failed", "n2", observers=[cluster[0]])
