"""One membership system deployed on every lab host, and the events that its members report."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal

from lab import Host, Lab, Process
from lab.host import Argument, Environment
from lab.process import LineHandler

EventKind = Literal["alive", "suspect", "gone", "tagged", "message"]
Command = Sequence[Argument]


class GatedCommand:
    """A command that blocks on its host until release(), so that timings exclude nsenter."""

    def __init__(self, host: Host, command: Command, env: Environment | None = None,
                 on_line: LineHandler | None = None, quiet: bool = False) -> None:
        read_fd, self._write_fd = os.pipe()
        script = 'echo held >&2; read -r _; exec "$@"' + (" >/dev/null" if quiet else "")
        self.process = host.start("sh", "-c", script, "sh", *command, env=env, stdin=read_fd,
                                  on_line=on_line)
        os.close(read_fd)

    def release(self) -> float:
        """Returns the time just before the program is executed."""
        self.process.wait_for_output("held", timeout=60)
        now = time.monotonic()
        os.close(self._write_fd)
        return now


class Deployment(ABC):
    """Every member uses the first host as its seed."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.hosts = lab.hosts
        self.agents: dict[Host, Process] = {}
        self.ready_at: dict[Host, float] = {}
        self.views: dict[Host, set[str]] = {}
        self.failures: list[tuple[float, Host, str]] = []  # time, observer, member
        # The time of each observer's last report, by event kind and member or topic.
        self.reports: dict[tuple[EventKind, str], dict[Host, float]] = {}
        self.view_changed_at = 0.0
        self.last_start = 0.0

    @abstractmethod
    def prepare_agent(self, host: Host) -> GatedCommand:
        """Prepares an agent that reports to record_event() and sets `ready_at` when ready."""

    def get_queries(self) -> dict[str, Command]:
        """Returns the commands that query the local agent, by metric name."""
        return {}

    def get_tag_command(self, value: str) -> Command | None:
        return None

    def get_message_command(self, topic: str) -> Command | None:
        return None

    def get_stop_command(self) -> Command | None:
        return None

    def start(self, *hosts: Host) -> None:
        gated_agents = {host: self.prepare_agent(host) for host in hosts}
        for host, agent in gated_agents.items():
            agent.process.wait_for_output("held", timeout=60)
            self.agents[host], self.views[host] = agent.process, set()
            self.ready_at.pop(host, None)
        for agent in gated_agents.values():
            self.last_start = agent.release()

    def record_event(self, now: float, observer: Host, event_kind: EventKind, subject: str) -> None:
        self.reports.setdefault((event_kind, subject), {})[observer] = now
        view = self.views[observer]
        if event_kind == "alive" and subject not in view:
            view.add(subject)
            self.view_changed_at = now
        elif event_kind == "gone" and subject in view:
            view.remove(subject)
            self.failures.append((now, observer, subject))

    def is_converged(self) -> bool:
        return all(len(view) == len(self.hosts) for view in self.views.values())

    def make_report_condition(self, event_kind: EventKind, subject: str, observers: Sequence[Host],
                              since: float) -> Callable[[], float | None]:
        """Returns a condition: the latest report time once all `observers` have reported."""
        times = self.reports.setdefault((event_kind, subject), {})
        pending = list(observers)

        def get_last_report_time() -> float | None:
            while pending and times.get(pending[-1], 0) >= since:
                pending.pop()
            return None if pending else max(times[observer] for observer in observers)

        return get_last_report_time
