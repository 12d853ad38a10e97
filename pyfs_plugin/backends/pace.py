"""How fast a store has been, which shapes the read-ahead."""

from __future__ import annotations

import math
import time

_FASTEST_READER = 1.2e9  # bytes a second
_FORGETTING = 1.03
_NEAR_SECONDS = 0.005
_FIRST_PAUSE, _LONGEST_PAUSE = 60.0, 3600.0


class Pace:
    """What one store's earlier reads say about its next."""

    def __init__(self) -> None:
        self.usual_window = 0  # what the last file needed; shards are alike
        self.run_lag = 0.0  # passed on from file to file, since a short one ends before it can tell
        self._fastest_block = math.inf
        self._is_near = False
        self._runs_resume_at, self._pause = 0.0, _FIRST_PAUSE

    def note_fetch(self, seconds: float) -> None:
        self._fastest_block = min(seconds, self._fastest_block * _FORGETTING)

    def note_answer(self, seconds: float) -> None:
        self._is_near |= seconds < _NEAR_SECONDS

    def pause_runs(self) -> None:
        self.run_lag = 0.0
        if self.suits_runs():
            self._is_near, self._runs_resume_at = False, time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def suits_runs(self) -> bool:
        return self._is_near and time.monotonic() >= self._runs_resume_at

    def useful_window(self, block_size: int) -> float:
        """Enough blocks to cover one fetch. On a fast store, more would only compete with the reader for the CPU."""
        return max(2, self._fastest_block * _FASTEST_READER / block_size)
