"""Usage: replay.py EXAMPLE STEP_COUNT PARAMETER_FILE...

Prints the first file's largest difference from the other files, from a serial run of the example,
and from a serial run that omits one step.
"""

import runpy
import sys

import torch

example = runpy.run_path(sys.argv[1])
steps = range(int(sys.argv[2]))
first, *others = map(torch.load, sys.argv[3:])


def replay_steps(step_numbers):
    model, optimizer = example["create_model"]()
    for step in step_numbers:
        optimizer.zero_grad()
        example["compute_loss"](model, step, 0, 1).backward()
        optimizer.step()
    return model.state_dict()


def compute_difference(parameters):
    return max((parameters[name] - first[name]).abs().max().item() for name in first)


print(max(map(compute_difference, others)), compute_difference(replay_steps(steps)),
      compute_difference(replay_steps(step for step in steps if step != 10)))
