"""The one memory limit, shared by cached blocks, read-ahead and upload parts."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from . import config
from .workers import POLL_SECONDS, check_cancelled

# Writers can sit on their bytes for ever, so a quarter is always left for readers.
_WRITERS_SHARE = 0.75


class Budget:
    """Counts reserved bytes. `lock` also guards the block cache, which gives memory back through `evict`."""

    def __init__(self, evict: Callable[[bool], bool]) -> None:
        self.lock = threading.Condition(threading.RLock())
        self.used = self.peak = 0
        self._evict = evict
        self._writing = 0

    def try_reserve(self, size: int, *, urgent: bool) -> bool:
        """An urgent reservation may evict blocks that a reader is about to use."""
        with self.lock:
            while self.used + size > config.current().memory_limit:
                if not self._evict(urgent):
                    return False
            self._take(size)
            return True

    def reserve(self, size: int) -> None:
        """Waits for transfers to return memory.

        In the end it goes over the limit instead, since a backend that reads through the plugin would wait for itself.
        """
        patience = time.monotonic() + config.current().timeout / 2
        with self.lock:
            while not self.try_reserve(size, urgent=True):
                if time.monotonic() > patience:
                    return self._take(size)
                check_cancelled()
                self.lock.wait(POLL_SECONDS)

    def release(self, size: int) -> None:
        with self.lock:
            self.used -= size
            self.lock.notify_all()

    def try_reserve_for_writer(self, size: int, *, urgent: bool) -> bool:
        with self.lock:
            within_share = self._writing + size <= config.current().memory_limit * _WRITERS_SHARE
            if not (within_share and self.try_reserve(size, urgent=urgent)):
                return False
            self._writing += size
            return True

    def release_for_writer(self, size: int) -> None:
        with self.lock:
            self._writing -= size
            self.release(size)

    def _take(self, size: int) -> None:
        self.used += size
        self.peak = max(self.peak, self.used)
