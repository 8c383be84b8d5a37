"""torchrun, except that rank 0 of three nodes sets its link down before it assigns the ranks."""

import subprocess

from torch.distributed.elastic.agent.server.api import SimpleElasticAgent
from torch.distributed.run import main

assign_ranks = SimpleElasticAgent._assign_worker_ranks


def assign_ranks_with_fault(agent, store, rank, size, spec):
    if (rank, size) == (0, 3):
        store.wait([f"torchelastic/role_info/{peer}" for peer in (1, 2)])
        subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)
    return assign_ranks(agent, store, rank, size, spec)


SimpleElasticAgent._assign_worker_ranks = assign_ranks_with_fault
main()
