"""Benchmark scenarios. A latency lasts until the last member reports, and is infinite on timeout.
Each scenario starts with a converged cluster, and all but the last try to restore convergence."""

from __future__ import annotations

import math
import os
import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lab import Host, Lab, Process, get_child_pids

from .deployment import Command, Deployment, GatedCommand, EventKind

Metrics = dict[str, float]

LINK_DOWN_S = 10
STALL_S = 3
LOSS_PERCENT = 30
GRACE_PERIOD_S = 2  # a false failure may be reported after the fault is reverted
WARM_UP_S = 3


@dataclass
class ScenarioRunner:
    deployment: Deployment
    duration_s: float  # of `idle` and `loss`
    timeout_s: float

    def measure_formation(self) -> Metrics:
        """Starts all hosts together; time from the last start to convergence."""
        self.deployment.start(*self.deployment.hosts)
        metrics = {"form_ms": self._measure_convergence(self.deployment.last_start)}
        self.deployment.lab.record_for(WARM_UP_S)
        return metrics

    def measure_idle(self) -> Metrics:
        """Resource usage of one member, including its threads and child processes."""
        self.deployment.lab.record_for(GRACE_PERIOD_S)
        return measure_usage(self.deployment.lab, list(self.deployment.agents.values()),
                             self.duration_s)

    def measure_crash(self) -> Metrics:
        """SIGKILL to an agent, whose host stays up."""
        victim = self._choose_host()
        metrics = {"crash_ms": self._measure_dissemination("gone", victim,
                                                           self.deployment.agents[victim].kill())}
        self._restart_agent(victim)
        return metrics

    def measure_power(self) -> Metrics:
        """Permanent host loss: the link goes down before the agent is killed."""
        victim = self._choose_host()
        with self.deployment.lab.faults.set_link_down(victim) as fault:
            self.deployment.agents[victim].kill()
            metrics = {"power_ms": self._measure_dissemination("gone", victim, fault.since)}
        if ("suspect", victim.name) in self.deployment.reports:
            # An observer that receives the verdict first never reports the suspicion.
            suspected, gone = (self.deployment.reports[event_kind, victim.name]
                               for event_kind in _FAILURE_KINDS)
            metrics["power_suspect_ms"] = 1000 * max(
                min((t for t in (suspected.get(host, 0), gone.get(host, 0)) if t >= fault.since),
                    default=math.inf) - fault.since for host in self._get_other_hosts(victim))
        self._restart_agent(victim)
        return metrics

    def measure_leave(self) -> Metrics:
        """SIGTERM to an agent, then a restart; time to readiness and to convergence."""
        victim = self._choose_host()
        leave_ms = self._measure_dissemination("gone", victim,
                                               self.deployment.agents[victim].terminate())
        join_ms = self._restart_agent(victim)
        ready_at = self.deployment.ready_at.get(victim, math.inf)
        return {"leave_ms": leave_ms, "ready_ms": 1000 * (ready_at - self.deployment.last_start),
                "join_ms": join_ms}

    def measure_cable(self) -> Metrics:
        """A running host's link is down for 10 s; time from link up to convergence."""
        victim = self._choose_host()
        fault = self.deployment.lab.faults.set_link_down(victim)
        self.deployment.lab.record_for(LINK_DOWN_S)
        heal_ms = self._measure_convergence(fault.revert())
        return {"heal_ms": heal_ms,
                "heal_bystanders_dead": self._count_false_failures(fault.since, victim)}

    def measure_stall(self) -> Metrics:
        """An agent is stopped for 3 s."""
        agent = self.deployment.agents[self._choose_host()]
        since = agent.signal(signal.SIGSTOP, group=True)
        self.deployment.lab.record_for(STALL_S)
        agent.signal(signal.SIGCONT, group=True)
        return {"stall_false_dead": self._count_false_failures(since)}

    def measure_loss(self) -> Metrics:
        """The switch drops 30% of all IP packets."""
        lab = self.deployment.lab
        frames_before, _ = lab.switch.get_traffic_totals()
        with lab.faults.inject_loss(LOSS_PERCENT) as fault:
            lab.record_for(self.duration_s)
        frame_count = lab.switch.get_traffic_totals()[0] - frames_before
        return {"loss_frames_per_s": frame_count / self.duration_s / len(self.deployment.hosts),
                "loss_false_dead": self._count_false_failures(fault.since)}

    def measure_tag(self) -> Metrics:
        """Propagation time from the start of the command that changes a tag."""
        host = self._choose_host()
        return self._measure_command("tag_ms", host,
                                     self.deployment.get_tag_command(_generate_token()), "tagged",
                                     host.name)

    def measure_message(self) -> Metrics:
        """Delivery time from the start of the command that sends a message."""
        topic = _generate_token()
        return self._measure_command("message_ms", self._choose_host(),
                                     self.deployment.get_message_command(topic),
                                     "message", topic)

    def measure_subcommands(self) -> Metrics:
        """Run time of the commands that query the local agent."""
        metrics = {}
        for name, command in self.deployment.get_queries().items():
            gated = GatedCommand(random.choice(self.deployment.hosts), command)
            since = gated.release()
            status = gated.process.wait(self.timeout_s)
            metrics[f"{name}_ms"] = 1000 * (time.monotonic() - since) if status == 0 else math.inf
        return metrics

    def measure_stop(self) -> Metrics:
        """Time to the last exit, after SIGTERM to all agents and after the stop command."""
        since = min(agent.terminate() for agent in self.deployment.agents.values())
        metrics = {"stop_all_ms": self._measure_shutdown(since)}
        if command := self.deployment.get_stop_command():
            self.measure_formation()
            since = GatedCommand(self._choose_host(), command).release()
            metrics["leave_all_ms"] = self._measure_shutdown(since)
        return metrics

    def _choose_host(self) -> Host:
        """Returns a random host other than the seed, after a delay that randomizes timer phase."""
        self.deployment.lab.record_for(1 + random.random())
        return random.choice(self.deployment.hosts[1:])

    def _get_other_hosts(self, host: Host) -> list[Host]:
        return [other for other in self.deployment.hosts if other is not host]

    def _measure_ms(self, get_time: Callable[[], float | None], since: float) -> float:
        end_time = self.deployment.lab.poll_until(self.timeout_s, get_time)
        return math.inf if end_time is None else 1000 * max(0, end_time - since)

    def _measure_dissemination(self, event_kind: EventKind, host: Host, since: float) -> float:
        return self._measure_ms(self.deployment.make_report_condition(
            event_kind, host.name, self._get_other_hosts(host), since),
                                since)

    def _measure_convergence(self, since: float) -> float:
        return self._measure_ms(
            lambda: self.deployment.view_changed_at if self.deployment.is_converged()
            else None, since)

    def _measure_shutdown(self, since: float) -> float:
        agents = self.deployment.agents.values()
        return self._measure_ms(
            lambda: None if any(agent.running for agent in agents) else time.monotonic(), since)

    def _restart_agent(self, host: Host) -> float:
        self.deployment.agents[host].kill()
        self.deployment.agents[host].wait()
        self.deployment.start(host)
        return self._measure_convergence(self.deployment.last_start)

    def _count_false_failures(self, since: float, disconnected: Host | None = None) -> int:
        """Counts running members reported as failed, ignoring reports by or of `disconnected`."""
        self.deployment.lab.record_for(GRACE_PERIOD_S)
        return len({name for timestamp, observer, name in self.deployment.failures
                    if timestamp >= since
                    and not (disconnected and disconnected.name in (observer.name, name))})

    def _measure_command(self, metric: str, host: Host, command: Command | None,
                         event_kind: EventKind,
                         subject: str) -> Metrics:
        if not command:
            return {}
        since = GatedCommand(host, command).release()
        return {metric: self._measure_ms(
            self.deployment.make_report_condition(event_kind, subject, self._get_other_hosts(host),
                                                  since), since)}


_FAILURE_KINDS: tuple[EventKind, EventKind] = ("suspect", "gone")

# In execution order: least disruptive first.
SCENARIOS: dict[str, Callable[[ScenarioRunner], Metrics]] = {
    scenario.__name__.removeprefix("measure_"): scenario for scenario in (
        ScenarioRunner.measure_idle, ScenarioRunner.measure_crash,
        ScenarioRunner.measure_subcommands, ScenarioRunner.measure_tag,
        ScenarioRunner.measure_message, ScenarioRunner.measure_leave, ScenarioRunner.measure_power,
        ScenarioRunner.measure_stall, ScenarioRunner.measure_cable, ScenarioRunner.measure_loss,
        ScenarioRunner.measure_stop)}


def measure_usage(lab: Lab, agents: list[Process], duration_s: float) -> Metrics:
    """Returns the mean resource usage of `agents` over `duration_s`."""
    host_count = len(agents)
    processes = [p for agent in agents for p in _get_process_tree(agent.pid)]

    def read_totals() -> list[float]:
        cpu_ns = sum(int(stat.read_text().split()[0])
                     for process in processes for stat in process.glob("task/*/schedstat"))
        return [time.monotonic(), cpu_ns, *lab.switch.get_traffic_totals()]

    before = read_totals()
    lab.record_for(duration_s)
    seconds, cpu_ns, frame_count, byte_count = (late - early
                                                for early, late in zip(before, read_totals()))
    page_count = sum(int((process / "statm").read_text().split()[1]) for process in processes)
    return {"idle_cpu_percent": 100 * cpu_ns / 1e9 / seconds / host_count,
            "idle_frames_per_s": frame_count / seconds / host_count,
            "idle_bytes_per_s": byte_count / seconds / host_count,
            "idle_resident_mb": page_count * os.sysconf("SC_PAGESIZE") / 1e6 / host_count}


def _generate_token() -> str:
    return os.urandom(4).hex()


def _get_process_tree(pid: int) -> list[Path]:
    """Returns the /proc directories of `pid` and its descendants."""
    return [Path(f"/proc/{pid}"),
            *(path for child in get_child_pids(pid) for path in _get_process_tree(child))]
