"""How fast a store has been, which limits the read-ahead."""

from __future__ import annotations

import math

_FASTEST_READER = 1.2e9  # bytes a second
_FORGETTING = 1.03


class Pace:
    """What one store's earlier reads say about its next."""

    def __init__(self) -> None:
        self.usual_window = 0  # what the last file needed; shards are alike
        self._fastest_block = math.inf

    def note_fetch(self, seconds: float) -> None:
        self._fastest_block = min(seconds, self._fastest_block * _FORGETTING)

    def useful_window(self, block_size: int) -> float:
        """Enough blocks to cover one fetch. On a fast store, more would only compete with the reader for the CPU."""
        return max(2, self._fastest_block * _FASTEST_READER / block_size)
