"""Starts, controls and monitors each system. All three use encryption."""

from __future__ import annotations

import base64
import functools
import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path

from lab import ROOT, Host, Lab, Process, get_rollcall_path

from .deployment import Command, Deployment, GatedCommand, EventKind


class Rollcall(Deployment):
    """Monitored through `rollcall watch`, so its times include delivery to a subscriber."""

    EVENT_KINDS: dict[str, EventKind] = {
        "joined": "alive", "recovered": "alive", "suspect": "suspect", "failed": "gone",
        "left": "gone", "updated": "tagged", "message": "message"}

    def __init__(self, lab: Lab, flags: str) -> None:
        super().__init__(lab)
        self._flags = flags.split()
        self._watchers: dict[Host, Process] = {}
        for host in self.hosts:
            host.env["ROLLCALL_SOCKET"] = host.directory / "agent.sock"
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.bind(str(host.directory / "notify"))
                descriptor = manager.detach()
            lab.add_reader(descriptor,
                           functools.partial(self._handle_notification, host, descriptor))

    def prepare_agent(self, host: Host) -> GatedCommand:
        if watcher := self._watchers.get(host):
            watcher.on_line = None
            watcher.kill()
        self._watchers[host] = host.start(get_rollcall_path(), "watch", "--json",
                                          on_line=functools.partial(self._handle_line, host))
        return GatedCommand(host, [get_rollcall_path(), "agent", "--name", host.name, "--bind",
                                   host.get_endpoint(),
                                   "--join", self.hosts[0].get_endpoint(), *self._flags],
                            env={"NOTIFY_SOCKET": host.directory / "notify"})

    def get_queries(self) -> dict[str, Command]:
        return {"members": [get_rollcall_path(), "members"],
                "members_json": [get_rollcall_path(), "members", "--json"],
                "status": [get_rollcall_path(), "status"],
                "key_list": [get_rollcall_path(), "key", "list"],
                "wait": [get_rollcall_path(), "wait", "--nodes", len(self.hosts)],
                "ping": [get_rollcall_path(), "ping"],
                "run": [get_rollcall_path(), "run", "--", "true"]}

    def get_tag_command(self, value: str) -> Command:
        return [get_rollcall_path(), "tag", f"round={value}"]

    def get_message_command(self, topic: str) -> Command:
        return [get_rollcall_path(), "send", topic, "abort run 4711"]

    def get_stop_command(self) -> Command:
        return [get_rollcall_path(), "leave", "--all"]

    def _handle_notification(self, host: Host, descriptor: int) -> None:
        if b"READY=1" in os.read(descriptor, 256):
            self.ready_at[host] = time.monotonic()

    def _handle_line(self, host: Host, now: float, line: str) -> None:
        event = json.loads(line)
        if event["event"] == "agent-lost":
            self.views[host].clear()
        elif (event_kind := self.EVENT_KINDS.get(event["event"])) and event.get("kind") != "worker":
            self.record_event(now, host, event_kind,
                              event["topic" if event_kind == "message" else "member"])


class Serf(Deployment):
    """Monitored through its log, so its times exclude delivery to a subscriber."""

    EVENT_KINDS: dict[str, EventKind] = {
        "EventMemberJoin": "alive", "EventMemberFailed": "gone", "EventMemberLeave": "gone",
        "EventMemberUpdate": "tagged", "user-event": "message"}
    EVENT_PATTERN = re.compile(rf"({'|'.join(EVENT_KINDS)}): (\S+)")

    def __init__(self, lab: Lab, profile: str) -> None:
        super().__init__(lab)
        self._config = lab.directory / "serf.json"
        self._config.write_text(json.dumps({
            "profile": profile, "encrypt_key": base64.b64encode(os.urandom(32)).decode(),
            "retry_join": [self.hosts[0].address], "retry_interval": "1s",
            "leave_on_terminate": True}))

    def prepare_agent(self, host: Host) -> GatedCommand:
        return GatedCommand(host,
                            ["serf", "agent", "-config-file", self._config, "-node", host.name,
                             "-bind", host.address],
                            on_line=functools.partial(self._handle_line, host))

    def get_queries(self) -> dict[str, Command]:
        return {"members": ["serf", "members"],
                "members_json": ["serf", "members", "-format=json"],
                "status": ["serf", "info"]}

    def get_tag_command(self, value: str) -> Command:
        return ["serf", "tags", "-set", f"round={value}"]

    def get_message_command(self, topic: str) -> Command:
        return ["serf", "event", "-coalesce=false", topic, "abort run 4711"]

    def _handle_line(self, host: Host, now: float, line: str) -> None:
        if "Serf agent running!" in line:
            self.ready_at[host] = now
        elif match := self.EVENT_PATTERN.search(line):
            self.record_event(now, host, self.EVENT_KINDS[match[1]], match[2])


class Memberlist(Deployment):
    """Monitored through the library's callbacks."""

    def __init__(self, lab: Lab, probe_interval: str) -> None:
        super().__init__(lab)
        self._probe_interval = probe_interval
        self._program = lab.directory / "memberlist_peer"
        subprocess.run(
            ["go", "build", "-o", self._program, Path(__file__).with_name("memberlist_peer.go")],
            env=os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode",
                              "GOCACHE": str((ROOT / "bazel-out").resolve() / "go-cache")},
            check=True)

    def prepare_agent(self, host: Host) -> GatedCommand:
        return GatedCommand(host, [self._program, host.name, host.address, self.hosts[0].address,
                                   self._probe_interval],
                            on_line=functools.partial(self._handle_line, host))

    def _handle_line(self, host: Host, now: float, line: str) -> None:
        if line == "ready":
            self.ready_at[host] = now
        else:
            state, name = line.split()
            self.record_event(now, host, "alive" if state == "alive" else "gone", name)


def create_deployment(system: str, lab: Lab) -> Deployment:
    """`system` is `rollcall`, `rollcall:FLAGS`, `serf:PROFILE` or `memberlist:PROBE_INTERVAL`."""
    name, _, setting = system.partition(":")
    if name == "rollcall":
        return Rollcall(lab, setting)
    return Serf(lab, setting or "lan") if name == "serf" else Memberlist(lab, setting or "1s")
