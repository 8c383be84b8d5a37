"""Child processes whose output is recorded with arrival timestamps."""

from __future__ import annotations

import os
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
LineHandler = Callable[[float, str], None]

DEFAULT_TIMEOUT_S = 20.0
_POLL_S = 0.02
_REPORTED_LINES = 15
_REPORTED_PROCESSES = 24


class Recorder:
    """Reads the output of all lab processes. It has no thread and reads only during waits."""

    def __init__(self) -> None:
        self.processes: list[Process] = []
        self._epoll = select.epoll()
        self._readers: dict[int, Callable[[], None]] = {}

    def add_reader(self, descriptor: int, read: Callable[[], None]) -> None:
        self._epoll.register(descriptor, select.EPOLLIN)
        self._readers[descriptor] = read

    def remove_reader(self, descriptor: int) -> None:
        self._epoll.unregister(descriptor)
        del self._readers[descriptor]
        os.close(descriptor)

    def read(self, timeout: float) -> None:
        for descriptor, _ in self._epoll.poll(timeout):
            if reader := self._readers.get(descriptor):
                reader()

    def poll_until(self, seconds: float, condition: Callable[[], T]) -> T:
        """Returns the first true value of `condition`, or its last value after `seconds`."""
        deadline = time.monotonic() + seconds
        while not (value := condition()) and (remaining_s := deadline - time.monotonic()) > 0:
            self.read(min(remaining_s, _POLL_S))
        return value

    def wait_until(self, condition: Callable[[], T],
                   description: str | Callable[[], str] = "a condition",
                   timeout: float = DEFAULT_TIMEOUT_S) -> T:
        """Returns the first true value of `condition`. Raises TimeoutError after `timeout`."""
        if value := self.poll_until(timeout, condition):
            return value
        raise TimeoutError(
            f"waited {timeout:g} s for {description() if callable(description) else description}")

    def record_for(self, seconds: float) -> None:
        """Records output for `seconds`, such as a fault's duration or a period with no events."""
        self.poll_until(seconds, lambda: False)

    def format_report(self) -> str:
        """Returns the processes' last output, omitting earlier ones that exited with 0."""
        self.read(0)
        reported = [p for p in self.processes[:-3] if p.lines and p.returncode != 0]
        reported = reported[:_REPORTED_PROCESSES] + self.processes[-3:]
        return "\n".join(process.format_report() for process in reported)

    def close(self) -> None:
        for process in self.processes:
            process.reap()
        for descriptor in list(self._readers):
            self.remove_reader(descriptor)
        self._epoll.close()


class Process:
    """A program in its own process group. `on_line` receives each line of standard output."""

    def __init__(self, recorder: Recorder, label: str, argv: Sequence[str], *,
                 stdin: int | None = None, on_line: LineHandler | None = None) -> None:
        self.label = label
        self.on_line = on_line
        self.lines: list[tuple[float, str]] = []  # of both streams, with time.monotonic()
        self.returncode: int | None = None  # negative for a signal
        self._recorder = recorder
        self._output, self._errors = bytearray(), bytearray()
        stdout_fd, self._read_output = self._create_pipe(self._output)
        stderr_fd, self._read_errors = self._create_pipe(self._errors)
        self._child = subprocess.Popen(argv, stdin=subprocess.DEVNULL if stdin is None else stdin,
                                       stdout=stdout_fd, stderr=stderr_fd, start_new_session=True)
        os.close(stdout_fd)
        os.close(stderr_fd)
        self.pid = self._child.pid
        self._pidfd = os.pidfd_open(self.pid)
        recorder.add_reader(self._pidfd, self._handle_exit)
        recorder.processes.append(self)

    @property
    def stdout(self) -> str:
        return self._output.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._errors.decode(errors="replace")

    @property
    def running(self) -> bool:
        return self.returncode is None

    def signal(self, signal_number: int, *, group: bool = False) -> float:
        """Signals the process or, with `group`, its group. Returns the time just before."""
        now = time.monotonic()
        if self.running:
            (os.killpg if group else os.kill)(self.pid, signal_number)
            if signal_number == signal.SIGSTOP:  # its threads run until each has been stopped
                os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return now

    def kill(self) -> float:
        return self.signal(signal.SIGKILL)

    def terminate(self) -> float:
        return self.signal(signal.SIGTERM)

    def wait(self, timeout: float = DEFAULT_TIMEOUT_S) -> int:
        self._recorder.wait_until(lambda: not self.running, f"the exit of {self.label}", timeout)
        assert self.returncode is not None
        return self.returncode

    def wait_for_output(self, text: str, timeout: float = DEFAULT_TIMEOUT_S) -> None:
        """Waits until stdout or stderr contains `text`."""
        self._recorder.wait_until(lambda: text in self.stdout or text in self.stderr,
                                  f"{text!r} from {self.label}", timeout)

    def format_report(self) -> str:
        state = "running" if self.running else f"status {self.returncode}"
        tail = "".join(f"\n  {timestamp:.3f} {line:.400}"
                       for timestamp, line in self.lines[-_REPORTED_LINES:])
        return f"{self.label} ({state}){tail}"

    def __repr__(self) -> str:
        return self.format_report()

    def reap(self) -> None:
        self._child.kill()
        self.returncode = self._child.wait()

    def _create_pipe(self, text: bytearray) -> tuple[int, Callable[[], None]]:
        read_fd, write_fd = os.pipe()
        os.set_blocking(read_fd, False)
        line_start = 0
        is_open = True

        def read() -> None:
            nonlocal line_start, is_open
            try:
                chunk = os.read(read_fd, 1 << 16) if is_open else None
            except BlockingIOError:
                return
            now = time.monotonic()
            if chunk == b"":
                is_open = False
                self._recorder.remove_reader(read_fd)
            text.extend(chunk or b"")
            while (end := text.find(b"\n", line_start)) >= 0:
                line = text[line_start:end].decode(errors="replace")
                line_start = end + 1
                self.lines.append((now, line))
                if self.on_line and text is self._output:
                    self.on_line(now, line)

        self._recorder.add_reader(read_fd, read)
        return write_fd, read

    def _handle_exit(self) -> None:
        self._recorder.remove_reader(self._pidfd)
        self._read_output()
        self._read_errors()
        self.returncode = self._child.wait()


def get_child_pids(pid: int) -> list[int]:
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in files for child in file.read_text().split()]


def format_label(host_name: str, argv: Sequence[Any]) -> str:
    return f"{host_name}$ {shlex.join([os.path.basename(argv[0]), *map(str, argv[1:])])}"[:300]
