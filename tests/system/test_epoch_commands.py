"""`epoch`, `agree`, spares, `forget --force` and the quorum's status, through the command line."""

import json
import os
import re
import signal

import pytest

from lab import get_rollcall_path

# Runs each line of standard input, in which $0 is rollcall, and prints one line for it.
SHELL_SCRIPT = 'while read -r line; do output=$(eval "$line" 2>&1); echo "$? $output"; done'


class Worker:
    """A shell under `rollcall run`."""

    def __init__(self, node, *options, name="w"):
        self.member = f"{node}/{name}"
        self._responses = []
        read_fd, write_fd = os.pipe()
        self._input = open(write_fd, "w", buffering=1)
        self.process = node.host.start(
            get_rollcall_path(), "run", "--name", name, *options, "--", "sh", "-c", SHELL_SCRIPT,
            get_rollcall_path(), stdin=read_fd,
            on_line=lambda _, line: self._responses.append(line))
        os.close(read_fd)

    def send_line(self, line):
        print(line, file=self._input)

    def read_result(self, lab):
        """Returns the exit status and the output, which must be one line."""
        lab.wait_until(lambda: self._responses, lambda: f"a response from {self.process}")
        status, _, output = self._responses.pop(0).partition(" ")
        return int(status), output


class Group:
    """Rank i of the group `g` on node i, and an `epoch --follow` on every node."""

    def __init__(self, cluster, size, *options):
        self.cluster, self.lab = cluster, cluster.lab
        self.followers = {node: node.spawn("epoch", "--group", "g", "--follow", "--json")
                          for node in cluster}
        self.workers = [
            Worker(cluster[rank], "--group", "g", "--rank", rank, "--size", size, *options)
            for rank in range(size)]
        self.first_epoch = self.wait_for_epoch([worker.member for worker in self.workers])

    def get_epochs(self, node):
        return [json.loads(line) for line in self.followers[node].stdout.split("\n")[:-1]]

    def wait_for_epoch(self, members, state="active", nodes=None):
        """Waits until it is the latest on all `nodes`, and returns it."""
        nodes = nodes or self.cluster.nodes

        def has_epoch(node):
            return any(epoch["state"] == state and get_names(epoch) == members
                       for epoch in self.get_epochs(node)[-1:])

        self.lab.wait_until(lambda: all(map(has_epoch, nodes)), f"{state} {members} on {nodes}")
        first, *others = (self.get_epochs(node)[-1] for node in nodes)
        assert all(other == first for other in others)
        return first

    def run_commands(self, *commands, workers=None):
        """Runs `rollcall COMMAND` concurrently, one in each worker, and returns their results."""
        workers = workers or self.workers
        for worker, command in zip(workers, commands):
            worker.send_line(f'"$0" {command}')
        return [worker.read_result(self.lab) for worker, _ in zip(workers, commands)]


def get_names(epoch):
    return [member["member"] for member in epoch["members"]]


def assert_error(process, status, text):
    assert process.wait() == status, process
    assert text in process.stderr and process.stderr.count("\n") == 1 and not process.stdout


@pytest.fixture
def cluster(create_cluster):
    return create_cluster(3, "--expect-nodes", 3, "--fail-after", "1s")


def test_a_death_gives_one_epoch_with_stable_ranks_and_dense_indexes(cluster):
    group = Group(cluster, 3)
    first_number = group.first_epoch["epoch"]
    waiter = cluster[2].spawn("epoch", "--group", "g", "--after", first_number, "--json")
    group.workers[1].process.kill()
    epoch = group.wait_for_epoch(["n0/w", "n2/w"])
    assert epoch == {"group": "g", "epoch": epoch["epoch"], "state": "active", "members": [
        {"member": f"n{rank}/w", "rank": rank, "index": index, "node": f"n{rank}",
         "address": cluster[rank].host.get_endpoint(), "since_epoch": first_number}
        for index, rank in enumerate([0, 2])]}
    assert epoch["epoch"] > first_number
    assert all(group.get_epochs(node) == [group.first_epoch, epoch] for node in cluster)
    assert waiter.wait() == 0 and json.loads(waiter.stdout) == epoch

    assert re.fullmatch(rf"epoch {epoch['epoch']} of g: active, 2 members\n"
                        r"INDEX +RANK +MEMBER +ADDRESS +SINCE\n0 +0 +n0/w .*\n1 +2 +n2/w .*\n",
                        cluster[1].run("epoch", "--group", "g").stdout)
    [(status, output)] = group.run_commands("epoch --json")
    assert (status, json.loads(output)) == (0, epoch)
    assert_error(cluster[0].spawn("epoch", "--group", "g", "--after", epoch["epoch"],
                                  "--timeout", "50ms"), 1, "epoch")


def test_follow_outlives_the_agent_and_ends_with_its_reader(cluster):
    group = Group(cluster, 3)
    cluster[2].restart()
    cluster.wait_for_convergence()
    group.workers[0].process.kill()
    group.wait_for_epoch(["n1/w", "n2/w"])
    assert [get_names(epoch) for epoch in group.get_epochs(cluster[1])] == [
        ["n0/w", "n1/w", "n2/w"], ["n1/w", "n2/w"]]
    pipeline = cluster[0].host.run("sh", "-c", '"$0" epoch --group g --follow | head -1',
                                   get_rollcall_path())
    assert pipeline.stdout.endswith("active, 2 members\n")


def test_agree_reduces_with_each_operation(cluster):
    group = Group(cluster, 3)
    for operation, inputs, expected in [
            ("and", ("0xffffffffffffffff", 14, 7), 6), ("or", (1, 2, 8), 11),
            ("min", (3, -5, 0), -5), ("max", (-2**63, 2**63 - 1, 0), 2**63 - 1),
            ("sum", (40, 3, -1), 42)]:
        results = group.run_commands(*(f"agree --op {operation} {value}" for value in inputs))
        assert results == [(0, str(expected))] * 3, operation


def test_agree_completes_when_an_awaited_member_dies_and_resumes_after_a_timeout(cluster):
    group = Group(cluster, 3)
    [(status, error)] = group.run_commands("agree --op sum 40 --timeout 100ms")
    assert status == 1 and error.startswith("rollcall agree: ")
    group.workers[0].send_line('"$0" agree --op sum 1000 --json')  # the input remains 40
    group.workers[1].send_line('"$0" agree --op sum 2 --json')
    group.workers[2].process.kill()
    number = group.wait_for_epoch(["n0/w", "n1/w"])["epoch"]
    for worker in group.workers[:2]:
        assert worker.read_result(cluster.lab) == (0, f'{{"value":42,"epoch":{number}}}')


def test_mismatched_operations_fail_at_every_caller_and_consume_the_round(cluster):
    group = Group(cluster, 3)
    for status, error in group.run_commands(*(f"agree --op {op} 1" for op in ("min", "min", "or"))):
        assert status == 2 and re.search(r"\bmin\b", error) and re.search(r"\bor\b", error)
    assert group.run_commands(*["agree --op sum 1"] * 3) == [(0, "3")] * 3


def test_a_partitioned_worker_is_blocked_and_then_excluded(cluster):
    group = Group(cluster, 3)
    isolated = group.workers[2:]
    with cluster.faults.partition_network(cluster[2].host):
        epoch = group.wait_for_epoch(["n0/w", "n1/w"], nodes=cluster.nodes[:2])
        blocked = group.wait_for_epoch(get_names(group.first_epoch), "blocked", [cluster[2]])
        assert blocked["epoch"] == group.first_epoch["epoch"]
        assert group.run_commands("agree --op sum 1", "agree --op sum 2") == [(0, "3")] * 2
        [(status, error)] = group.run_commands("agree --op sum 4 --timeout 100ms", workers=isolated)
        assert status == 1 and "quorum" in error
        cluster.lab.wait_until(lambda: re.search(r"\nquorum +blocked; 1 of 3 voters alive",
                                                 cluster[2].run("status").stdout))
    assert group.wait_for_epoch(["n0/w", "n1/w"]) == epoch
    [(status, output)] = group.run_commands("epoch --json", workers=isolated)
    assert (status, json.loads(output)) == (0, epoch | {"state": "excluded"})
    [(status, error)] = group.run_commands("agree --op sum 4", workers=isolated)
    assert status == 1 and "exclu" in error
    assert isolated[0].process.running


def test_an_epoch_below_the_minimum_size_is_undersized(cluster):
    group = Group(cluster, 3, "--min-size", 2)
    group.workers[0].process.kill()
    group.wait_for_epoch(["n1/w", "n2/w"])
    group.workers[1].process.kill()
    group.wait_for_epoch(["n2/w"], "undersized")
    replacement = Worker(cluster[0], "--group", "g", "--rank", 0, "--size", 3, name="new")
    group.wait_for_epoch([replacement.member, "n2/w"])


def test_each_vacant_rank_starts_one_spare(cluster):
    group = Group(cluster, 3)
    launcher = {"SLURM_PROCID": 7, "SLURM_STEP_ID": 0, "SLURM_NTASKS": 9}
    spares = {f"{node}/spare": node.spawn(
        "run", "--name", "spare", "--spare", "--group", "g", "--", "sh", "-c",
        'echo rank $ROLLCALL_RANK; until [ -e start ]; do sleep 0.02; done; '
        '"$0" agree --op sum 10; exec sleep 600', get_rollcall_path(), env=launcher)
        for node in cluster}
    cluster.lab.wait_until(lambda: cluster[0].run_json("status")["epochs"][0]["spares"] == 3)
    assert not any(spare.stdout for spare in spares.values())

    for worker in group.workers[1:]:
        worker.process.kill()
    cluster.lab.wait_until(
        lambda: len(spares.keys() & get_names(group.get_epochs(cluster[0])[-1])) == 2)
    members = get_names(group.get_epochs(cluster[0])[-1])
    epoch = group.wait_for_epoch(members)
    assert all(len(seen["members"]) == 3 for seen in group.get_epochs(cluster[0]))
    assert [member["rank"] for member in epoch["members"]] == [0, 1, 2]
    for rank in (1, 2):
        cluster.lab.wait_until(lambda: cluster[0].get_members()[members[rank]]["rank"] == rank)
        spares[members[rank]].wait_for_output(f"rank {rank}\n")
    (cluster.lab.directory / "start").touch()
    assert group.run_commands("agree --op sum 1") == [(0, "21")]

    [idle_spare] = (spare for member, spare in spares.items() if member not in members)
    assert idle_spare.running and not idle_spare.stdout
    idle_spare.terminate()
    assert idle_spare.wait() == -signal.SIGTERM
    cluster.lab.wait_until(lambda: cluster[0].run_json("status")["epochs"][0]["spares"] == 0)


def test_forget_force_restores_a_lost_quorum(cluster):
    group = Group(cluster, 3)
    assert_error(cluster[0].spawn("forget", "--force", "n1"), 1, "n1")
    with cluster.faults.set_link_down(cluster[1].host, cluster[2].host):
        for node in cluster.nodes[1:]:
            node.host.kill_all_processes()
        group.wait_for_epoch(get_names(group.first_epoch), "blocked", [cluster[0]])
        cluster.wait_for_convergence([cluster[0]])
        cluster[0].run("forget", "--force", "n1", "n2")
        assert not cluster[0].get_members().keys() & {"n1", "n2"}
        assert cluster[0].run_json("status")["quorum"]["state"] == "available"
        [(status, output)] = group.run_commands("epoch --json")
        assert status == 0 and json.loads(output)["state"] == "excluded"
        result = cluster[0].run("run", "--group", "h", "--rank", 0, "--size", 1, "--",
                                get_rollcall_path(), "agree", "--op", "sum", 7, "--json")
        assert json.loads(result.stdout)["epoch"] > group.first_epoch["epoch"]


def test_status_and_top_show_the_quorum_the_leader_and_the_epoch(cluster):
    assert cluster[0].run("locks").stdout == "No lock has a holder or a waiter.\n"
    assert cluster[0].run_json("status")["quorum"]["state"] == "unused"
    assert "quorum" not in cluster[0].run("top", "--once").stdout
    number = Group(cluster, 3).first_epoch["epoch"]
    cluster.lab.wait_until(lambda: cluster[0].run_json("status")["quorum"]["live_voters"] == 3)
    leader = cluster[1].run_json("status")["quorum"]["leader"]
    for subcommand in ("status", "top"):
        report = cluster[0].run_json(subcommand)
        assert sorted(report["quorum"]["voters"]) == ["n0", "n1", "n2"]
        assert (report["quorum"]["state"], report["quorum"]["leader"]) == ("available", leader)
        assert report["epochs"] == [
            {"group": "g", "epoch": number, "state": "active", "members": 3, "spares": 0}]
        assert re.search(rf"\nquorum +available; 3 of 3 voters alive, leader {leader}\n"
                         rf"epoch +{number} of g: active, 3 members\n",
                         cluster[0].run(subcommand).stdout)


def test_conflicting_sizes_fail_at_every_caller(cluster):
    callers = [cluster[rank].spawn("run", "--group", "g", "--rank", rank, "--size", size, "--",
                                   "sh", "-c", '"$0" agree --op sum 1; echo $?; exec sleep 600',
                                   get_rollcall_path()) for rank, size in enumerate((3, 4))]
    for caller in callers:
        caller.wait_for_output("2\n")
        caller.wait_for_output("size")  # `run` relays standard error, which may arrive later
        assert re.fullmatch(r"rollcall agree: .*size.*\n", caller.stderr)


def create_state_file(create_cluster, state_home):
    """Returns a node that has issued token 1 and lost its checkpoint, and its state file."""
    node = create_cluster(1, "--expect-nodes", 1, "--fail-after", "250ms")[0]
    node.restart(env={"XDG_STATE_HOME": str(state_home)})
    node.run("run", "--exclusive", "x", "--", "true")
    os.remove(node.run_json("status")["socket"] + ".agreement")
    [state_file] = (state_home / "rollcall" / "agreement").iterdir()
    return node, state_file


def test_tokens_rise_if_another_user_owns_the_state_file(create_cluster, tmp_path):
    node, state_file = create_state_file(create_cluster, tmp_path)
    try:
        os.chown(state_file, 65534, -1)  # as NFS does with all_squash
    except OSError:
        pytest.skip("only one user id is available")
    node.restart(env={"XDG_STATE_HOME": str(tmp_path)})
    holder = node.run("run", "--exclusive", "x", "--", "printenv", "ROLLCALL_FENCING_TOKEN")
    assert int(holder.stdout) > 1


@pytest.mark.parametrize("fault, expected_text", [
    ("unwritable", "cannot write the state file"), ("unreadable", "cannot read the state file")])
def test_a_faulty_state_file_is_named_in_the_error(create_cluster, tmp_path, fault, expected_text):
    node, state_file = create_state_file(create_cluster, tmp_path)
    if fault == "unwritable":
        os.mkdir(f"{state_file}.new")
    else:
        state_file.unlink()
        state_file.mkdir()
    node.restart(env={"XDG_STATE_HOME": str(tmp_path)})
    node.run("wait", "--nodes", 1)
    assert_error(node.spawn("epoch", "--group", "g", "--timeout", "1300ms"), 1, expected_text)
    assert "state-file" in [problem["kind"] for problem in node.run_json("status")["problems"]]


def test_an_unknown_cluster_size_fails_at_once(create_cluster):
    node = create_cluster(1)[0]
    for arguments in [("epoch", "--group", "g"), ("epoch", "--group", "g", "--follow"),
                      ("run", "--exclusive", "x", "--", "echo", "started"),
                      ("run", "--spare", "--group", "g", "--", "echo", "started"),
                      ("run", "--rank", 0, "--", get_rollcall_path(), "agree", "--op", "or", 1)]:
        assert_error(node.spawn(*arguments), 2, "--expect-nodes")


def test_bad_input_gets_a_one_line_error(create_cluster):
    node = create_cluster(1, "--expect-nodes", 1)[0]
    program = str(get_rollcall_path())
    for command, cause in {
            "agree --op sum 1": "no member",
            f"run -- {program} agree --op sum 1": "group",
            f"run -- {program} epoch": "group",
            "agree 1": "--op",
            "agree --op xor 1": "and, or, min, max, sum",
            "agree --op sum": "VALUE",
            "agree --op sum 1.5": "64-bit integer",
            f"agree --op sum {2**63}": "64-bit integer",
            "epoch --after -1": "epoch number",
            f"epoch --group {'g' * 129}": "128",
            "run --spare -- true": "--group",
            "run --spare --group g --rank 0 -- true": "--rank",
            "run --spare --group g --exclusive x -- true": "--exclusive",
            "run --min-size 2 -- true": "--group",
            "run --min-size 3 --rank 0 --size 2 -- true": "exceeds",
            "run --exclusive  -- true": "empty",
            f"run --exclusive {'x' * 129} -- true": "128",
            "forget --force": "NAME"}.items():
        assert_error(node.spawn(*command.split(" ")), 2, cause)
    for subcommand in ("epoch", "locks"):
        assert_error(node.spawn(subcommand, "--socket", "/tmp/absent"), 3, "no agent")
