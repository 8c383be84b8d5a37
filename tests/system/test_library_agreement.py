"""Epochs, `agree`, spares and locks through the client library, against real agents."""

import functools
import operator
import signal
import subprocess
from pathlib import Path

import pytest

from lab import get_rollcall_path
from lab.scripted_client_driver import ScriptedClient, run_on_all, start_group, start_rank

E_INVALID, E_TOO_LARGE, E_NO_AGENT, E_WRONG_STATE = 2, 3, 6, 9
(E_EXCLUDED, E_NO_QUORUM, E_NOT_MEMBER, E_OP_MISMATCH, E_SIZE_CONFLICT, E_CLUSTER_SIZE_UNKNOWN,
 E_CLUSTER_MISMATCH) = range(12, 19)
FOREVER = -1


@pytest.fixture
def cluster(create_cluster):
    return create_cluster(3, "--expect-nodes", 3, "--fail-after", "1s")


@pytest.fixture
def one_node(create_cluster):
    return create_cluster(1, "--expect-nodes", 1)


def form_group(cluster):
    """Returns a client on each host, and the number of their first epoch."""
    clients = start_group(cluster.lab, cluster.lab.hosts)
    return clients, run_on_all(clients, "epoch", 0, FOREVER)[0]["number"]


def get_ranks(epoch):
    return [member["rank"] for member in epoch["members"]]


def get_common_result(results):
    """Asserts that all callers got the same value and epoch, and returns the first result."""
    shared = [(result["value"], result["number"], result["members"]) for result in results]
    assert shared == shared[:1] * len(results)
    return results[0]


def read_error(client):
    marker, code, text = (client.read_response() + "  ").split(" ", 2)
    assert marker == "error" and ";" in text, (marker, code, text)
    return int(code)


def request_error(client, *command):
    client.send_command(*command)
    return read_error(client)


def wait_for_error(cluster, client, code, *command):
    cluster.lab.wait_until(lambda: client.send_request(*command).startswith(f"error {code} "),
                           f"error {code} from {command}")


def test_survivors_get_one_epoch_with_stable_ranks_and_dense_indexes(cluster):
    clients = start_group(cluster.lab, cluster.lab.hosts)
    epochs = run_on_all(clients, "epoch", 0, FOREVER)
    first = get_common_result(epochs)
    assert [(epoch["index"], epoch["rank"]) for epoch in epochs] == [(0, 0), (1, 1), (2, 2)]
    assert (first["state"], first["group"], first["group_size"]) == ("active", "g", 3)
    member = first["members"][1]
    assert (member["name"], member["node"], member["address"], member["since_epoch"]) == (
        "n1/r1", "n1", cluster[1].host.get_endpoint(), first["number"])
    clients[0].wait_for_response("alive", "check", "handle", member["handle"])
    assert clients[0].run_json("epoch", first["number"], 0) is None

    clients.pop(1).process.kill()
    clients[0].wait_for_response(str(first["number"] + 1), "epoch-number")
    epochs = run_on_all(clients, "epoch", first["number"], FOREVER)
    assert get_common_result(epochs)["members"] == first["members"][::2]
    assert [(epoch["index"], epoch["rank"]) for epoch in epochs] == [(0, 0), (1, 2)]


def test_each_operation_reduces_signed_64_bit_values(cluster):
    clients, number = form_group(cluster)
    values = [2 ** 63 - 1, -2 ** 40 + 6, 2 ** 62 + 3]
    expected = {"and": functools.reduce(operator.and_, values), "min": min(values),
                "or": functools.reduce(operator.or_, values), "max": max(values),
                "sum": sum(values) - 2 ** 64}
    for name, value in expected.items():
        for client, own_value in zip(clients, values):
            client.send_command("agree", name, own_value, FOREVER)
        result = get_common_result([client.read_json() for client in clients])
        assert (result["value"], result["number"], get_ranks(result)) == (value, number, [0, 1, 2])


def test_a_death_completes_the_round_that_waited_for_it(cluster):
    (*survivors, victim), number = form_group(cluster)
    assert run_on_all(survivors, "agree", "sum", 5, 50) == [None, None]
    victim.process.kill()
    result = get_common_result(run_on_all(survivors, "agree", "sum", 5, FOREVER))
    assert (result["value"], get_ranks(result)) == (10, [0, 1])
    assert result["number"] > number


def test_the_next_call_resumes_one_that_timed_out_across_an_agent_restart(cluster):
    clients, number = form_group(cluster)
    assert clients[1].run_json("agree", "sum", 100, 0) is None
    cluster[1].kill()
    cluster[1].agent.wait()
    assert request_error(clients[1], "agree", "min", 200, 100) == E_NO_AGENT
    assert clients[1].run_json("epoch-number") == number
    clients[1].send_command("agree", "max", 300, FOREVER)
    cluster[1].start()
    results = run_on_all(clients[::2], "agree", "sum", 1, FOREVER) + [clients[1].read_json()]
    assert (get_common_result(results)["value"], results[0]["number"]) == (102, number)

    clients[2].process.kill()
    clients[1].wait_for_response(str(number + 1), "epoch-number")


def test_a_frozen_agent_gives_a_timeout_and_the_round_is_resumed(one_node):
    (client,), _ = form_group(one_node)
    one_node[0].pause()
    assert client.run_json("agree", "sum", 7, 10) is None
    one_node[0].resume()
    assert [client.run_json("agree", "sum", value, FOREVER)["value"] for value in (8, 9)] == [7, 9]


def test_a_cut_off_worker_is_blocked_then_excluded_and_may_rejoin(cluster):
    clients, number = form_group(cluster)
    *majority, minority = clients
    with cluster.faults.partition_network(cluster[2].host):
        assert get_ranks(run_on_all(majority, "epoch", number, FOREVER)[0]) == [0, 1]
        wait_for_error(cluster, minority, E_NO_QUORUM, "agree", "sum", 1000, 50)
        assert request_error(minority, "lock", "a", 50) == E_NO_QUORUM
        blocked = minority.run_json("epoch", 0, 0)
        assert (blocked["state"], blocked["number"]) == ("blocked", number)
    assert request_error(minority, "epoch", number, FOREVER) == E_EXCLUDED

    minority.run_command("rejoin")
    minority.run_command("rejoin")
    result = get_common_result(run_on_all(clients, "agree", "sum", 1, FOREVER))
    assert result["value"] == 3, "the input from before the exclusion is discarded"
    assert [member["since_epoch"] for member in result["members"]] == [number, number, number + 2]


def test_a_spare_takes_the_vacant_rank_and_then_the_group_is_undersized(cluster):
    clients, number = form_group(cluster)
    assert request_error(clients[0], "min-size", 4) == E_INVALID
    clients[0].run_command("min-size", 3)
    spare = ScriptedClient(cluster.lab, cluster[0].host, env={"PMI_RANK": 7, "PMI_SIZE": 8})
    spare.run_command("spare", "name", "spare", "group", "g")
    cluster.lab.wait_until(
        lambda: cluster[2].run_json("status")["epochs"][0]["spares"] == 1, "a spare")
    assert (spare.run_json("epoch", 0, 10), spare.run_json("rank")) == (None, -1)

    clients[1].process.kill()
    clients[1] = spare
    result = get_common_result(run_on_all(clients, "epoch", number, FOREVER))
    assert (result["number"], result["state"]) == (number + 1, "active")
    assert result["members"][1]["name"] == "n0/spare" and spare.run_json("rank") == 1
    clients[2].wait_for_response("alive", "check", "rank", 1)
    assert get_common_result(run_on_all(clients, "agree", "sum", 1, FOREVER))["value"] == 3

    spare.process.kill()
    assert clients[2].run_json("epoch", number + 1, FOREVER)["state"] == "undersized"


def test_an_observer_follows_a_group_that_it_is_not_in(one_node):
    member = start_rank(one_node.lab, one_node[0].host, 0, 1)
    one_node.lab.wait_until(lambda: member.run_json("epoch-number"), "an epoch without any wait")
    assert member.run_json("confined-epoch-number") == member.run_json("epoch-number") % 256 != 0
    assert request_error(member, "observe", "other") == E_WRONG_STATE

    observer = ScriptedClient(one_node.lab, one_node[0].host)
    observer.run_command("observe", "g")
    epoch = observer.run_json("epoch", 0, FOREVER)
    assert (epoch["index"], epoch["rank"], get_ranks(epoch)) == (-1, -1, [0])
    member.run_command("leave")
    assert member.run_json("epoch-number") == 0
    observer.wait_for_response(str(epoch["number"] + 1), "epoch-number")


def test_a_program_under_run_agrees_as_that_worker(one_node):
    client = ScriptedClient(one_node.lab, one_node[0].host, wrapper=[
        get_rollcall_path(), "run", "--name", "w", "--group", "g", "--rank", 0, "--size", 1, "--"])
    client.run_command("register")
    result = client.run_json("agree", "max", -4, FOREVER)
    assert (result["value"], result["members"][0]["name"]) == (-4, "n0/w")


def test_a_lock_passes_on_with_a_higher_token_at_release_and_at_exit(cluster):
    first, second, third = (ScriptedClient(cluster.lab, node.host) for node in cluster)
    tokens = [first.run_json("lock", "a", 0)["token"]]
    assert (second.run_json("lock", "a", 0), third.run_json("lock", "a", 50)) == (None, None)
    assert first.run_json("child-is-held") == 0
    first.run_command("close")
    assert (second.run_json("lock", "a", 0), first.run_json("is-held")) == (None, 1)

    second.send_command("lock", "a", FOREVER)
    first.run_command("unlock")
    tokens.append(second.read_json()["token"])
    third.send_command("lock", "a", FOREVER)
    second.process.kill()
    tokens.append(third.read_json()["token"])
    assert tokens == sorted(set(tokens))


def test_a_lease_outlives_a_restart_of_its_agent(create_cluster):
    cluster = create_cluster(3, "--expect-nodes", 3)
    holder, waiter = (ScriptedClient(cluster.lab, node.host) for node in cluster.nodes[1:])
    holder.run_command("lock", "a", FOREVER)
    cluster[1].restart()
    assert waiter.run_json("lock", "a", 4000) is None, "longer than one lease"
    assert holder.run_json("is-held") == 1


@pytest.mark.parametrize("fault_name", ["partition", "frozen agent"])
def test_a_holder_sees_its_lease_end_before_the_lock_passes_on(cluster, fault_name):
    holder, waiter = (ScriptedClient(cluster.lab, node.host) for node in cluster.nodes[1:])
    token = holder.run_json("lock", "a", FOREVER)["token"]
    holder.send_command("lease-end")
    waiter.send_command("lock", "a", FOREVER)
    if fault_name == "partition":
        with cluster.faults.partition_network(cluster[1].host):
            last_held_ns, grant = holder.read_json(), waiter.read_json()
    else:
        cluster[1].pause()
        last_held_ns, grant = holder.read_json(), waiter.read_json()
        cluster[1].resume()
    assert 0 < last_held_ns < grant["time_ns"] and grant["token"] > token
    cluster.wait_for_convergence()
    assert (holder.run_json("is-held"), waiter.run_json("is-held")) == (0, 1)


def test_a_stopped_holder_never_overlaps_the_next(cluster):
    holder, waiter = (ScriptedClient(cluster.lab, node.host) for node in cluster.nodes[1:])
    holder.run_command("lock", "a", FOREVER)
    holder.process.signal(signal.SIGSTOP)
    with cluster.faults.set_link_down(cluster[1].host):
        waiter.run_command("lock", "a", FOREVER)
        holder.send_command("is-held")
        holder.process.signal(signal.SIGCONT)
        assert holder.read_json() == 0


def test_a_process_with_a_slower_clock_gets_no_lock(one_node):
    wrapper = ["unshare", "--time", "--monotonic=-30", "--boottime=-30", "--fork"]
    if subprocess.run([*wrapper, "true"], check=False).returncode != 0:
        pytest.skip("this kernel has no time namespaces")
    client = ScriptedClient(one_node.lab, one_node[0].host, wrapper=wrapper)
    assert request_error(client, "lock", "a", FOREVER) == E_WRONG_STATE
    assert ScriptedClient(one_node.lab, one_node[0].host).run_json("lock", "a", FOREVER)


def test_mismatched_operations_fail_at_every_caller_and_consume_the_round(cluster):
    clients, _ = form_group(cluster)
    for client, name in zip(clients, ["sum", "max", "sum"]):
        client.send_command("agree", name, 100, FOREVER)
    assert [read_error(client) for client in clients] == [E_OP_MISMATCH] * 3
    assert get_common_result(run_on_all(clients, "agree", "sum", 1, FOREVER))["value"] == 3


@pytest.mark.parametrize("command", [("epoch", 0, FOREVER), ("agree", "or", 0, FOREVER)])
def test_conflicting_sizes_fail_at_every_caller(cluster, command):
    clients = [start_rank(cluster.lab, cluster[rank].host, rank, size)
               for rank, size in enumerate([3, 4, 3])]
    for client in clients:
        client.send_command(*command)
    assert [read_error(client) for client in clients] == [E_SIZE_CONFLICT] * 3


def test_an_unknown_cluster_size_fails_at_every_caller(create_cluster):
    cluster = create_cluster(2)
    for client in start_group(cluster.lab, cluster.lab.hosts):
        assert client.run_json("epoch-number") == 0
        for command in [("epoch", 0, FOREVER), ("agree", "or", 0, FOREVER), ("rejoin",),
                        ("min-size", 1), ("lock", "a", FOREVER)]:
            response = client.send_request(*command)
            assert response.startswith(f"error {E_CLUSTER_SIZE_UNKNOWN} ")
            assert "--expect-nodes" in response


def test_different_cluster_sizes_fail_at_every_caller(create_cluster):
    cluster = create_cluster(2, start=False)
    for node, size in zip(cluster, [2, 3]):
        node.start("--expect-nodes", size)
    cluster.wait_for_convergence()
    for client in start_group(cluster.lab, cluster.lab.hosts):
        assert request_error(client, "agree", "or", 0, FOREVER) == E_CLUSTER_MISMATCH


def test_a_process_that_is_no_member_gets_an_error(cluster):
    clients, _ = form_group(cluster)
    unregistered, ungrouped = (ScriptedClient(cluster.lab, cluster[0].host) for _ in range(2))
    ungrouped.run_command("register")
    duplicate = start_rank(cluster.lab, cluster[0].host, 1, 3)
    clients[2].run_command("leave")
    for client in unregistered, ungrouped, duplicate, clients[2]:
        for command in ("epoch", 0, FOREVER), ("agree", "or", 0, FOREVER), ("rejoin",):
            assert request_error(client, *command) == E_NOT_MEMBER
    assert request_error(ungrouped, "min-size", 1) == E_NOT_MEMBER
    assert clients[0].run_json("child-agree") == E_WRONG_STATE
    assert get_common_result(run_on_all(clients[:2], "agree", "sum", 1, FOREVER))["value"] == 2


def test_bad_arguments_are_refused(one_node):
    client = ScriptedClient(one_node.lab, one_node[0].host)
    assert client.run_json("agreement-nulls") == 0
    assert request_error(client, "agree", "product", 1, FOREVER) == E_INVALID
    assert request_error(client, "spare", "group", "g", "rank", 1) == E_INVALID
    for name, code in ("x" * 129, E_TOO_LARGE), ("x" * 70_000, E_TOO_LARGE), ("\a", E_INVALID):
        assert request_error(client, "lock", name, FOREVER) == code
        assert request_error(client, "observe", name) == code
    assert client.run_json("lock", "x" * 128, FOREVER)


def test_a_call_with_no_timeout_sleeps(cluster):
    (waiter, *_), number = form_group(cluster)
    waiter.send_command("epoch", number, FOREVER)
    stat = Path(f"/proc/{waiter.process.pid}/stat")
    cluster.lab.wait_until(lambda: stat.read_text().split()[2] == "S", lambda: "a sleep")
    schedstat = stat.with_name("schedstat")
    run_time_ns = int(schedstat.read_text().split()[0])
    cluster.lab.record_for(1)
    assert int(schedstat.read_text().split()[0]) - run_time_ns < 50_000_000
