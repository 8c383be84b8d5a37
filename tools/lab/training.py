"""Runs PyTorch programs on lab hosts, and records their steps."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .host import Argument, Environment, Host
from .lab import Lab
from .process import get_child_pids
from .programs import ROOT, get_rollcall_path, get_site_packages

ALLREDUCE_WORKER = Path(__file__).with_name("allreduce_worker.py")
ELASTIC_EXAMPLE = ROOT / "docs/examples/elastic_training.py"
TIMEOUT_S = 300  # each process first imports torch


def get_torch_python() -> Path:
    """Returns the interpreter that `tools/dev install torch` installs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    python = Path(os.environ.get("TORCH_PREFIX") or cache / "rollcall/torch") / "bin/python"
    if not python.exists():
        raise FileNotFoundError(f"{python} is missing: run `tools/dev install torch`")
    return python


def get_torch_environment() -> dict[str, Argument]:
    return {"PYTHONPATH": get_site_packages(), "OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "eth0",
            "ROLLCALL_FAIL_AFTER": "250ms"}


@dataclass(frozen=True)
class Step:
    time: float
    number: int
    world_size: int


class Trainer:
    """A command on `host` that prints `step N world SIZE` after each step."""

    def __init__(self, host: Host, *argv: Argument, env: Environment | None = None) -> None:
        self.host = host
        self.steps: list[Step] = []
        self.process = host.start(*argv, env={**get_torch_environment(), **(env or {})},
                                  on_line=self._handle_line)

    def __repr__(self) -> str:
        return f"{self.host} at {self.steps[-1:]}"

    def find_step(self, world_size: int, since: float) -> Step | None:
        return next((step for step in self.steps
                     if step.time >= since and step.world_size == world_size), None)

    def kill(self) -> float:
        """Kills the command and its children, which may have their own sessions."""
        now = time.monotonic()
        self.process.signal(signal.SIGSTOP)
        for pid in get_child_pids(self.process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.kill()
        return now

    def list_worker_pids(self) -> list[int]:
        return [pid for pid in get_child_pids(self.process.pid)
                if Path(f"/proc/{pid}/comm").read_text().startswith("python")]

    def count_resources(self) -> tuple[int, int]:
        """Returns the first worker's numbers of threads and of descriptors."""
        directory = Path(f"/proc/{self.list_worker_pids()[0]}")
        return len(os.listdir(directory / "task")), len(os.listdir(directory / "fd"))

    def _handle_line(self, now: float, line: str) -> None:
        if match := re.search(r"step (\d+) world (\d+)", line):
            self.steps.append(Step(now, int(match[1]), int(match[2])))


def start_torchrun(host: Host, *arguments: Argument, backend: str = "rollcall",
                   nnodes: str = "2:4", env: Environment | None = None) -> Trainer:
    return Trainer(host, get_torch_python(), "-m", "torch.distributed.run", "--rdzv-backend",
                   backend, "--rdzv-endpoint", "n0", "--nnodes", nnodes, *arguments, env=env)


def start_worker(host: Host, size: int, *arguments: Argument, min_size: int = 1) -> Trainer:
    """Runs `python ARGUMENTS` as the rank with the host's index. The host needs an agent."""
    return Trainer(host, get_rollcall_path(), "run", "--group", "training", "--rank", host.index,
                   "--size", size, "--min-size", min_size, "--", get_torch_python(), *arguments)


def wait_for_step(lab: Lab, trainers: Sequence[Trainer], since: float = 0,
                  world_size: int | None = None, timeout: float = TIMEOUT_S) -> float:
    """Returns when the last of `trainers` first finished a step in a world of just those."""
    size = world_size or len(trainers)
    lab.wait_until(lambda: all(trainer.find_step(size, since) for trainer in trainers)
                   or any(trainer.process.returncode for trainer in trainers),
                   lambda: f"a step in a world of {size}, but {trainers}", timeout)
    steps = [trainer.find_step(size, since) for trainer in trainers]
    assert all(steps), [trainer.process for trainer in trainers if not trainer.process.running]
    return max(step.time for step in steps if step)


def get_resource_minimum(lab: Lab, trainer: Trainer) -> tuple[int, int]:
    """Returns count_resources() without the threads and descriptors that are short-lived."""
    samples = []
    for _ in range(10):
        lab.record_for(0.05)
        samples.append(trainer.count_resources())
    return min(threads for threads, _ in samples), min(count for _, count in samples)
