"""Trains a small model on whichever workers are alive, with no restart after a failure.

    torchrun --rdzv-backend rollcall --rdzv-endpoint n1 --nnodes 2:4 elastic_training.py
    rollcall run --group training --rank $RANK --size 4 -- python elastic_training.py

The workers divide each step's batch, so the result does not depend on their number.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import rollcall
import rollcall.torch

BATCH_SIZE = 48
FEATURE_COUNT = 8


def create_model() -> tuple[Any, Any]:
    """Returns the model and its optimizer."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(FEATURE_COUNT, 32), torch.nn.Tanh(),
                                torch.nn.Linear(32, 1)).double()
    return model, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


def compute_loss(model: Any, step: int, index: int, size: int) -> Any:
    """Returns the loss of worker `index`, scaled so that the mean is that of the whole batch."""
    generator = torch.Generator().manual_seed(step)
    inputs = torch.randn(BATCH_SIZE, FEATURE_COUNT, generator=generator).double()[index::size]
    errors = model(inputs) - inputs.sum(dim=1, keepdim=True).sin()
    return errors.square().sum() * size / BATCH_SIZE


@rollcall.torch.elastic(backend="gloo")
def train(epoch: rollcall.Epoch, model: Any, optimizer: Any, options: argparse.Namespace) -> None:
    first_step = rollcall.torch.sync_state(model, optimizer)
    replica = DistributedDataParallel(model)
    for step in range(first_step, options.steps):
        loss = compute_loss(replica, step, dist.get_rank(), len(epoch.members))
        optimizer.zero_grad()
        loss.backward()
        rollcall.torch.commit_step(optimizer)
        print(f"step {step} world {len(epoch.members)} epoch {epoch.number} loss {loss.item():.4f}",
              flush=True)
        time.sleep(options.pause)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--pause", type=float, default=0.01, help="seconds after each step")
    parser.add_argument("--output", type=Path, help="a file for this worker's final parameters")
    options = parser.parse_args()
    model, optimizer = create_model()
    train(model, optimizer, options)
    if options.output:
        torch.save(model.state_dict(), options.output)


if __name__ == "__main__":
    main()
