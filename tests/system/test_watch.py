"""`rollcall watch` reports each death once, across restarts of the local agent."""

import pytest

from lab.scripted_client_driver import ScriptedClient


def get_kinds(node, member, since):
    return [event.kind for event in node.get_events(member=member, since=since)]


def stop_agent(cluster, node):
    since = node.kill()
    node.agent.wait()
    cluster.wait_for_event("agent-lost", None, [node], since)
    return since


def test_restart_of_a_peer_during_an_outage_is_failed_and_joined(create_cluster):
    cluster = create_cluster(3)
    seed, peer, local = cluster
    since = stop_agent(cluster, local)
    peer.restart()
    cluster.wait_for_convergence([seed, peer])
    local.start(watch=False)
    cluster.wait_for_event("joined", "n1", [local], since)
    assert get_kinds(local, "n1", since) == ["failed", "joined"]
    assert local.get_events("failed", "n1", since)[0]["reason"] == "restarted"
    assert get_kinds(local, "n0", since) == []


def test_host_lost_while_all_agents_restart_fails_with_its_workers(create_cluster):
    cluster = create_cluster(3)
    local, peer, lost = cluster
    tag_watcher = local.spawn("watch", "--tag", "role=db", "--event", "joined,failed")
    ScriptedClient(cluster.lab, lost.host).run_command("register", "name", "w", "role", "db")
    cluster.wait_for_event("joined", "n2/w", [local])
    tag_watcher.wait_for_output("n2/w")
    since = stop_agent(cluster, local)
    for node in peer, lost:
        stop_agent(cluster, node)
    for node in local, peer:
        node.start(watch=False)
    for member in "n2", "n2/w":
        cluster.wait_for_event("failed", member, [local], since, timeout=40)
        assert get_kinds(local, member, since) == ["failed"]
    tag_watcher.wait_for_output("failed")


@pytest.mark.parametrize("index", [0, 1], ids=["seed", "other"])
def test_handler_does_not_run_again_after_a_restart(create_cluster, index):
    cluster = create_cluster(3)
    local, peer = cluster[index], cluster[1 - index]

    def fail_worker(node, name):
        node.run("run", "--name", name, "--", "false", check=False)
        cluster.wait_for_event("failed", f"{node.name}/{name}", [local])

    fail_worker(peer, "before")
    handler = local.spawn("watch", "--no-view", "--event", "failed,synced", "--quiet", "--exec",
                          'echo "$ROLLCALL_EVENT:$ROLLCALL_MEMBER:$ROLLCALL_IN_VIEW"')
    handler.wait_for_output("synced")
    fail_worker(local, "own")
    cluster[2].kill()
    handler.wait_for_output("failed:n2")

    since = stop_agent(cluster, local)
    local.start(watch=False)
    cluster.wait_for_event("synced", None, [local], since)
    cluster.lab.wait_until(lambda: f"{peer.name}/before" in local.get_members()
                           and handler.stdout.count("synced") == 2)
    fail_worker(peer, "after")
    handler.wait_for_output("after")
    assert handler.stdout.split() == ["synced::", f"failed:{local.name}/own:", "failed:n2:",
                                      "synced::", f"failed:{peer.name}/after:"]
