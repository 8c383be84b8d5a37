"""A PyTorch program that knows nothing of rollcall: one all_reduce every 10 ms."""

import argparse
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--stop-file", type=Path, help="all ranks exit once one finds this file")
parser.add_argument("--timeout", type=float, help="of each collective, in seconds")
options = parser.parse_args()

dist.init_process_group("gloo")
if options.timeout:
    dist.barrier()  # the ranks start at different times
    dist.set_timeout(timedelta(seconds=options.timeout))
step = 0
while True:
    stop_votes = torch.tensor([int(bool(options.stop_file) and options.stop_file.exists())])
    dist.all_reduce(stop_votes)
    if stop_votes.item():
        break
    print(f"step {step} world {dist.get_world_size()}", flush=True)
    step += 1
    time.sleep(0.01)
dist.destroy_process_group()
