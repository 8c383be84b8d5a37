"""PyTorch training that survives a lost host. pytorch.md is the manual.

torchrun imports this module for every backend, while torch.distributed.elastic is partly
initialized. So torch is imported only on first use.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from ._elastic import commit_step, elastic, sync_state
    from ._training_group import EpochEnded

__all__ = ["EpochEnded", "commit_step", "elastic", "get_handler_factory", "sync_state"]


def get_handler_factory() -> Callable[[Any], Any]:
    """The entry point of `torchrun --rdzv-backend rollcall`."""
    def create_handler(parameters: Any) -> Any:
        from ._handler import Handler
        return Handler(parameters)

    return create_handler


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "._training_group" if name == "EpochEnded" else "._elastic"
    return getattr(importlib.import_module(module, __name__), name)
