"""Fault injection. Each action registers its allowed and required failures with the checker.

An action is a generator of the conditions that it waits for, so that several run concurrently.
"""

from __future__ import annotations

import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from lab import Cluster, Node, Process

from .invariant_checker import InvariantChecker

Condition = Callable[[], bool]
Action = Iterator[Condition]

DEFAULT_TIMEOUT_S = 30


def make_timer(seconds: float) -> Condition:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() >= deadline


@dataclass
class FaultInjector:
    cluster: Cluster
    checker: InvariantChecker
    rng: random.Random
    fail_after_s: float
    stall_after_s: float
    workers: dict[str, Process] = field(default_factory=dict)  # by member name
    unaffected_nodes: Sequence[Node] = ()  # nodes with no fault in this round

    def start_worker(self, node: Node, member: str) -> None:
        name = member.partition("/")[2]
        self.workers[member] = node.spawn("run", "--name", name, "--", "sleep", "infinity")

    def kill_worker(self, node: Node) -> Action:
        member = self.rng.choice(self._get_workers(node))
        self.checker.allow_failures([member], self._get_node_names())
        self._kill_program(member)
        yield self._expect_failures([member])
        yield lambda: not self.workers[member].running
        self.start_worker(node, member)

    def inject_crash(self, node: Node) -> Action:
        """The workers keep running, and the next agent restores them."""
        since = node.kill()
        self.checker.allow_failures([node.name], self._get_node_names())
        yield self._expect_failures([node.name])
        yield from self._restart_agent(node)
        self._allow_if_overdue(self._get_workers(node), since, self.stall_after_s)

    def inject_restart(self, node: Node) -> Action:
        """Kills the agent and restarts it immediately."""
        since = node.kill()
        self.checker.allow_failures([node.name], self._get_node_names())
        self.checker.require_failures([node.name],
                                      (observer.name for observer in self.unaffected_nodes))
        yield from self._restart_agent(node)
        self._allow_if_overdue(self._get_workers(node), since, self.stall_after_s)
        yield self._expect_event("joined", node.name, since)

    def inject_leave(self, node: Node) -> Action:
        since = node.terminate()
        self.checker.allow_failures([node.name], self._get_node_names())
        yield self._expect_failures([node.name], kind="left")
        yield from self._restart_agent(node)
        self._allow_if_overdue(self._get_workers(node), since, self.stall_after_s)

    def inject_power_loss(self, node: Node) -> Action:
        members = self._get_members([node])
        self.checker.allow_failures(members, self._get_node_names())
        with self.cluster.faults.set_link_down(node.host):
            node.kill()
            for member in self._get_workers(node):
                self._kill_program(member)
            yield self._expect_failures(members)
        yield from self._restart_agent(node)
        for member in self._get_workers(node):
            self.start_worker(node, member)

    def inject_short_stall(self, node: Node) -> Action:
        since = node.pause()
        yield make_timer(self.rng.uniform(0, self.stall_after_s / 2))
        node.resume()
        self._allow_if_overdue(self._get_members([node]), since, self.stall_after_s)

    def inject_long_stall(self, node: Node) -> Action:
        self.checker.allow_failures(self._get_members([node]), self._get_node_names())
        node.pause()
        yield self._expect_failures([node.name])
        node.resume()

    def inject_short_link_down(self, node: Node) -> Action:
        with self.cluster.faults.set_link_down(node.host) as fault:
            yield make_timer(self.rng.uniform(0, self.fail_after_s / 2))
        self._allow_if_overdue(self._get_members([node]), fault.since, self.fail_after_s)

    def inject_long_link_down(self, node: Node) -> Action:
        self._allow_across_partition([node], self.cluster.get_nodes_except(node))
        with self.cluster.faults.set_link_down(node.host):
            yield self._expect_failures(self._get_members([node]))

    def inject_partition(self) -> Action:
        """Affects every node, so only packet loss may run concurrently."""
        side = self.rng.sample(self.cluster.nodes, self.rng.randint(2, len(self.cluster) // 2))
        other_side = self.cluster.get_nodes_except(*side)
        with self.cluster.faults.partition_network(*(node.host for node in side)):
            conditions = [self._expect_failures(self._get_members(side), other_side),
                          self._expect_failures(self._get_members(other_side), side)]
            yield from conditions

    def inject_packet_loss(self) -> Action:
        with self.cluster.faults.inject_loss(self.rng.choice([10, 30])):
            yield make_timer(self.rng.uniform(1, 2 * self.fail_after_s))

    def _restart_agent(self, node: Node) -> Action:
        yield lambda: not node.agent.running
        since = time.monotonic()
        # Any node may be down, so use two unaffected nodes as seeds.
        seeds = self.rng.sample(list(self.unaffected_nodes), 2)
        node.start("--join", ",".join(seed.host.get_endpoint() for seed in seeds), watch=False)
        yield lambda: bool(node.get_events("synced", since=since))

    def _kill_program(self, member: str) -> None:
        self.workers[member].signal(signal.SIGKILL, group=True)

    def _expect_failures(self, members: list[str], observers: Sequence[Node] = (),
                         kind: str = "failed") -> Condition:
        """The condition also becomes true on timeout; the checker then reports the observers."""
        observers = observers or self.unaffected_nodes
        self.checker.require_failures(members, (observer.name for observer in observers), kind)
        has_timed_out = make_timer(DEFAULT_TIMEOUT_S + self.stall_after_s)
        return lambda: has_timed_out() or all(observer.view.get(member) not in ("alive", "suspect")
                                              for observer in observers for member in members)

    def _expect_event(self, kind: str, member: str, since: float) -> Condition:
        has_timed_out = make_timer(DEFAULT_TIMEOUT_S)
        return lambda: has_timed_out() or all(n.get_events(kind, member, since)
                                              for n in self.unaffected_nodes)

    def _allow_if_overdue(self, members: list[str], since: float, limit_s: float) -> None:
        """Allows failures if a short fault lasted `limit_s` or more, as on a loaded machine."""
        if time.monotonic() - since >= limit_s:
            self.checker.allow_failures(members, self._get_node_names())

    def _allow_across_partition(self, side: Sequence[Node], other_side: Sequence[Node]) -> None:
        self.checker.allow_failures(self._get_members(side), self._get_node_names())
        self.checker.allow_failures(self._get_members(other_side), (node.name for node in side))

    def _get_workers(self, node: Node) -> list[str]:
        return [member for member in self.workers if member.startswith(node.name + "/")]

    def _get_members(self, nodes: Sequence[Node]) -> list[str]:
        return [member for node in nodes for member in (node.name, *self._get_workers(node))]

    def _get_node_names(self) -> list[str]:
        return [node.name for node in self.cluster]
