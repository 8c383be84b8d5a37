"""A training process's membership and step commits, without torch."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from typing import Callable

import rollcall

from ._rounds import (POLL_INTERVAL_S, TORCHRUN_TAG, Round, Rounds, Vote, fetch_members,
                      get_finish_count, poll_epoch, publish_finish_count)

# torchrun's rendezvous sets these two for its workers.
GROUP_VARIABLE = "ROLLCALL_TORCH_GROUP"
MIN_NODES_VARIABLE = "ROLLCALL_TORCH_MIN_NODES"
# Consecutive communication errors that are retried while no member is lost.
MAX_FAILURE_COUNT = 5
_DEFAULT_GROUP = "torch"
_AGENT_TIMEOUT_S = 60.0
_LAUNCH_TIMEOUT_S = 30.0
# After an outage, ARP may take this long to reach every peer, and all members would wait for that.
_REJOIN_DELAY_S = 1.0


class EpochEnded(BaseException):
    """Unwinds the training function, which is then called again. Do not suppress it."""


def _rejoin_group(client: rollcall.Client) -> None:
    with contextlib.suppress(rollcall.Error):
        client.rejoin()


class TrainingGroup:
    def __init__(self, group: str | None, min_size: int | None, join_timeout_s: float) -> None:
        self.client = rollcall.Client(timeout=min(join_timeout_s, _AGENT_TIMEOUT_S))
        self.epoch: rollcall.Epoch | None = None
        self._join_timeout_s = join_timeout_s
        self._launcher_client: rollcall.Client | None = None  # a member of the launcher's group
        self._register_worker(group or os.environ.get(GROUP_VARIABLE))
        self._finish_count = 0
        self._initial_peers = {member.handle for member in fetch_members(self.client)
                               if member.group == self._group_name and not member.state.is_gone}
        self._rounds = Rounds(self.client, _REJOIN_DELAY_S)
        # torchrun's workers have no ranks in this group, so its first epoch does not wait for all.
        self._launch_size = (int(os.environ.get("WORLD_SIZE", 0))
                             if GROUP_VARIABLE in os.environ else 0)
        self._launch_deadline = time.monotonic() + min(_LAUNCH_TIMEOUT_S, join_timeout_s / 2)
        if min_size is None and MIN_NODES_VARIABLE in os.environ:
            min_size = (int(os.environ[MIN_NODES_VARIABLE])
                        * int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        if min_size is not None:
            self.client.set_min_size(min_size)

    def join_epoch(self, open_store: Callable[[], int]) -> Round:
        """Returns a stable round. The member at index 0 calls `open_store` for its port."""
        rounds = self._rounds
        rounds.previous_epoch, rounds.was_excluded = None, False
        deadline = time.monotonic() + self._join_timeout_s

        def check_deadline() -> None:
            if time.monotonic() < deadline:
                return
            error, epoch = rounds.last_error, rounds.previous_epoch
            cause = error or (f"too few workers: {len(epoch.members) if epoch else 0} joined, "
                              "which is below the group's minimum size; start more")
            error_type = type(error) if error else rollcall.TimeoutError
            raise error_type(f"no epoch after {self._join_timeout_s:g} s: {cause}")

        while True:
            previous = rounds.previous_epoch
            port = open_store() if previous is not None and previous.index == 0 else 0
            result = rounds.run_round(self._get_votes(previous), port, check_deadline)
            if not result.is_stable:
                continue
            if self._has_missed_finish(result):
                raise rollcall.ExcludedError("the job finished without this worker")
            if rounds.was_excluded and self._launcher_client is not None:
                threading.Thread(target=_rejoin_group, args=[self._launcher_client],
                                 daemon=True).start()
            rounds.was_excluded = False
            if (result.epoch.state != rollcall.EpochState.UNDERSIZED
                    and result.votes in (Vote.NONE, Vote.STARTED, Vote.STARTED | Vote.LAST_CALL)):
                self.epoch = result.epoch
                return result
            poll_epoch(self.client, result.epoch.number, POLL_INTERVAL_S)
            check_deadline()

    def confirm_work(self, is_last: bool = False) -> None:
        """Returns at every member that returns, or raises EpochEnded at each."""
        assert self.epoch is not None
        vote = Vote.FINISHED if is_last else Vote.UNFINISHED
        agreed = None
        while agreed is None:
            try:
                agreed = self.client.agree(rollcall.Op.OR, int(vote), self._join_timeout_s)
            except rollcall.ExcludedError:
                raise EpochEnded from None
            except rollcall.TimeoutError as error:
                # A slow member is no error: it may be evaluating, or writing a checkpoint.
                if isinstance(error, rollcall.NoQuorumError):
                    raise
        if agreed.value == Vote.FINISHED | Vote.UNFINISHED:
            raise rollcall.OpMismatchError(
                "the training function returned at some members while others continued; make the "
                "same calls of commit_step() and sync_state() at every member")
        if agreed.value != vote or agreed.epoch.number != self.epoch.number:
            raise EpochEnded
        if is_last:
            self._finish_count += 1
            publish_finish_count(self.client, self._finish_count)

    def _register_worker(self, group: str | None) -> None:
        if group is not None:
            self._group_name = group
            if GROUP_VARIABLE in os.environ:
                self.client.register(group=group, rank=rollcall.NO_RANK,
                                     tags={TORCHRUN_TAG: os.environ[GROUP_VARIABLE]})
            else:
                self.client.register(group=group)
            return
        # Under `rollcall run`, a process is in the launcher's group from its start. Every round
        # there would wait while a replacement imports torch, so training has a group of its own.
        launcher_client = self.client
        launcher_client.register()
        group = next((member.group for member in launcher_client.get_members()
                      if member.handle == launcher_client.handle), None)
        self.client = rollcall.Client()
        self._group_name = f"{group}.torch" if group else _DEFAULT_GROUP
        self.client.register(group=self._group_name, rank=launcher_client.rank,
                             group_size=launcher_client.group_size)
        self._launcher_client = launcher_client if group else None

    def _get_votes(self, epoch: rollcall.Epoch | None) -> Vote:
        if epoch is not None and self._launcher_client is not None:
            launcher_epoch = poll_epoch(self._launcher_client, 0, POLL_INTERVAL_S)
            if launcher_epoch and launcher_epoch.state == rollcall.EpochState.UNDERSIZED:
                return Vote.UNDERSIZED
        if self.epoch is not None:
            return Vote.STARTED
        is_incomplete = epoch is not None and len(epoch.members) < self._launch_size
        return (Vote.LAST_CALL if is_incomplete and time.monotonic() < self._launch_deadline
                else Vote.NONE)

    def _has_missed_finish(self, result: Round) -> bool:
        """Returns whether training now would repeat steps that other members have completed."""
        if self.epoch is None:
            return (Vote.STARTED not in result.votes
                    and get_finish_count(self.client, self._initial_peers) > 0)
        peers = {member.handle for member in self.epoch.members
                 if member.handle != self.client.handle}
        return self._rounds.was_excluded and bool(peers) and (
            get_finish_count(self.client, peers) > self._finish_count
            or all(self.client.check(peer) == rollcall.State.LEFT for peer in peers))
