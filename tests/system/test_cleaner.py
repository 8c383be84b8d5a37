"""A temporary-file cleaner removes the files of a running agent."""

import shutil


def test_agent_recreates_its_directory_socket_lock_and_checkpoint(create_cluster):
    cluster = create_cluster(2, start=False)
    node, peer = cluster
    del node.host.env["ROLLCALL_SOCKET"]
    cluster.start_and_converge()
    worker = node.spawn("run", "--name", "reco", "sleep", "600")
    cluster.wait_for_event("joined", "n0/reco", [peer])
    (directory,) = node.host.tmp.glob("rollcall-*")

    def list_files():
        return sorted((file.name, file.lstat().st_mode) for file in directory.glob("*")
                      if file.suffix != ".new")

    cluster.lab.wait_until(lambda: len(list_files()) == 3)
    files, mode = list_files(), directory.stat().st_mode
    shutil.rmtree(directory)
    cluster.lab.wait_until(lambda: list_files() == files)
    node.agent.wait_for_output("has been recreated")
    assert directory.stat().st_mode == mode
    assert node.get_members()["n0/reco"]["state"] == "alive"
    assert not cluster.get_events("agent-lost")

    # Only the checkpoint tells the next agent that this worker has exited.
    node.kill()
    node.agent.wait()
    worker.kill()
    worker.wait()
    node.start()
    cluster.lab.wait_until(lambda: node.view.get("n0/reco") == "failed")
