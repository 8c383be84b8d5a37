"""Adapts the rendezvous to torchrun."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import logging
import math
import os
import signal
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed.elastic import rendezvous
from torch.distributed.elastic.agent.server.api import RunResult, WorkerState
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent

import rollcall

from ._agent import find_or_start_agent
from ._interrupter import Interrupter
from ._rendezvous import JobEnded, Rendezvous, Settings
from ._store import StoreServer, get_connect_timeout
from ._training_group import GROUP_VARIABLE, MAX_FAILURE_COUNT, MIN_NODES_VARIABLE

# torchrun sleeps for --monitor-interval after each poll. A long poll makes that a small fraction.
_LONG_POLL_S = 2.0
_WORKER_POLL_INTERVAL_S = 0.1
_REMOTE_CAUSE_TIMEOUT_S = 1.0

_logger = logging.getLogger("rollcall.torch")


def _parse_seconds(parameters: Any, key: str, default: float) -> float:
    text = parameters.get(key, default)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ValueError(f"--rdzv-conf {key}={text} is invalid; give a number of seconds")


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except JobEnded as error:
        if not error.is_success:
            raise rendezvous.RendezvousClosedError(str(error)) from None
        # torchrun fails with an AttributeError after a RendezvousGracefulExitError.
        _logger.warning("%s", error)
        raise SystemExit(0) from None
    except rollcall.TimeoutError as error:
        raise rendezvous.RendezvousTimeoutError(str(error)) from None
    except rollcall.NoAgentError as error:
        raise rendezvous.RendezvousConnectionError(str(error)) from None
    except rollcall.ClusterMismatchError as error:
        raise rendezvous.RendezvousError(
            f"the nodes differ in --nnodes, or an earlier job had this --rdzv-id: {error}"
        ) from None
    except rollcall.Error as error:
        raise rendezvous.RendezvousError(str(error)) from None


class Handler(rendezvous.RendezvousHandler):  # type: ignore[misc]
    def __init__(self, parameters: Any) -> None:
        self._settings = settings = Settings(
            parameters.run_id, parameters.min_nodes, parameters.max_nodes, parameters.local_addr,
            _parse_seconds(parameters, "join_timeout",
                           _parse_seconds(parameters, "timeout", Settings.join_timeout_s)),
            _parse_seconds(parameters, "last_call_timeout", Settings.last_call_timeout_s))
        with _translate_errors():
            agent = find_or_start_agent(parameters.endpoint or "", settings.run_id,
                                        settings.max_nodes, settings.local_addr)
            self._rendezvous = Rendezvous(agent, settings)
        atexit.register(self._rendezvous.close)  # after a signal, torchrun does not call shutdown()
        os.environ.update({"ROLLCALL_SOCKET": agent.socket_path,
                           GROUP_VARIABLE: settings.elastic_group,
                           MIN_NODES_VARIABLE: str(settings.min_nodes)})
        self._store_server = StoreServer()
        self._served_store: Any = None
        self._interrupter_scope: contextlib.ExitStack | None = None
        self._failure_count = 0
        self._has_remote_failure = False
        self._is_closed = False
        _install_hooks()

    def get_backend(self) -> str:
        return "rollcall"

    @property
    def use_agent_store(self) -> bool:
        return True

    def get_run_id(self) -> str:
        return self._settings.run_id

    def next_rendezvous(self) -> Any:
        self._has_remote_failure = False
        with _translate_errors():
            world = self._rendezvous.join_world(self._store_server.open_store)
        self._served_store = self._store_server.take_store()
        if self._interrupter_scope is not None:
            self._interrupter_scope.enter_context(
                Interrupter(self._rendezvous.create_monitor(), world.store_port))
        store = dist.TCPStore(world.store_host, world.store_port,
                              timeout=get_connect_timeout(world.size, self._failure_count))
        store.set_timeout(timedelta(seconds=self._settings.join_timeout_s))
        return rendezvous.RendezvousInfo(
            store, world.rank, world.size,
            rendezvous.RendezvousStoreInfo(world.store_host, world.store_port))

    def num_nodes_waiting(self) -> int:
        with _translate_errors():
            return int(self._has_remote_failure or self._rendezvous.should_restart())

    def is_closed(self) -> bool:
        return self._is_closed

    def set_closed(self) -> None:
        self._is_closed = True
        self._rendezvous.announce_abort()

    def shutdown(self) -> bool:
        self.set_closed()
        self._rendezvous.close()
        return True

    # Each of these replaces the LocalElasticAgent method that it gets as `original`.

    def retry_rendezvous(self, original: Any, agent: Any, worker_group: Any) -> None:
        """torchrun assigns ranks through the store, where a lost node would block or end it."""
        for self._failure_count in itertools.count():
            try:
                with contextlib.ExitStack() as self._interrupter_scope:
                    original(agent, worker_group)
                    return
            except dist.DistError as error:
                if self._failure_count == MAX_FAILURE_COUNT:
                    raise
                _logger.warning("repeating the rendezvous: %s", str(error).partition("\n")[0])

    def monitor_workers(self, original: Any, agent: Any, worker_group: Any) -> Any:
        """torchrun would count a failure that a lost node caused against --max-restarts."""
        deadline = time.monotonic() + _LONG_POLL_S
        while (result := original(agent, worker_group)).state == WorkerState.HEALTHY:
            if (time.monotonic() > deadline
                    or self._rendezvous.wait_for_world_end(_WORKER_POLL_INTERVAL_S)):
                return result
        if result.state != WorkerState.FAILED:
            return result
        was_killed = any(failure.exitcode in (-signal.SIGKILL, -signal.SIGSEGV)
                         for failure in result.failures.values())
        with _translate_errors():
            self._has_remote_failure = self._rendezvous.is_failure_remote(
                _WORKER_POLL_INTERVAL_S if was_killed else _REMOTE_CAUSE_TIMEOUT_S)
        return RunResult(WorkerState.HEALTHY) if self._has_remote_failure else result

    def wait_for_finish(self, original: Any, agent: Any) -> None:
        """torchrun's barrier in the store would wait for a lost node until its timeout."""
        with _translate_errors():
            self._rendezvous.wait_for_finish(agent._exit_barrier_timeout)


@functools.lru_cache(maxsize=None)
def _install_hooks() -> None:
    """RendezvousHandler has no callback for these. Other backends keep the original methods."""
    def install_hook(name: str, hook: Any) -> None:
        original = getattr(LocalElasticAgent, name)

        @functools.wraps(original)
        def call_hook(agent: Any, *arguments: Any) -> Any:
            handler = agent.get_worker_group().spec.rdzv_handler
            if isinstance(handler, Handler):
                return hook(handler, original, agent, *arguments)
            return original(agent, *arguments)

        setattr(LocalElasticAgent, name, call_hook)

    install_hook("_rendezvous", Handler.retry_rendezvous)
    install_hook("_monitor_workers", Handler.monitor_workers)
    install_hook("_exit_barrier", Handler.wait_for_finish)
