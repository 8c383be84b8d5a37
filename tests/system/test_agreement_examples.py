"""The event builder and the solver of docs/examples, with results checked exactly under faults."""

import os
import signal

import pytest

from lab import ROOT, Fault, get_built_path

HOST_COUNT = 5
BATCH_SIZE = 32
CELL_COUNT = 64
STEP_COUNT = 250
FAIL_AFTER_S = 1
TIMEOUT_S = 60


class Job:
    """One process of an example on each host. Each prints a line for each commit."""

    def __init__(self, cluster, program, *arguments):
        self.cluster, self.lab = cluster, cluster.lab
        self.directory = self.lab.directory / "output"
        self.directory.mkdir()
        self.command = [get_built_path(f"docs/examples/{program}"), self.directory, *arguments]
        self.processes = []
        self.ranks = [self.start_rank(rank) for rank in range(HOST_COUNT)]

    def start_process(self, node, *options):
        self.processes.append(node.spawn("run", "--group", "g", *options, "--", *self.command))
        return self.processes[-1]

    def start_rank(self, rank):
        return self.start_process(self.cluster[rank], "--name", f"r{rank}", "--rank", rank,
                                  "--size", HOST_COUNT)

    def pause_last_rank(self):
        """Holds up every member's next round, so that the job cannot end meanwhile."""
        pid = self.cluster[-1].get_members()[f"n{HOST_COUNT - 1}/r{HOST_COUNT - 1}"]["pid"]
        os.kill(pid, signal.SIGSTOP)
        return Fault(0, lambda: os.kill(pid, signal.SIGCONT))

    def wait_for_commits(self, process, suffix):
        """Waits for three new commits at `process` whose lines end with `suffix`."""
        start = len(process.lines)
        self.lab.wait_until(
            lambda: sum(line.endswith(suffix) for _, line in process.lines[start:]) >= 3,
            f"commits with {suffix!r}")

    def get_commits(self):
        """Returns each commit's line by its number, after checking that all processes agree."""
        commits = {}
        for process in self.processes:
            for line in process.stdout.splitlines():
                if " epoch " in line:
                    assert commits.setdefault(int(line.split()[1]), line) == line
        return commits


@pytest.fixture
def cluster(create_cluster):
    return create_cluster(HOST_COUNT, "--expect-nodes", HOST_COUNT,
                          "--fail-after", f"{FAIL_AFTER_S}s")


def cut_off_hosts(cluster, fault_name):
    """Returns the fault and the ranks that it cuts off."""
    if fault_name == "cable":
        return cluster.faults.set_link_down(cluster[0].host), [0]
    return cluster.faults.partition_network(cluster[0].host, cluster[1].host), [0, 1]


def format_ranks(ranks):
    return "ranks " + " ".join(map(str, ranks))


@pytest.fixture
def builder(cluster):
    job = Job(cluster, "event_builder")
    job.wait_for_commits(job.ranks[-1], format_ranks(range(HOST_COUNT)))
    return job


def stop_and_check_events(job):
    """Each event up to the last batch is at its builder only, with a fragment from each member."""
    job.wait_for_commits(job.ranks[-1], format_ranks(range(HOST_COUNT)))
    job.ranks[-1].signal(signal.SIGUSR1)
    assert [process.wait() for process in job.ranks] == [0] * HOST_COUNT
    commits = job.get_commits()
    assert sorted(commits) == list(range(len(commits)))
    expected = []
    for batch, line in commits.items():
        ranks = line.split()[5:]
        expected += [(f"batch-{batch}/{ranks[event % len(ranks)]}", f"{event} {' '.join(ranks)}")
                     for event in range(batch * BATCH_SIZE, (batch + 1) * BATCH_SIZE)]
    built = [(str(file.relative_to(job.directory)), line)
             for file in job.directory.glob("batch-*/*") for line in file.read_text().splitlines()]
    assert sorted(built) == sorted(expected)


def test_the_event_builder_under_kills_of_workers_and_agents(builder):
    for rank in range(HOST_COUNT):
        observer = builder.ranks[rank - 1]
        builder.ranks[rank].kill()
        builder.cluster[(rank + 2) % HOST_COUNT].restart(
            "--join", builder.cluster[rank].host.get_endpoint())
        builder.wait_for_commits(observer, format_ranks(r for r in range(HOST_COUNT) if r != rank))
        builder.ranks[rank] = builder.start_rank(rank)
        builder.wait_for_commits(observer, format_ranks(range(HOST_COUNT)))
    stop_and_check_events(builder)


@pytest.mark.parametrize("fault_name", ["cable", "partition"])
def test_the_event_builder_with_hosts_cut_off(builder, fault_name):
    fault, lost_ranks = cut_off_hosts(builder.cluster, fault_name)
    with fault:
        builder.wait_for_commits(builder.ranks[-1],
                                 format_ranks(range(len(lost_ranks), HOST_COUNT)))
    for rank in lost_ranks:
        assert builder.ranks[rank].wait() == 1 and "excluded" in builder.ranks[rank].stderr
        builder.ranks[rank] = builder.start_rank(rank)
    stop_and_check_events(builder)


def test_the_event_builder_with_a_one_way_link(builder):
    with builder.cluster.faults.block_one_way(builder.cluster[0].host, builder.cluster[1].host):
        builder.lab.record_for(2 * FAIL_AFTER_S)
    stop_and_check_events(builder)
    assert len({line.split()[3] for line in builder.get_commits().values()}) == 1, "one epoch"


@pytest.fixture
def solver(cluster):
    job = Job(cluster, "solver", STEP_COUNT)
    job.wait_for_commits(job.ranks[-1], f"members {HOST_COUNT}")
    return job


def check_solution(job, processes):
    """Each of `processes` ends with the exact answer of a serial run, and no step is repeated."""
    cells = [float(cell % 7) for cell in range(CELL_COUNT)]
    for _ in range(STEP_COUNT):
        cells = [(left + right) / 2 for left, right in zip([100, *cells], [*cells[1:], 0])]
    for process in processes:
        assert process.wait(TIMEOUT_S) == 0
        label, *values = process.stdout.splitlines()[-1].split()
        assert (label, list(map(float, values))) == ("result", cells)
    assert sorted(job.get_commits()) == list(range(1, STEP_COUNT + 1))


def test_the_solver_shrinks_to_one_worker_under_kills(solver):
    for rank in range(HOST_COUNT - 1):
        solver.ranks[rank].kill()
        solver.wait_for_commits(solver.ranks[-1], f"members {HOST_COUNT - 1 - rank}")
    check_solution(solver, solver.ranks[-1:])


def test_the_solver_takes_a_spare(solver):
    with solver.pause_last_rank():
        spare = solver.start_process(solver.cluster[0], "--spare")
        solver.lab.wait_until(
            lambda: solver.cluster[1].run_json("status")["epochs"][0]["spares"] == 1,
            "a spare")
        solver.ranks.pop(2).kill()
    check_solution(solver, [*solver.ranks, spare])
    assert {line.split()[5] for line in solver.get_commits().values()} == {str(HOST_COUNT)}
    assert f"step {STEP_COUNT} " in spare.stdout


@pytest.mark.parametrize("fault_name", ["cable", "partition"])
def test_the_solver_with_hosts_cut_off_that_rejoin(solver, fault_name):
    fault, lost_ranks = cut_off_hosts(solver.cluster, fault_name)
    with fault:
        solver.wait_for_commits(solver.ranks[-1], f"members {HOST_COUNT - len(lost_ranks)}")
        pause = solver.pause_last_rank()
    with pause:
        solver.lab.wait_until(
            lambda: len(solver.cluster[-1].run_json("epoch", "--group", "g")["members"])
            == HOST_COUNT, "the rejoins")
    check_solution(solver, solver.ranks)
    assert solver.get_commits()[STEP_COUNT].endswith(f"members {HOST_COUNT}")


def test_the_solver_with_a_one_way_link(solver):
    with solver.cluster.faults.block_one_way(solver.cluster[0].host, solver.cluster[1].host):
        solver.lab.record_for(2 * FAIL_AFTER_S)
        check_solution(solver, solver.ranks)
    assert len({line.split()[3] for line in solver.get_commits().values()}) == 1, "one epoch"


def test_the_solver_has_under_10_lines_of_recovery_code():
    source = (ROOT / "docs/examples/solver.c").read_text()
    recovery = source.split("/* Recovery: begin. */")[1].split("/* Recovery: end. */")[0]
    assert 0 < len(recovery.strip().splitlines()) < 10
