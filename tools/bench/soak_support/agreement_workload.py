"""One rank that calls `agree`, one `run --exclusive` and one epoch observer on every node."""

from __future__ import annotations

import itertools
import json
import random
import signal
from collections.abc import Collection

from lab import Cluster, Node, Process, get_rollcall_path

from .fault_injector import DEFAULT_TIMEOUT_S, Action, make_timer
from .history_checker import Call, History, Violation

# $0 is the rollcall program. A failed call is resumed, unless the worker is excluded.
_RANK_SCRIPT = """
while value=$((SRANDOM << 30 ^ SRANDOM)); do
  echo $value
  until "$0" agree --op max --json $value; do
    [[ $("$0" epoch --json) != *'"state":"excluded"'* ]] || exit 0
    sleep 0.1
  done
  sleep 0.2
done"""
# The writer is a daemon: neither a child of the program nor in its session. $0 is the shared file.
_CONTROLLER_SCRIPT = """
setsid --fork sh -c 'while echo $ROLLCALL_FENCING_TOKEN $1 >>"$0"; do sleep 0.02; done' "$0" "$1"
exec sleep infinity"""
_NAME_PREFIX = "agreement-"


def is_workload_member(member: str | None) -> bool:
    return f"/{_NAME_PREFIX}" in (member or "")


class AgreementWorkload:
    def __init__(self, cluster: Cluster, rng: random.Random) -> None:
        self.history = History()
        self._cluster = cluster
        self._rng = rng
        self._serial_numbers = itertools.count()
        self._ranks: dict[Node, tuple[str, Process]] = {}  # member name and `run`
        self._controllers: dict[Node, tuple[str, Process]] = {}
        self._excluded_nodes: list[str] = []  # since the last check_exclusions()
        self._lock_path = cluster.lab.directory / "lock_writes"
        self._lock_path.touch()
        self._lock_file = self._lock_path.open()
        for node in cluster:
            self._start_observer(node)

    def kill_rank(self) -> Action:
        _, wrapper = self._ranks[self._rng.choice(self._cluster.nodes)]
        wrapper.signal(signal.SIGKILL, group=True)
        yield lambda: not wrapper.running

    def kill_holder(self) -> Action:
        yield from self._signal_holder(signal.SIGKILL)

    def stop_holder(self) -> Action:
        yield from self._signal_holder(signal.SIGSTOP)

    def wait_for_progress(self) -> list[Violation]:
        """Restarts what has exited, until all ranks complete a round and a controller writes."""
        call_counts = {member: len(calls) for member, calls in self.history.calls.items()}
        write_count = len(self._read_lock_writes())

        def find_obstacle() -> str | None:
            self._restart_exited_workers()
            members = [member for member, _ in self._ranks.values()]
            for observer, epochs in self.history.epochs.items():
                if not epochs or epochs[-1]["state"] != "active" or members != [
                        member["member"] for member in epochs[-1]["members"]]:
                    return f"{observer} has {epochs[-1:]}, expected {members}"
            for member, wrapper in self._ranks.values():
                if len(self.history.calls[member]) < call_counts.get(member, 0) + 2:
                    return f"no round at {wrapper.format_report()}"
            return None if len(self._read_lock_writes()) > write_count else "no lock holder"

        if self._cluster.lab.poll_until(DEFAULT_TIMEOUT_S, lambda: not find_obstacle()):
            return []
        return [("no progress", find_obstacle() or "")]

    def check_exclusions(self, failed_nodes: Collection[str]) -> list[Violation]:
        """Only the ranks on `failed_nodes` may have been excluded since the previous call."""
        excluded_nodes, self._excluded_nodes = self._excluded_nodes, []
        return [("false exclusion", f"the rank on {node}")
                for node in excluded_nodes if node not in failed_nodes]

    def _signal_holder(self, signal_number: int) -> Action:
        token, holder = self._read_lock_writes()[-1]
        has_timed_out = make_timer(DEFAULT_TIMEOUT_S)  # wait_for_progress() then reports it
        for wrapper in [run for member, run in self._controllers.values() if member == holder]:
            wrapper.signal(signal_number, group=True)
            yield lambda: has_timed_out() or self._read_lock_writes()[-1][0] != token
            wrapper.signal(signal.SIGCONT, group=True)

    def _read_lock_writes(self) -> list[tuple[int, str]]:
        writes = self.history.lock_writes
        writes += [(int(token), holder) for token, holder in map(str.split, self._lock_file)]
        return writes

    def _restart_exited_workers(self) -> None:
        for node in self._cluster:
            if node not in self._ranks or not self._ranks[node][1].running:
                if node in self._ranks and self._ranks[node][1].returncode == 0:
                    self._excluded_nodes.append(node.name)
                self._start_rank(node)
            if node not in self._controllers or not self._controllers[node][1].running:
                self._start_controller(node)

    def _start_observer(self, node: Node) -> None:
        epochs = self.history.epochs[node.name] = []
        node.host.start(get_rollcall_path(), "epoch", "--group", "soak", "--follow", "--json",
                        on_line=lambda _, line: epochs.append(json.loads(line)))

    def _start_rank(self, node: Node) -> None:
        name = f"{_NAME_PREFIX}rank{next(self._serial_numbers)}"
        calls = self.history.calls[f"{node}/{name}"] = []

        def record_line(_: float, line: str) -> None:
            fields = json.loads(line)
            if isinstance(fields, int):
                calls.append(Call(fields))
            else:
                calls[-1].outcome = (fields["value"], fields["epoch"])

        self._ranks[node] = f"{node}/{name}", node.host.start(
            get_rollcall_path(), "run", "--name", name, "--group", "soak",
            "--rank", node.host.index, "--size", len(self._cluster),
            "--", "bash", "-c", _RANK_SCRIPT, get_rollcall_path(), on_line=record_line)

    def _start_controller(self, node: Node) -> None:
        name = f"{_NAME_PREFIX}controller{next(self._serial_numbers)}"
        member = f"{node}/{name}"
        self._controllers[node] = member, node.spawn(
            "run", "--name", name, "--exclusive", "soak",
            "--", "sh", "-c", _CONTROLLER_SCRIPT, self._lock_path, member)
