"""A new TCPStore for each epoch, since gloo would read an earlier group's addresses from it."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import torch.distributed as dist


def get_connect_timeout(member_count: int, failure_count: int) -> timedelta:
    """Short, as connecting cannot be interrupted, and every member has just voted."""
    return timedelta(seconds=(1 + member_count / 50) * 2**failure_count)


class StoreServer:
    def __init__(self) -> None:
        self._store: Any = None

    def open_store(self) -> int:
        """Returns the port of a store that no group has used."""
        if self._store is None:
            self._store = dist.TCPStore("localhost", 0, is_master=True, wait_for_workers=False)
        return int(self._store.port)

    def take_store(self) -> Any:
        """Returns that store or None. It serves until its last reference is dropped."""
        store, self._store = self._store, None
        return store
