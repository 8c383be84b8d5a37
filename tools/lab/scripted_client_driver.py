"""Drives the client library on one host. scripted_client/*.cc list the commands."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from .host import Argument, Environment, Host
from .lab import Lab
from .process import DEFAULT_TIMEOUT_S
from .programs import get_built_path


class Callback(NamedTuple):
    time: float  # time.monotonic() inside the callback
    text: str  # "EVENT MEMBER REASON"


class ScriptedClient:
    """`wrapper` is a command prefix that starts the program, such as `rollcall run --`."""

    def __init__(self, lab: Lab, host: Host, wrapper: Sequence[Argument] = (),
                 env: Environment | None = None) -> None:
        self.callbacks: list[Callback] = []
        self._lab = lab
        self._responses: list[str] = []
        read_fd, write_fd = os.pipe()
        self._input = open(write_fd, "w", buffering=1)
        self.process = host.start(*wrapper, get_built_path(
            "tools/lab/scripted_client/scripted_client"), env=env, stdin=read_fd,
                                  on_line=self._handle_line)
        os.close(read_fd)

    def send_command(self, *arguments: Argument) -> None:
        print(*arguments, file=self._input)

    def read_response(self, timeout: float = DEFAULT_TIMEOUT_S) -> str:
        self._lab.wait_until(lambda: self._responses, lambda: f"a response from {self.process}",
                             timeout)
        return self._responses.pop(0)

    def send_request(self, *arguments: Argument) -> str:
        self.send_command(*arguments)
        return self.read_response()

    def run_command(self, *arguments: Argument) -> str:
        """Like send_request(), but asserts that the response is not an error."""
        response = self.send_request(*arguments)
        assert not response.startswith("error"), response
        return response

    def read_json(self, timeout: float = DEFAULT_TIMEOUT_S) -> Any:
        response = self.read_response(timeout)
        assert not response.startswith("error"), response
        return json.loads(response)

    def run_json(self, *arguments: Argument) -> Any:
        return json.loads(self.run_command(*arguments))

    def wait_for_response(self, expected: str, *arguments: Argument) -> None:
        self._lab.wait_until(lambda: self.send_request(*arguments) == expected,
                             lambda: f"{expected!r} to {arguments}, "
                                     f"not {self.send_request(*arguments)!r}")

    def get_callbacks(self, prefix: str) -> list[Callback]:
        return [callback for callback in self.callbacks if callback.text.startswith(prefix)]

    def wait_for_callback(self, prefix: str) -> Callback:
        return self._lab.wait_until(lambda: self.get_callbacks(prefix),
                                    lambda: f"{prefix!r} among {self.callbacks[-20:]}")[0]

    def subscribe(self, *options: str) -> None:
        self.run_command("subscribe", *options)
        self.wait_for_callback("synced")

    def close_and_wait(self) -> int:
        """Closes stdin, so that the program returns from main. Returns its exit status."""
        self._input.close()
        return self.process.wait()

    def _handle_line(self, _: float, line: str) -> None:
        if line.startswith("= "):
            self._responses.append(line[2:])
        elif line.startswith("! "):
            _marker, nanoseconds, text = line.strip().split(" ", 2)
            self.callbacks.append(Callback(int(nanoseconds) / 1e9, text))


def start_rank(lab: Lab, host: Host, rank: int, size: int) -> ScriptedClient:
    """Registers the worker `rRANK` in the group `g`."""
    client = ScriptedClient(lab, host)
    client.run_command("register", "name", f"r{rank}", "group", "g", "rank", rank, "size", size)
    return client


def start_group(lab: Lab, hosts: Sequence[Host]) -> list[ScriptedClient]:
    """Registers rank R on `hosts[R]`."""
    return [start_rank(lab, host, rank, len(hosts)) for rank, host in enumerate(hosts)]


def run_on_all(clients: Sequence[ScriptedClient], *arguments: Argument,
               timeout: float = DEFAULT_TIMEOUT_S) -> list[Any]:
    """Runs one command concurrently on `clients`, and returns its JSON results."""
    for client in clients:
        client.send_command(*arguments)
    return [client.read_json(timeout) for client in clients]
