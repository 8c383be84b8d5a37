"""Finds the node's agent for torchrun, or runs one for the lifetime of this process."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import glob
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import threading
import time
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import rollcall

# The workers of a node with this tag are excluded as soon as its agent ends.
_TRANSIENT_TAG = "rollcall.transient"
_MAX_AGENTS_PER_HOST = 64
_MAX_SAVED_PEERS = 16
_COMMAND_TIMEOUT_S = 30
_PR_SET_PDEATHSIG = 1
_PORT_SUFFIX = re.compile(r"^(?:[^:]*|\[.*\]):(\d+)$")


def _run_command(*arguments: str) -> Any:
    """Returns the output of `rollcall ARGUMENTS --json`."""
    try:
        result = subprocess.run([rollcall.get_program_path(), *arguments, "--json"],
                                stdin=subprocess.DEVNULL, capture_output=True, text=True,
                                timeout=_COMMAND_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise rollcall.NoAgentError(f"cannot run rollcall: {error}") from None
    if result.returncode != 0:
        raise rollcall.NoAgentError(f"no agent: {result.stderr.strip()}")
    return json.loads(result.stdout)


def _parse_port(address: str) -> int | None:
    match = _PORT_SUFFIX.match(address)
    return int(match[1]) if match else None


def _add_port(host: str, port: int) -> str:
    if _parse_port(host) is not None:
        return host
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def _reserve_port(first_port: int) -> tuple[int, socket.socket]:
    """Returns the lowest free port from `first_port`, and a lock that other torchruns respect."""
    for port in range(first_port, min(first_port + _MAX_AGENTS_PER_HOST, 65536)):
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(f"\0rollcall-torchrun-{port}")
            with socket.socket(type=socket.SOCK_DGRAM) as udp, socket.socket() as tcp:
                udp.bind(("", port))
                tcp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                tcp.bind(("", port))
            return port, lock
        except OSError:
            lock.close()
    raise rollcall.NoAgentError(f"no agent: the ports from {first_port} are in use or not "
                                "permitted; give another in --rdzv-endpoint")


def _remove_socket_files(socket_path: str) -> None:
    for path in glob.glob(glob.escape(socket_path) + "*"):
        with contextlib.suppress(OSError):
            os.unlink(path)


def _remove_stale_sockets(directory: str) -> None:
    """Removes the files of killed torchruns' agents. A live agent holds its lock file."""
    for lock_file in Path(directory).glob("torchrun-????????.sock.lock"):
        with contextlib.suppress(OSError), lock_file.open() as lock:
            if time.time() - os.fstat(lock.fileno()).st_mtime > _COMMAND_TIMEOUT_S:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_socket_files(str(lock_file.with_suffix("")))


class Agent:
    """An agent that this process did not start."""

    def __init__(self, socket_path: str) -> None:
        self.socket_path = socket_path

    def get_status(self) -> Any:
        return _run_command("status", "--socket", self.socket_path)

    def save_peers(self, addresses: Iterable[str]) -> None:
        """Records seeds for a later start, when the endpoint's host may be down."""

    def stop(self, is_job_finished: bool) -> None:
        """Ends an agent that this process started."""


class ChildAgent(Agent):
    def __init__(self, endpoint: str, run_id: str, max_nodes: int, local_addr: str | None) -> None:
        config = _run_command("agent", "--dry-run")
        has_endpoint = endpoint != "" and _parse_port(endpoint) != 0
        endpoints = (_run_command("agent", "--dry-run", "--join", endpoint)["peers"]
                     if has_endpoint else [])
        cluster = config["cluster"]
        if cluster == (config["job"] or "default"):
            # As with c10d, the endpoint and the id identify the job.
            cluster = f"torchrun-{zlib.crc32(f'{cluster} {endpoint} {run_id}'.encode()):08x}"
        seed_port = next(filter(None, map(_parse_port, endpoints)), config["port"])
        first_port = _parse_port(os.environ.get("ROLLCALL_BIND", "")) or seed_port
        port, self._port_lock = _reserve_port(first_port)
        # A quorum of two nodes returns only with the same names, so they must not be random.
        name = os.environ.get("ROLLCALL_NAME") or local_addr or config["name"]
        if port != first_port:
            name += f"-{port}"

        self._owns_socket = not os.environ.get("ROLLCALL_SOCKET")
        directory = os.path.dirname(config["socket"])
        _remove_stale_sockets(directory)
        super().__init__(f"{directory}/torchrun-{secrets.token_hex(4)}.sock"
                         if self._owns_socket else config["socket"])
        state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self._peer_file = Path(state_home, "rollcall/torchrun", f"{cluster}.json")
        self._saved_peers = self._load_peers()
        seeds = {_add_port(host, seed_port)
                 for host in [*endpoints, *config["peers"], *self._saved_peers]}
        arguments = ["--name", name, "--cluster", cluster, "--socket", self.socket_path,
                     "--bind", f"{config['bind'].rpartition(':')[0]}:{port}", "--supervise",
                     "--tag", f"{_TRANSIENT_TAG}=yes"]
        if not os.environ.get("ROLLCALL_EXPECT_NODES"):
            arguments += ["--expect-nodes", str(max_nodes)]
        self._start_process(arguments + [f"--join={seed}" for seed in sorted(seeds)])

    def save_peers(self, addresses: Iterable[str]) -> None:
        peers = sorted(addresses)[:_MAX_SAVED_PEERS]
        if peers != self._saved_peers:
            self._saved_peers = peers
            # The home directory may be on a file server that the same fault made unavailable.
            threading.Thread(target=self._write_peers, daemon=True).start()

    def stop(self, is_job_finished: bool) -> None:
        self._process.terminate()
        try:
            self._process.wait(_COMMAND_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._port_lock.close()
        if self._owns_socket:
            _remove_socket_files(self.socket_path)
        if is_job_finished:
            with contextlib.suppress(OSError):
                self._peer_file.unlink()

    def _start_process(self, arguments: list[str]) -> None:
        prctl = ctypes.CDLL(None).prctl
        # In its own session, the agent outlasts a Ctrl-C until torchrun has left the group.
        self._process = subprocess.Popen(
            [rollcall.get_program_path(), "agent", *arguments], stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE, text=True, errors="replace", start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM)))
        self._last_log_line = ""
        forwarder = threading.Thread(target=self._forward_log, daemon=True)
        forwarder.start()
        while self._process.poll() is None:
            with contextlib.suppress(rollcall.NoAgentError):
                rollcall.Client(self.socket_path, timeout=0.2).close()
                return
        forwarder.join()
        self.stop(is_job_finished=False)
        raise rollcall.NoAgentError(f"no agent: {self._last_log_line.strip()}")

    def _forward_log(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as log:
            for self._last_log_line in log:
                with contextlib.suppress(OSError):
                    os.write(2, self._last_log_line.encode())

    def _load_peers(self) -> list[str]:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            contents = json.loads(self._peer_file.read_text())
            if contents["version"] == 1:
                return [peer for peer in contents["peers"] if _parse_port(peer)]
        return []

    def _write_peers(self) -> None:
        temporary_file = self._peer_file.with_suffix(f".{secrets.token_hex(4)}")
        with contextlib.suppress(OSError):
            self._peer_file.parent.mkdir(parents=True, exist_ok=True)
            temporary_file.write_text(json.dumps({"version": 1, "peers": self._saved_peers}))
            temporary_file.replace(self._peer_file)


def find_or_start_agent(endpoint: str, run_id: str, max_nodes: int,
                        local_addr: str | None) -> Agent:
    with contextlib.suppress(rollcall.NoAgentError):
        status = _run_command("status")
        if _TRANSIENT_TAG not in status["tags"]:  # otherwise it ends with another torchrun
            return Agent(status["socket"])
    return ChildAgent(endpoint, run_id, max_nodes, local_addr)
