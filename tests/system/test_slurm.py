"""The recipes of docs/schedulers.md on the real Slurm, for a user who has only the archive."""

import json
import os
import re
import shutil

import pytest

from lab import get_built_path, has_other_users
from test_jobs import get_recipe

pytestmark = pytest.mark.slow

SLURM_CONF = """\
ClusterName=lab
SlurmctldHost=n0
SlurmUser=root
AuthInfo=socket={directory}/munge.socket,cred_expire=10
StateSaveLocation=/tmp/state
SlurmdSpoolDir=/tmp/spool
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SlurmdTimeout=10
NodeName=n[1-4] CPUs=2
PartitionName=lab Nodes=ALL Default=YES
"""

# A rank that runs until it receives a node failure event.
RANK_SCRIPT = """\
import json, os, subprocess
watch = subprocess.Popen(["rollcall", "watch", "--json"], stdout=subprocess.PIPE)
for event in map(json.loads, watch.stdout):
    if event["event"] == "synced":
        print("rank", os.environ["SLURM_PROCID"], "works", flush=True)
    if event["event"] == "failed" and event["kind"] == "node":
        print(os.environ["SLURMD_NODENAME"], "was told:", event["member"], event["reason"])
        break
watch.kill()
"""


@pytest.fixture
def lab(create_lab):
    """Slurm's controller on n0, and four nodes."""
    if not has_other_users():
        pytest.skip("slurmd needs the real root")
    lab = create_lab(5)
    controller, key = lab.hosts[0], lab.directory / "munge.key"
    (lab.directory / "slurm.conf").write_text(SLURM_CONF.format(directory=lab.directory))
    (lab.directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 requires systemd
    key.write_bytes(os.urandom(128))
    key.chmod(0o600)
    controller.run("tar", "-xf", get_built_path("tools/rollcall.tar.gz"), "-C", lab.home,
                   "--strip-components=1")
    controller.run("chown", "-R", "nobody", lab.home)
    for host in lab.hosts:
        host.env["SLURM_CONF"] = lab.directory / "slurm.conf"
        host.env["PATH"] = f"{lab.home}/bin:{host.env['PATH']}"
    controller.start("munged", "--foreground", "--force", f"--key-file={key}",
                     "--seed-file=/tmp/seed",
                     f"--socket={lab.directory}/munge.socket", "--pid-file=/tmp/munge.pid")
    lab.wait_until((lab.directory / "munge.socket").exists, "munged")
    controller.start("slurmctld", "-D")
    for host in lab.hosts[1:]:
        host.start("slurmd", "-D")
    lab.wait_until(lambda: controller.run("sinfo", "-ho", "%D %t", check=False).stdout
                   == "4 idle\n",
                   "four idle nodes", timeout=60)
    return lab


def submit_job(lab, script, *program):
    """Returns a function that reads the job's output, and the `sbatch` that waits for the job."""
    (lab.directory / "job.sh").write_text(script)
    output = lab.home / "job.out"
    output.touch()
    shutil.chown(output, "nobody")
    return output.read_text, lab.hosts[0].start(
        "setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups",
        "sbatch", "--wait", f"--output={output}", "job.sh", *program)


def test_surviving_ranks_are_notified_of_a_node_failure_and_the_job_continues(lab):
    (lab.directory / "rank.py").write_text(RANK_SCRIPT)
    next_step = get_recipe("--exclude").replace("./next-step", "printenv SLURMD_NODENAME")
    script = get_recipe("#SBATCH") + next_step
    output, job = submit_job(lab, script, "/usr/bin/python3", "rank.py")
    lab.wait_until(lambda: output().count("works") == 8, output, timeout=60)

    victim = lab.hosts[3]
    lab.faults.set_link_down(victim)
    victim.kill_all_processes()
    assert job.wait(180) == 0, output()
    lines = output().splitlines()
    assert sorted(line for line in lines if "was told" in line) == [
        f"{name} was told: n3 unreachable" for name in ("n1", "n1", "n2", "n2", "n4", "n4")]
    assert sorted(line for line in lines if re.fullmatch(r"n\d", line)) == ["n1", "n2", "n4"]


def test_agents_reserve_psm2_contexts_for_the_jobs_tasks_and_not_for_their_step(lab):
    launch = get_recipe("#SBATCH").split(" &\n")[0].replace("--supervise", "--dry-run --json")
    for count in "12":
        script = launch.replace("--ntasks-per-node=2", f"--ntasks-per-node={count} --exclusive")
        output, job = submit_job(lab, script + "\n")
        assert job.wait(60) == 0, output()
        assert [json.loads(line)["psm2_reserve"] for line in output().splitlines()] == [count] * 4


def test_key_is_distributed_to_nodes_without_a_shared_home(lab):
    header, body = get_recipe("#SBATCH").split("\n\n", 1)
    script = f"{header}\nexport HOME=/tmp\n{get_recipe('sbcast')}{body}"
    output, job = submit_job(lab, script, "sh", "-c", "rollcall members --state alive --hostlist")
    assert job.wait(120) == 0, output()
    assert output().splitlines().count("n[1-4]") == 8, output()


def test_the_job_has_the_status_of_its_program_and_no_agent_fails(lab):
    output, job = submit_job(lab, get_recipe("#SBATCH"), "sh", "-c", "exit 7")
    assert job.wait(120) == 7, output()
    assert output().count("leaving") == 4 and not re.search(r"n\d failed", output()), output()


def run_launches(lab, header, launches):
    """Runs each launch in one job. Returns the (group, sorted ranks) of each launch's name."""
    start_agents = get_recipe("#SBATCH").split("\n\n", 1)[1].rsplit("srun", 1)[0]
    commands = [f"{launch} rollcall run --tag launch={name} -- true || exit"
                for name, launch in launches.items()]
    output, job = submit_job(lab, "\n".join([
        "#!/bin/bash", header, start_agents, "export SLURM_OVERLAP=1", *commands,
        "echo members $(rollcall members --json)"]))
    assert job.wait(180) == 0, output()
    (line,) = re.findall(r"^members (.*)", output(), re.MULTILINE)
    groups = {}
    for member in json.loads(line)["members"]:
        if member["kind"] == "worker":
            assert member["state"] == "left", member
            key = (member["tags"]["launch"], member["group"])
            groups.setdefault(key, []).append(member["rank"])
    return sorted((name, sorted(ranks)) for (name, _), ranks in groups.items())


def test_the_innermost_launcher_gives_the_rank(lab):
    hydra = "mpiexec.mpich -launcher fork -hosts localhost"
    open_mpi = "mpirun.openmpi --mca plm isolated --mca ras ^slurm --oversubscribe"
    launches = {
        "pmi2": "srun --mpi=pmi2 -n4",
        "pmix": "srun --mpi=pmix -n4",
        "hydra": "mpiexec.mpich -n 4",
        "hydra-in-pmix": f"srun --mpi=pmix -N1 -n1 {hydra} -n 4",
        "port-in-pmi2": f"srun --mpi=pmi2 -N1 -n1 {hydra} -pmi-port -n 4",
        "open-mpi-in-srun": f"srun -N1 -n1 {open_mpi} -n 4",
        "srun-in-hydra": f"{hydra} -n 1 srun -n4",
        "srun-in-open-mpi": f"{open_mpi} -n 1 srun -n4",
    }
    assert (run_launches(lab, "#SBATCH --nodes=2 --ntasks-per-node=2", launches)
            == [(name, [0, 1, 2, 3]) for name in sorted(launches)])


def test_heterogeneous_job_is_one_cluster_and_numbers_ranks_across_components(lab):
    header = """\
#SBATCH --nodes=2 --ntasks-per-node=1
#SBATCH hetjob
#SBATCH --nodes=1 --ntasks-per-node=2
srun --het-group=1 --overlap --ntasks=1 --ntasks-per-node=1 rollcall agent &"""
    launches = {"all": "srun --het-group=0,1", "one": "srun --het-group=1"}
    assert run_launches(lab, header, launches) == [("all", [0, 1, 2, 3]), ("one", [0, 1])]


def test_requeued_job_has_no_members_of_its_first_run(lab):
    header, body = get_recipe("#SBATCH").split("\n\n", 1)
    script = f"""{header}
#SBATCH --open-mode=append
{body}
echo run "$SLURM_RESTART_COUNT" $(rollcall members --json)
[ "$SLURM_RESTART_COUNT" ] || exec sleep 600
"""
    output, _ = submit_job(lab, script, "sh", "-c", '[ "$SLURM_RESTART_COUNT" ]')
    lab.wait_until(lambda: "run {" in " ".join(output().split()), output, timeout=60)
    lab.hosts[0].run("scontrol", "requeue", 1)
    lab.wait_until(lambda: lab.hosts[0].run("scontrol", "update", "JobId=1", "StartTime=now",
                                            check=False).returncode == 0, timeout=60)
    (line,) = lab.wait_until(lambda: re.findall(r"run 1 (.*)\n", output()), output, timeout=240)
    workers = [member for member in json.loads(line)["members"] if member["kind"] == "worker"]
    assert len(workers) == 8 and all(w["state"] != "failed" for w in workers), workers
    assert all(worker["group"].startswith("slurm-1-r1.") for worker in workers), workers
