"""One rollcall agent per lab host, monitored through `rollcall watch --json`."""

from __future__ import annotations

import json
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .host import Argument, Environment, Host
from .lab import Lab
from .process import DEFAULT_TIMEOUT_S, Process
from .programs import get_rollcall_path

_REPEATABLE_OPTIONS = ("--hostfile", "--iface", "--join", "--tag")
_STATE_AFTER_EVENT = {"joined": "alive", "cleared": "alive", "recovered": "alive",
                      "suspect": "suspect",
                      "failed": "failed", "left": "left"}


def _remove_options(arguments: Sequence[Argument], overrides: Sequence[Argument]) -> list[Argument]:
    """Returns `arguments` without the options in `overrides`, unless they are repeatable."""
    kept = []
    is_overridden = False
    for argument in arguments:
        if str(argument).startswith("--"):
            is_overridden = argument in overrides and argument not in _REPEATABLE_OPTIONS
        if not is_overridden:
            kept.append(argument)
    return kept


@dataclass(frozen=True)
class Event:
    """One line of `watch`. `event["reason"]` reads a field."""

    time: float  # time.monotonic() when the line was read
    observer: str
    kind: str
    member: str | None
    in_snapshot: bool  # precedes `synced`: the first view, or changes missed since
    fields: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]


class Node:
    """The agent of one host. Methods that send a signal return the time just before it."""

    agent: Process
    watcher: Process

    def __init__(self, host: Host, seed: Host, flags: Sequence[Argument]) -> None:
        self.host = host
        self.name = host.name
        self.socket = host.directory / "agent.sock"
        self.flags = list(flags)
        self.history: list[Event] = []
        self.view: dict[str, str] = {}  # each member's state
        self.live_nodes: set[str] = set()  # the nodes in the view that are alive or suspect
        self.synced = False
        self._seed = seed
        host.env["ROLLCALL_SOCKET"] = self.socket

    def __repr__(self) -> str:
        return self.name

    def start(self, *flags: Argument, env: Environment | None = None, watch: bool = True) -> None:
        """Starts the agent and a watcher. `flags` override the node's own, and the defaults."""
        arguments = [*_remove_options(self.flags, flags), *flags]
        defaults = {"--name": self.name, "--bind": self.host.get_endpoint(),
                    "--join": self._seed.get_endpoint()}
        for flag, value in defaults.items():
            if flag not in arguments:
                arguments += [flag, value]
        self.agent = self.spawn("agent", *arguments, env=env)
        if watch:
            self.start_watcher()

    def start_watcher(self) -> None:
        """Starts a new watcher, replacing any previous one."""
        if hasattr(self, "watcher"):
            self.watcher.on_line = None
            self.watcher.kill()
        self._reset_view()
        self.watcher = self.host.start(get_rollcall_path(), "watch", "--json",
                                       on_line=self._handle_line)

    def kill(self) -> float:
        return self.agent.kill()

    def terminate(self) -> float:
        return self.agent.terminate()

    def pause(self) -> float:
        return self.agent.signal(signal.SIGSTOP, group=True)

    def resume(self) -> float:
        return self.agent.signal(signal.SIGCONT, group=True)

    def restart(self, *flags: Argument, env: Environment | None = None) -> None:
        """Kills the agent if it is running, and starts a new one."""
        self.kill()
        self.agent.wait()
        self.start(*flags, env=env)

    def spawn(self, *arguments: Argument, env: Environment | None = None) -> Process:
        """Starts `rollcall ARGUMENTS` on this host."""
        return self.host.start(get_rollcall_path(), *arguments, env=env)

    def run(self, *arguments: Argument, env: Environment | None = None, check: bool = True,
            timeout: float = DEFAULT_TIMEOUT_S) -> Process:
        """Runs `rollcall ARGUMENTS` on this host and waits for it to exit."""
        return self.host.run(get_rollcall_path(), *arguments, env=env, check=check, timeout=timeout)

    def run_json(self, *arguments: Argument) -> Any:
        return json.loads(self.run(*arguments, "--json").stdout)

    def get_members(self) -> dict[str, dict[str, Any]]:
        return {member["member"]: member for member in self.run_json("members")["members"]}

    def get_events(self, kind: str | None = None, member: str | None = None,
                   since: float = 0) -> list[Event]:
        return [event for event in self.history if event.time >= since
                and kind in (None, event.kind) and member in (None, event.member)]

    def _reset_view(self) -> None:
        self.view, self.live_nodes, self.synced = {}, set(), False

    def _handle_line(self, now: float, line: str) -> None:
        fields = json.loads(line)
        kind, member = fields["event"], fields.get("member")
        self.history.append(Event(now, self.name, kind, member, not self.synced, fields))
        if kind == "synced":
            self.synced = True
        elif kind in ("agent-lost", "gap"):
            self.synced = False
        elif state := _STATE_AFTER_EVENT.get(kind):
            self.view[member] = state
            if fields["kind"] == "node":
                (self.live_nodes.add if state in ("alive", "suspect")
                 else self.live_nodes.discard)(member)


class Cluster:
    """A sequence of nodes. Each gets `flags` and uses the first as its seed."""

    def __init__(self, lab: Lab, *flags: Argument) -> None:
        self.lab = lab
        self.faults = lab.faults
        self.nodes = [Node(host, lab.hosts[0], flags) for host in lab.hosts]

    def __getitem__(self, index: int) -> Node:
        return self.nodes[index]

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def get_nodes_except(self, *nodes: Node) -> list[Node]:
        return [node for node in self.nodes if node not in nodes]

    def start_and_converge(self) -> None:
        for node in self.nodes:
            node.start()
        self.wait_for_convergence()

    def get_events(self, kind: str | None = None, member: str | None = None,
                   since: float = 0) -> list[Event]:
        return [event for node in self.nodes for event in node.get_events(kind, member, since)]

    def wait_for_convergence(self, nodes: Sequence[Node] | None = None,
                             timeout: float = DEFAULT_TIMEOUT_S) -> None:
        """Waits until each of `nodes` (default: all) has exactly `nodes` alive in its view."""
        group = nodes or self.nodes
        names = {node.name for node in group}

        def is_converged(node: Node) -> bool:
            return (node.synced and node.live_nodes == names
                    and all(node.view[name] == "alive" for name in names))

        self.lab.wait_until(
            lambda: all(map(is_converged, group)),
            lambda: f"convergence of {group}, but "
                    f"{[(n, n.view) for n in group if not is_converged(n)][:4]}",
            timeout)

    def wait_for_event(self, kind: str, member: str | None, observers: Sequence[Node],
                       since: float = 0,
                       timeout: float = DEFAULT_TIMEOUT_S) -> list[Event]:
        """Waits until all `observers` report the event. Returns the first match of each."""
        pending = list(observers)

        def have_all_reported() -> bool:
            while pending and pending[-1].get_events(kind, member, since):
                pending.pop()
            return not pending

        self.lab.wait_until(
            have_all_reported,
            lambda: f"{kind} {member} at "
                    f"{[n for n in observers if not n.get_events(kind, member, since)]}",
            timeout)
        return [node.get_events(kind, member, since)[0] for node in observers]
