"""The rendezvous of torchrun's agents, without torch. Each is one member of a rollcall group."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from dataclasses import dataclass
from typing import Callable

import rollcall

from ._agent import Agent
from ._join_monitor import JoinMonitor
from ._rounds import (POLL_INTERVAL_S, TORCHRUN_TAG, EpochMonitor, Round, Rounds, Vote,
                      fetch_members, get_finish_count, get_host, poll_epoch, publish_finish_count)

# For a round during which workers run, or which precedes an exit.
_VOTE_TIMEOUT_S = 5.0
_ADMISSION_TIMEOUT_S = 0.5
_SUSPICION_TIMEOUT_S = 60.0
_LINGER_S = 0.3  # lets the other nodes learn the last round's result from this node's agent


class JobEnded(rollcall.Error):
    def __init__(self, message: str, is_success: bool) -> None:
        super().__init__(message)
        self.is_success = is_success


class _RoundAbandoned(Exception):
    pass


@dataclass(frozen=True)
class Settings:
    run_id: str
    min_nodes: int
    max_nodes: int
    local_addr: str | None = None
    join_timeout_s: float = 900
    last_call_timeout_s: float = 5

    @property
    def group(self) -> str:
        return f"torchrun-{self.run_id}"

    @property
    def elastic_group(self) -> str:
        return f"{self.group}.workers"

    @property
    def nnodes(self) -> str:
        return f"{self.min_nodes}:{self.max_nodes}"


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    store_host: str
    store_port: int


def select_members(epoch: rollcall.Epoch, max_nodes: int) -> list[rollcall.EpochMember]:
    """Returns the members that run workers, in rank order. A new member displaces none."""
    oldest = sorted(epoch.members, key=lambda member: (member.since_epoch, member.rank))
    return sorted(oldest[:max_nodes], key=lambda member: member.rank)


class Rendezvous:
    def __init__(self, agent: Agent, settings: Settings) -> None:
        self._agent = agent
        self._settings = settings
        self._outage_timeout_s: float = agent.get_status()["timers"]["fail_after_ms"] / 1000
        self._serial_numbers = itertools.count()
        self._rounds = Rounds(rollcall.Client(agent.socket_path))
        self._monitor: EpochMonitor | None = None  # while the other nodes assume that workers run
        self._members: list[rollcall.EpochMember] = []
        self._has_started = False
        self._has_aborted_peer = False
        self._is_finished = False  # the workers of some node have succeeded
        self._is_closed = False

    @property
    def _client(self) -> rollcall.Client:
        return self._rounds.client

    def join_world(self, open_store: Callable[[], int]) -> World:
        """Waits for an epoch that selects this node. `open_store` returns an unused store's port.

        It is called at the nodes that may get rank 0, perhaps repeatedly.
        """
        settings = self._settings
        join_monitor = JoinMonitor(self._agent, settings.group, settings.nnodes,
                                   settings.min_nodes, settings.join_timeout_s, self._has_started)
        if self._client.handle is None:
            join_monitor.check_nnodes(self._client)
            self._register_member(self._client)
        self._leave_world()
        last_call_deadline = float("inf")

        def check_progress() -> None:
            epoch = poll_epoch(self._client)
            is_available = epoch is not None and epoch.state != rollcall.EpochState.BLOCKED
            if epoch and self._has_aborted_peer and (
                    not is_available or len(epoch.members) < settings.min_nodes):
                raise JobEnded("the workers of another node failed, and too few nodes remain for "
                               f"--nnodes {settings.nnodes}; see that node's log", False)
            if epoch and is_available and self._find_rank(epoch) is None:
                join_monitor.restart_timeout()
            join_monitor.check_progress(self._client, epoch, self._rounds.last_error)

        while not self._is_finished:
            previous = self._rounds.previous_epoch
            votes = self._get_elastic_vote()
            if self._has_started:
                votes |= Vote.STARTED
            elif time.monotonic() < last_call_deadline:
                votes |= Vote.LAST_CALL
            if previous is not None and not self._has_started:
                join_monitor.wait_for_tags(self._client, previous)
            port = open_store() if previous and self._find_rank(previous) == 0 else 0
            result = self._run_round(votes, port, check_progress)
            rank = self._find_rank(result.epoch)
            if self._is_finished or not result.is_stable or rank is None:
                continue
            members = select_members(result.epoch, settings.max_nodes)
            if Vote.ELASTIC in result.votes:
                self._enter_world(result.epoch)
                return World(0, 1, "localhost", open_store())
            if len(members) < settings.min_nodes:
                last_call_deadline = float("inf")
                while self._client.get_epoch_number() <= result.epoch.number:
                    self._wait_for_epoch(result.epoch, check_progress)
            elif (len(members) == settings.max_nodes or Vote.STARTED in result.votes
                  or Vote.LAST_CALL not in result.votes):
                self._enter_world(result.epoch)
                return World(rank, len(members), self._get_address(members[0]), result.store_port)
            else:
                join_monitor.restart_timeout()
                last_call_deadline = min(last_call_deadline,
                                         time.monotonic() + settings.last_call_timeout_s)
                self._wait_for_epoch(result.epoch, check_progress)
        raise JobEnded("the job has finished on other nodes", is_success=not self._has_started)

    def wait_for_world_end(self, timeout_s: float) -> bool:
        return self._monitor is None or self._monitor.wait_for_end(timeout_s)

    def create_monitor(self) -> EpochMonitor:
        """Returns a monitor of the current world, for another thread."""
        return self._create_monitor(self._epoch)

    def should_restart(self) -> bool:
        """Returns whether the running workers must be stopped, for a call of join_world()."""
        if not self.wait_for_world_end(0):
            return False
        self._update_finished()
        # The round comes first: a restart would destroy the work of a job that is finishing.
        votes = Vote.UNFINISHED | self._get_elastic_vote()
        check_limit = self._create_round_limit(_VOTE_TIMEOUT_S)
        is_displaced = False

        def check_progress() -> None:
            nonlocal is_displaced
            epoch = poll_epoch(self._client)
            is_displaced = epoch is not None and self._find_rank(epoch) is None
            if is_displaced:
                raise _RoundAbandoned
            check_limit()

        self._rounds.previous_epoch = None
        with contextlib.suppress(_RoundAbandoned):
            while True:
                result = self._run_round(votes, 0, check_progress)
                votes |= result.votes & (Vote.ELASTIC | Vote.FINISHED)
                is_displaced = self._find_rank(result.epoch) is None
                if is_displaced or not (self._is_finished or Vote.ELASTIC in votes):
                    break
                if result.is_stable:
                    self._enter_world(result.epoch)
                    break
        if not is_displaced and (self._is_finished or Vote.ELASTIC in votes):
            return False
        if self._rounds.previous_epoch is not None:  # every node has voted, and so restarts
            self._monitor = None
        return True

    def is_failure_remote(self, timeout_s: float) -> bool:
        """Returns whether the loss of another node explains a local worker's failure.

        A collective fails before the epoch arrives, so this waits for one: for `timeout_s`, and
        then while a node is suspect.
        """
        start = time.monotonic()
        self._update_finished()
        while not self._is_finished and not self._get_elastic_vote():
            if self.wait_for_world_end(min(timeout_s, POLL_INTERVAL_S)):
                return True
            are_alive = all(self._client.check(member.handle) == rollcall.State.ALIVE
                            for member in self._members)
            if (len(self._members) == 1 or time.monotonic() - start
                    >= (timeout_s if are_alive else _SUSPICION_TIMEOUT_S)):
                break
        self._leave_world()  # now, so that the other nodes' failures count as remote
        return False

    def wait_for_finish(self, timeout_s: float) -> None:
        """Announces the local workers' success, and waits for that of all nodes."""
        check_progress = self._create_round_limit(timeout_s)
        self._rounds.previous_epoch = None
        self._is_finished = True
        publish_finish_count(self._client, 1)
        with contextlib.suppress(_RoundAbandoned):
            while True:
                result = self._run_round(Vote.FINISHED, 0, check_progress)
                if result.is_stable and Vote.UNFINISHED not in result.votes:
                    break

    def announce_abort(self) -> None:
        """Tells the other nodes not to wait for this one's return, unless the job has finished."""
        if self._has_started and not self._is_finished and not self._is_closed:
            with contextlib.suppress(_RoundAbandoned, rollcall.Error):
                self._leave_world()
                self._run_round(Vote.ABORTED | Vote.VETO, 0,
                                self._create_round_limit(_VOTE_TIMEOUT_S))

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        with contextlib.suppress(rollcall.Error):
            self._client.leave()
            time.sleep(_LINGER_S)
        self._client.close()
        self._agent.stop(self._is_finished)

    def _register_member(self, client: rollcall.Client) -> None:
        tags = {"nnodes": self._settings.nnodes}
        if self._settings.local_addr:
            tags["address"] = self._settings.local_addr
        client.register(name=f"torchrun.{os.getpid()}.{next(self._serial_numbers)}",
                        group=self._settings.group, rank=rollcall.NO_RANK, tags=tags)

    def _enter_world(self, epoch: rollcall.Epoch) -> None:
        self._epoch = epoch
        self._members = select_members(epoch, self._settings.max_nodes)
        self._monitor = self._create_monitor(epoch)
        self._has_started, self._has_aborted_peer = True, False
        self._agent.save_peers(member.address for member in epoch.members)

    def _create_monitor(self, epoch: rollcall.Epoch) -> EpochMonitor:
        max_nodes = self._settings.max_nodes
        members = select_members(epoch, max_nodes)
        # In a smaller world, another node may have reacted to an epoch that this one has skipped.
        return EpochMonitor(self._client, epoch, self._outage_timeout_s, lambda later: (
            len(members) == max_nodes and select_members(later, max_nodes) == members))

    def _leave_world(self) -> None:
        """Ensures that an epoch ends the world, by replacing this node's member if necessary."""
        monitor, self._monitor = self._monitor, None
        if monitor is None:
            return
        self._rounds.previous_epoch = None
        if not (monitor.wait_for_end(0) and monitor.is_replaced):
            client = rollcall.Client(self._agent.socket_path)
            self._register_member(client)
            poll_epoch(client, 0, _ADMISSION_TIMEOUT_S)  # no epoch in between lacks this node
            with self._client:
                self._client.leave()
            self._rounds = Rounds(client)

    def _run_round(self, votes: Vote, port: int, on_wait: Callable[[], None]) -> Round:
        result = self._rounds.run_round(votes, port, on_wait)
        self._is_finished |= Vote.FINISHED in result.votes
        self._has_aborted_peer |= Vote.ABORTED in result.votes
        return result

    def _update_finished(self) -> None:
        """A node that has finished waits only for torchrun's exit barrier, and then leaves."""
        handles = {member.handle for member in self._members}
        self._is_finished |= get_finish_count(self._client, handles) > 0

    def _create_round_limit(self, timeout_s: float) -> Callable[[], None]:
        """Returns a callback that abandons a round after `timeout_s`, or without a quorum."""
        deadline = time.monotonic() + timeout_s

        def check_limit() -> None:
            if (isinstance(self._rounds.last_error, rollcall.NoQuorumError)
                    or time.monotonic() > deadline):
                raise _RoundAbandoned

        return check_limit

    def _wait_for_epoch(self, epoch: rollcall.Epoch, on_wait: Callable[[], None]) -> None:
        if poll_epoch(self._client, epoch.number, POLL_INTERVAL_S) is None:
            on_wait()

    def _find_rank(self, epoch: rollcall.Epoch) -> int | None:
        handles = [member.handle for member in select_members(epoch, self._settings.max_nodes)]
        handle = self._client.handle
        return handles.index(handle) if handle in handles else None

    def _get_address(self, member: rollcall.EpochMember) -> str:
        with contextlib.suppress(rollcall.NoAgentError, rollcall.TimeoutError):
            record = self._client.get_member(member.name)
            if record is not None and "address" in record.tags:
                return record.tags["address"]
        return get_host(member.address)

    def _get_elastic_vote(self) -> Vote:
        is_elastic = any(member.tags.get(TORCHRUN_TAG) == self._settings.elastic_group
                         and not member.state.is_gone for member in fetch_members(self._client))
        return Vote.ELASTIC if is_elastic else Vote.NONE
