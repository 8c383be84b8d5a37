"""Ends a torchrun rendezvous that cannot complete, with an error that names the cause."""

from __future__ import annotations

import collections
import contextlib
import logging
import time

import rollcall

from ._agent import Agent

_STATUS_INTERVAL_S = 1.0
_TAG_TIMEOUT_S = 2.0
_TAG_POLL_INTERVAL_S = 0.01
_CONFIGURATION_PROBLEMS = ("other-key", "other-cluster", "other-version")
_SEED_PROBLEMS = ("silent-seed", "unresolved")

_logger = logging.getLogger("rollcall.torch")


class JoinMonitor:
    def __init__(self, agent: Agent, group: str, nnodes: str, min_nodes: int, timeout_s: float,
                 has_started: bool) -> None:
        self._agent = agent
        self._group = group
        self._nnodes = nnodes
        self._min_nodes = min_nodes
        self._timeout_s = timeout_s
        self._has_started = has_started
        self._next_status_time = time.monotonic() + min(_STATUS_INTERVAL_S, timeout_s / 2)
        self._configuration_error = ""  # kept, since the misconfigured node may exit first
        self._seed_error = ""
        self.restart_timeout()

    def restart_timeout(self) -> None:
        self._deadline = time.monotonic() + self._timeout_s

    def check_nnodes(self, client: rollcall.Client) -> set[int]:
        """Raises unless most nodes have this one's --nnodes. Returns the handles in the view."""
        members = [member for member in client.get_members() if member.group == self._group]
        peers = [member for member in members
                 if not member.state.is_gone and member.handle != client.handle]
        counts = collections.Counter(member.tags.get("nnodes") for member in peers)
        same_count = 1 + counts.pop(self._nnodes, 0)
        for nnodes, count in counts.most_common(1):
            node = next(member.node for member in peers if member.tags.get("nnodes") == nnodes)
            self._configuration_error = (f"this node has --nnodes {self._nnodes}, and {node} has "
                                         f"--nnodes {nnodes}; give every node the same")
            if count >= same_count and not self._has_started:
                raise rollcall.SizeConflictError(self._configuration_error)
        return {member.handle for member in members}

    def wait_for_tags(self, client: rollcall.Client, epoch: rollcall.Epoch) -> None:
        """Calls check_nnodes() until the view has all of `epoch`, which the log delivers first."""
        deadline = time.monotonic() + _TAG_TIMEOUT_S
        handles = {member.handle for member in epoch.members}
        while not handles <= self.check_nnodes(client) and time.monotonic() < deadline:
            time.sleep(_TAG_POLL_INTERVAL_S)

    def check_progress(self, client: rollcall.Client, epoch: rollcall.Epoch | None,
                       error: rollcall.Error | None) -> None:
        """`epoch` is the latest, and `error` is that of the round in progress."""
        now = time.monotonic()
        if now >= min(self._next_status_time, self._deadline):
            self._next_status_time = now + _STATUS_INTERVAL_S
            with contextlib.suppress(rollcall.NoAgentError, rollcall.TimeoutError):
                self.check_nnodes(client)
                self._read_problems()
        if now < self._deadline:
            return
        if self._configuration_error:
            cause = self._configuration_error
        elif isinstance(error, rollcall.NoQuorumError):
            cause = (f"too few nodes for the quorum of --nnodes {self._nnodes}; {error}"
                     f"{self._seed_error}")
        elif epoch is not None and len(epoch.members) < self._min_nodes:
            cause = (f"too few nodes: {len(epoch.members)} joined, and --nnodes {self._nnodes} "
                     f"requires {self._min_nodes}; start torchrun on more")
        else:
            cause = str(error or "this node has no quorum; see 'rollcall status'")
        raise rollcall.TimeoutError(f"no rendezvous after {self._timeout_s:g} s: {cause}")

    def _read_problems(self) -> None:
        self._seed_error = ""
        for problem in self._agent.get_status()["problems"]:
            if problem["kind"] in _SEED_PROBLEMS:
                self._seed_error = f" ({problem['text']})"
            elif problem["kind"] in _CONFIGURATION_PROBLEMS and not self._configuration_error:
                self._configuration_error = problem["text"]
                if problem["kind"] == "other-cluster":
                    self._configuration_error += " (--rdzv-id and --rdzv-endpoint set the name)"
                _logger.warning("%s", self._configuration_error)
