"""Ranks and groups under real and simulated launchers. test_slurm.py has those under srun."""

import shlex

import pytest

from lab import get_rollcall_path
from lab.scripted_client_driver import ScriptedClient

HYDRA = "mpiexec.mpich"
HYDRA_PORT = "mpiexec.mpich -pmi-port"
OPEN_MPI = "mpirun.openmpi --allow-run-as-root --oversubscribe"
SLURM_TASK = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_PROCID": 1, "SLURM_NTASKS": 2}
NO_RANK = -2  # ROLLCALL_NO_RANK


@pytest.fixture
def node(create_cluster):
    node = create_cluster(1)[0]
    node.host.env["PATH"] = f"{get_rollcall_path().parent}:{node.host.env['PATH']}"
    return node


def run_shell(node, command, env=None):
    node.host.run("sh", "-ec", command, env=env, timeout=60)


def get_ranks_by_group(node):
    """Returns the sorted ranks of the registered workers of each group, in sorted order."""
    groups = {}
    for member in node.get_members().values():
        if member["kind"] == "worker" and member["state"] != "missing":
            groups.setdefault(member["group"], []).append(member["rank"])
    return sorted(sorted(ranks) for ranks in groups.values())


@pytest.mark.parametrize("launcher", [HYDRA, HYDRA_PORT, OPEN_MPI])
def test_each_launch_has_its_own_group(node, launcher):
    for _ in range(2):
        run_shell(node, f"{launcher} -n 2 rollcall run -- true")
    assert get_ranks_by_group(node) == [[0, 1], [0, 1]]


@pytest.mark.parametrize("outer, inner", [
    (HYDRA, OPEN_MPI), (OPEN_MPI, HYDRA), (HYDRA, HYDRA_PORT), (HYDRA_PORT, HYDRA),
    ("env RANK=0 WORLD_SIZE=1", HYDRA)])
def test_the_inner_launcher_gives_the_rank(node, outer, inner):
    outer += "" if outer.startswith("env") else " -n 1"
    run_shell(node, f"{outer} {inner} -n 3 sh -c 'rollcall run -- true; exit'")
    assert get_ranks_by_group(node) == [[0, 1, 2]]


def test_torchrun_variables_under_hydra_give_the_rank(node):
    torchrun = "for r in 0 1 2; do RANK=$r WORLD_SIZE=3 rollcall run -- true; done"
    run_shell(node, f"{HYDRA} -n 1 sh -ec {shlex.quote(torchrun)}", env=SLURM_TASK)
    assert get_ranks_by_group(node) == [[0, 1, 2]]


def test_ranks_of_a_wrapped_launcher_are_workers_even_if_the_wrapper_has_their_rank(node):
    run_shell(node, f"rollcall run -- {HYDRA} -n 2 rollcall run -- true", env=SLURM_TASK)
    assert get_ranks_by_group(node) == [[0, 1], [1]]


@pytest.mark.parametrize("id_variable, rank_variable, size_variable", [
    ("I_MPI_HYDRA_UUID", "PMI_RANK", "PMI_SIZE"),
    ("PALS_APID", "PALS_RANKID", "PMI_SIZE"),
    ("FLUX_JOB_ID_PATH", "FLUX_TASK_RANK", "FLUX_JOB_SIZE")])
def test_late_rank_of_a_second_launch_is_missing(create_cluster, id_variable, rank_variable,
                                                 size_variable):
    cluster = create_cluster(1)

    def build_env(launch, rank):
        return {id_variable: f"/ƒ{launch}", rank_variable: rank, size_variable: 2}

    for rank in range(2):
        cluster[0].run("run", "--", "true", env=build_env(1, rank))
    observer = ScriptedClient(cluster.lab, cluster[0].host, env=build_env(1, 0))
    observer.run_command("open")
    observer.wait_for_response("left", "check", "rank", 1)

    client = ScriptedClient(cluster.lab, cluster[0].host, env=build_env(2, 0))
    client.run_command("open")
    client.run_command("register")
    assert client.run_command("check", "rank", 1) == "missing"
    assert client.run_command("await", 50) == "timeout"
    assert [member["rank"] for member in cluster[0].get_members().values()
            if member["state"] == "missing"] == [1]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_helpers_of_a_rank_register_without_its_rank(create_cluster, is_wrapped):
    cluster = create_cluster(1)
    node = cluster[0]
    wrapper = [get_rollcall_path(), "run", "--name", "task", "--"]
    if not is_wrapped:
        node.host.start(*wrapper, "sleep", 600, env=SLURM_TASK)
    helper = ScriptedClient(cluster.lab, node.host, env=SLURM_TASK,
                            wrapper=[*wrapper, "sh", "-c", '"$0"; exit'] if is_wrapped else [])
    cluster.wait_for_event("joined", "n0/task", [node])
    helper.run_command("open")
    helper.run_command("register", "name", "library", "rank", NO_RANK)
    node.run("run", "--no-rank", "--name", "shell", "--", "true", env=SLURM_TASK)

    members = node.get_members()
    assert [(members[name]["group"], members[name]["rank"])
            for name in ("n0/task", "n0/library", "n0/shell")] == [
        ("slurm-7.0", 1), (None, None), (None, None)]
    assert helper.run_command("check", "rank", 1) == "alive"
    assert node.run("run", "--no-rank", "--rank", 1, "--", "true", check=False).returncode == 2
