"""Recovery in the process: a new process group for each epoch, step commits and state transfer."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import logging
import math
import os
import re
import sys
import weakref
from datetime import timedelta
from typing import Any, Callable, NamedTuple, TypeVar

import torch
import torch.distributed as dist

import rollcall

from ._interrupter import Interrupter
from ._rounds import EpochMonitor, Round, get_host
from ._store import StoreServer, get_connect_timeout
from ._training_group import MAX_FAILURE_COUNT, EpochEnded, TrainingGroup

_Result = TypeVar("_Result")

_OUTAGE_TIMEOUT_S = 3.0
# gloo raises a plain RuntimeError, whose text has the path of its source file.
_COMMUNICATION_ERROR = re.compile(r"gloo[/ ]", re.IGNORECASE)

_logger = logging.getLogger("rollcall.torch")


class _Version(NamedTuple):
    """Identifies a replica's state. The epoch distinguishes two commits of the same step."""

    step_count: int
    epoch_number: int  # of the last commit, or 0


class _Run:
    """One call of a decorated function."""

    def __init__(self, group: TrainingGroup, backend: str, timeout_s: float | None) -> None:
        self.group = group
        self.version = _Version(0, 0)
        self.failure_count = 0
        self.is_applying_step = False
        self.has_nccl = "nccl" in backend.lower()
        self._backend = backend
        self._timeout = (dist.default_pg_timeout if timeout_s is None
                         else timedelta(seconds=timeout_s))
        self._old_groups: weakref.WeakSet[Any] = weakref.WeakSet()

    def call_until_finished(self, function: Callable[[rollcall.Epoch], _Result]) -> _Result:
        server = StoreServer()
        while True:
            previous_epoch = self.group.epoch
            result = self.group.join_epoch(server.open_store)
            if previous_epoch is None or previous_epoch.number != result.epoch.number:
                self.failure_count = 0
            with contextlib.suppress(EpochEnded):
                return self._call_in_epoch(function, result, server.take_store())

    def confirm_work(self, is_last: bool = False) -> None:
        if self.has_nccl:  # an aborted collective completes, with undefined contents
            torch.cuda.synchronize()
        if self._interrupter.is_interrupted:
            raise EpochEnded
        self.group.confirm_work(is_last)

    def release_old_groups(self) -> None:
        """A reference cycle keeps a group's threads and sockets. A collection takes about 0.1 s."""
        if self._old_groups:
            gc.collect()
            self._old_groups.clear()

    def _call_in_epoch(self, function: Callable[[rollcall.Epoch], _Result], result: Round,
                       served_store: Any) -> _Result:
        """`served_store` serves until this returns."""
        epoch = result.epoch
        monitor = EpochMonitor(self.group.client, epoch, _OUTAGE_TIMEOUT_S)
        self._interrupter = Interrupter(monitor, result.store_port, self._abort_nccl)
        try:
            with self._interrupter:
                try:
                    self._create_process_group(epoch, result.store_port)
                    value = function(epoch)
                    self.confirm_work(is_last=True)
                    return value
                except BaseException as error:
                    is_recoverable = self._is_recoverable(error, epoch)
                    self._interrupter.interrupt_communication()  # also unblocks the peers
                    if not is_recoverable:
                        raise
        finally:
            if dist.is_initialized():
                self._old_groups.add(dist.group.WORLD)
                dist.destroy_process_group()
        raise EpochEnded

    def _create_process_group(self, epoch: rollcall.Epoch, store_port: int) -> None:
        size = len(epoch.members)
        os.environ.update(RANK=str(epoch.index), WORLD_SIZE=str(size))
        if self.has_nccl:  # otherwise NCCL's watchdog ends the process
            os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
        connect_timeout = get_connect_timeout(size, self.failure_count)
        store = dist.TCPStore(get_host(epoch.members[0].address), store_port,
                              timeout=connect_timeout)
        store.set_timeout(self._timeout)
        # The store's keys contain this counter, which a failed construction leaves raised.
        dist.distributed_c10d._world.group_count = 0
        excepthook = sys.excepthook
        dist.init_process_group(self._backend, store=store, rank=epoch.index, world_size=size,
                                timeout=connect_timeout)
        sys.excepthook = excepthook  # each call would add a wrapper
        dist.set_timeout(self._timeout)

    def _is_recoverable(self, error: BaseException, epoch: rollcall.Epoch) -> bool:
        if self.is_applying_step:  # this replica lacks a step that its version includes
            return False
        if isinstance(error, EpochEnded):
            return True
        if not isinstance(error, Exception) or isinstance(error, rollcall.Error):
            return False
        if self._interrupter.is_interrupted or self.group.client.get_epoch_number() > epoch.number:
            return True  # an error of the program itself recurs in the next epoch
        if not isinstance(error, dist.DistError) and not _COMMUNICATION_ERROR.search(str(error)):
            return False
        _logger.info("communication failed in epoch %d: %s", epoch.number, error)
        self.failure_count += 1
        return self.failure_count <= MAX_FAILURE_COUNT

    def _abort_nccl(self) -> None:
        if self.has_nccl and dist.is_initialized():
            dist.distributed_c10d._abort_process_group()


_group: TrainingGroup | None = None  # a worker lasts until its process exits
_run: _Run | None = None


def _get_run(caller: str) -> _Run:
    if _run is None:
        raise rollcall.WrongStateError(
            f"{caller}() was called outside training; call it in a function with @elastic")
    return _run


def elastic(
    backend: str = "gloo", *, group: str | None = None, min_size: int | None = None,
    join_timeout: float = 900, timeout: float | None = None,
) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """Makes `train(*args)` call `train(epoch, *args)` in each epoch, on a new default group.

    It returns when the function has returned at every member of one epoch. `group` and `min_size`
    default to the launcher's. `join_timeout` limits each wait for a quorum or for `min_size`
    members, and `timeout` each collective; both are in seconds.
    """
    if not isinstance(backend, str):
        raise TypeError('`backend` is not a string; write @elastic(backend="gloo")')
    for name, seconds in ("join_timeout", join_timeout), ("timeout", timeout):
        if seconds is not None and not 0 < seconds < math.inf:
            raise ValueError(f"`{name}` is {seconds}; give a positive number of seconds")

    def decorate_function(function: Callable[..., _Result]) -> Callable[..., _Result]:
        @functools.wraps(function)
        def run_training(*arguments: Any, **keywords: Any) -> _Result:
            global _group, _run
            if _run is not None or dist.is_initialized():
                raise rollcall.WrongStateError("the default process group exists, but @elastic "
                                               "creates it; remove init_process_group()")
            _group = _group or TrainingGroup(group, min_size, join_timeout)
            _run = _Run(_group, backend, timeout)
            try:
                return _run.call_until_finished(
                    lambda epoch: function(epoch, *arguments, **keywords))
            finally:
                _run = None

        return run_training

    return decorate_function


def commit_step(*optimizers: Any) -> None:
    """Agrees that every member has this step's gradients, and calls step() of each argument.

    Either every surviving member applies the step, or none does and EpochEnded is raised at each.
    The arguments, such as an optimizer and its scheduler, must not communicate.
    """
    run = _get_run("commit_step")
    run.confirm_work()
    assert run.group.epoch is not None
    run.version = _Version(run.version.step_count + 1, run.group.epoch.number)
    run.failure_count = 0
    run.is_applying_step = True
    for optimizer in optimizers:
        optimizer.step()
    run.is_applying_step = False
    run.release_old_groups()


def sync_state(*objects: Any, initial_step: int = 0) -> int:
    """Copies `objects` from the member with the most commits to those that differ.

    Returns the number of committed steps, which starts at `initial_step`. Each object has
    state_dict() and load_state_dict(). Gradients of an uncommitted step are discarded.
    """
    run = _get_run("sync_state")
    if run.version.epoch_number == 0:
        run.version = _Version(max(run.version.step_count, initial_step), 0)
    device = torch.device("cuda" if run.has_nccl else "cpu")
    own_version = torch.tensor(run.version, device=device)
    gathered = [torch.empty_like(own_version) for _ in range(dist.get_world_size())]
    dist.all_gather(gathered, own_version)
    versions = [_Version(*tensor.tolist()) for tensor in gathered]
    latest = max(versions)
    # Before the first commit, equal versions may have different initial values.
    if latest.epoch_number == 0 or min(versions) != latest:
        source = versions.index(latest)
        serialized = _broadcast_state(objects, source, device)
        run.confirm_work()
        if dist.get_rank() != source and (latest.epoch_number == 0 or run.version != latest):
            states = torch.load(io.BytesIO(serialized), map_location="cpu", weights_only=True)
            for target, state in zip(objects, states):
                target.load_state_dict(state)
            run.version = latest
    for target in objects:
        if hasattr(target, "zero_grad"):
            target.zero_grad()
    return latest.step_count


def _broadcast_state(objects: tuple[Any, ...], source: int, device: Any) -> bytearray:
    stream = io.BytesIO()
    if dist.get_rank() == source:
        torch.save([target.state_dict() for target in objects], stream)
    size = torch.tensor([stream.tell()], device=device)
    dist.broadcast(size, source)
    serialized = bytearray(stream.getbuffer() if dist.get_rank() == source else int(size.item()))
    host_tensor = torch.frombuffer(serialized, dtype=torch.uint8)
    device_tensor = host_tensor.to(device)
    dist.broadcast(device_tensor, source)
    host_tensor.copy_(device_tensor)
    return serialized
