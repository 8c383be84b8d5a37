"""Usage: faulty_example.py EXAMPLE OUTPUT_DIRECTORY ARGUMENT...

Runs the example, and sets this host's link down for OUTAGE_S at chosen calls.
"""

import collections
import os
import runpy
import socket
import subprocess
import sys
import threading
import types

import torch
import torch.distributed as dist

import rollcall
import rollcall.torch

OUTAGE_S = 2.5
RANK = int(os.environ["ROLLCALL_RANK"])
call_counts = collections.Counter()


def set_link(state):
    subprocess.run(["ip", "link", "set", "eth0", state], check=True)


def inject_fault(owner, name, rank, call_number):
    """Counts the calls of `owner.name` at `rank` while all three ranks are members."""
    original = getattr(owner, name)

    def call_with_fault(*arguments, **keywords):
        if RANK == rank and len(observer.wait_for_epoch().members) == 3:
            call_counts[name] += 1
            if call_counts[name] == call_number:
                print("fault in", name, flush=True)
                set_link("down")
                threading.Timer(OUTAGE_S, set_link, ["up"]).start()
        return original(*arguments, **keywords)

    setattr(owner, name, call_with_fault)


def wait_for_all_ranks(_):
    """Replaces the example's pause, so that no rank finishes during an outage."""
    while len((epoch := observer.wait_for_epoch()).members) < 3:
        observer.wait_for_epoch(epoch.number)


observer = rollcall.Client()
observer.observe_group("training.torch")
inject_fault(dist, "init_process_group", 0, 1)  # at the store's host
inject_fault(dist.distributed_c10d, "ProcessGroupGloo", 1, 2)
inject_fault(dist, "broadcast", 2, 2)  # in the state transfer
inject_fault(torch.Tensor, "backward", 1, 5)
inject_fault(rollcall.torch, "commit_step", 2, 15)
inject_fault(torch.optim.SGD, "step", 0, 25)
example, output_directory = sys.argv[1:3]
sys.argv = [example, *sys.argv[3:], "--output", f"{output_directory}/{socket.gethostname()}.pt"]
main = runpy.run_path(example)["main"]
main.__globals__["time"] = types.SimpleNamespace(sleep=wait_for_all_ranks)
main()
