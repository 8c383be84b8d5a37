"""The PSM2 rail of a cluster whose lab was created with `psm2=True`."""

from __future__ import annotations

import ctypes.util
import functools
import json
from collections.abc import Sequence

from .cluster import Cluster, Node
from .host import Host
from .process import DEFAULT_TIMEOUT_S, get_child_pids


@functools.cache
def has_libpsm2() -> bool:
    return ctypes.util.find_library("psm2") is not None


def get_helper_pid(node: Node) -> int | None:
    """Returns the pid of the node's rollcall-psm2, or None."""
    children = get_child_pids(node.agent.pid)
    return children[-1] if children else None


def wait_for_rail(cluster: Cluster, nodes: Sequence[Node] | None = None,
                  timeout: float = DEFAULT_TIMEOUT_S) -> None:
    """Waits until each of `nodes` (default: all) reports the rail up for every live member."""
    pending = list(nodes or cluster)

    def is_rail_up(node: Node) -> bool:
        members = json.loads(node.run("members", "--kind", "node", "--json").stdout)["members"]
        return all(member["rails"].get("psm2") == "up"
                   for member in members if member["state"] == "alive")

    def are_all_up() -> bool:
        while pending and is_rail_up(pending[-1]):
            pending.pop()
        return not pending

    cluster.lab.wait_until(are_all_up, lambda: f"the PSM2 rail at {pending}", timeout)


class SimulatedAdapter:
    """Creates the sysfs files of an Omni-Path adapter on a host, without a device."""

    def __init__(self, host: Host, free_contexts: int = 100, name: str = "hfi1_0") -> None:
        self._directory = host.directory / "infiniband" / name
        (self._directory / "ports/1").mkdir(parents=True)
        (self._directory / "device").mkdir()
        (self._directory / "device/driver").symlink_to("../../../bus/pci/drivers/hfi1")
        (self._directory / "nfreectxts").write_text(f"{free_contexts}\n")
        self.set_port("4: ACTIVE")
        host.env["HFI_SYSFS_PATH"] = self._directory.with_name("hfi1_0")

    def set_port(self, state: str) -> None:
        temporary_file = self._directory / "draft"
        temporary_file.write_text(state + "\n")
        temporary_file.replace(self._directory / "ports/1/state")
