"""Drives rollcall.torch's rendezvous as torchrun does, without torch and without workers.

Usage: mock_torchrun.py NNODES [JOIN_TIMEOUT]. Prints each world as JSON, and `stopped` where
torchrun would stop its workers. SIGUSR1 means that they failed, SIGUSR2 that they succeeded, and
SIGHUP that they failed with no restart left.
"""

import dataclasses
import json
import os
import random
import signal
import sys

import rollcall
from rollcall.torch._agent import find_or_start_agent
from rollcall.torch._rendezvous import JobEnded, Rendezvous, Settings


def run_worlds(rendezvous, signals):
    while True:
        world = rendezvous.join_world(lambda: random.randrange(1024, 65536))
        print(json.dumps(dataclasses.asdict(world)), flush=True)
        while not signals and not rendezvous.should_restart():
            rendezvous.wait_for_world_end(0.05)
        outcome = signals.pop() if signals else None
        if outcome == signal.SIGUSR2:
            print("finishing", flush=True)
            return rendezvous.wait_for_finish(float(os.environ.get("EXIT_BARRIER_S", 60)))
        print("stopped", flush=True)
        if outcome is not None:
            print("remote" if rendezvous.is_failure_remote(0.1) else "local", flush=True)
        if outcome == signal.SIGHUP:
            rendezvous.announce_abort()
            sys.exit(1)


def main(nnodes, join_timeout=60):
    signals = []
    for number in signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP:
        signal.signal(number, lambda received, _: signals.append(received))
    min_nodes, max_nodes = map(int, nnodes.split(":"))
    settings = Settings("id", min_nodes, max_nodes, None, float(join_timeout), 0.2)
    rendezvous = Rendezvous(find_or_start_agent("n0", "id", max_nodes, None), settings)
    try:
        run_worlds(rendezvous, signals)
    finally:
        rendezvous.close()


try:
    main(*sys.argv[1:])
except rollcall.Error as error:
    print(f"{type(error).__name__}: {error}", flush=True)
    sys.exit(0 if isinstance(error, JobEnded) and error.is_success else 1)
