"""Time, passed in so that tests can move it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

IsLate = Callable[[], bool]

REQUEST_SECONDS = 20  # API Gateway hangs up at 30.


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep

    def deadline(self, seconds: float = REQUEST_SECONDS) -> IsLate:
        """Return a function that tells whether that much time has passed."""
        end = self.now() + seconds
        return lambda: self.now() >= end

    def wait(self, seconds: float, unless: Callable[[], bool]) -> None:
        is_over = self.deadline(seconds)
        while not (is_over() or unless()):
            self.sleep(0.25)
