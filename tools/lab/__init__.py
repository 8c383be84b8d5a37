"""Hosts in network namespaces, for system tests and benchmarks. See docs/contributing.md."""

from .cluster import Cluster, Event, Node
from .faults import Fault, WallClock
from .host import Host
from .lab import Lab
from .process import Process, get_child_pids
from .programs import ROOT, get_built_path, get_rollcall_path, get_site_packages
from .sandbox import enter_sandbox, has_other_users

__all__ = [
    "ROOT", "Cluster", "Event", "Fault", "Host", "Lab", "Node", "Process", "WallClock",
    "enter_sandbox", "get_built_path", "get_child_pids", "get_rollcall_path", "get_site_packages",
    "has_other_users",
]
