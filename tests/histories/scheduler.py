"""Actors that run side by side, and take turns at AWS calls in an order that a seed decides."""

import math
from dataclasses import dataclass, field
from types import SimpleNamespace

from greenlet import getcurrent, greenlet


class Crash(BaseException):
    """The process died: no handler gets to catch it."""


@dataclass(eq=False)
class Actor:
    operation: object  # What the oracle knows it to be doing.
    dies_at: float = math.inf  # Lambda's timeout.
    wakes_at: float = 0
    stalled_for: int = 0  # Turns that others get first.
    holds_clock: bool = False
    thread: greenlet = field(init=False)


class Scheduler:
    def __init__(self, rng, aws):
        self.rng, self.aws = rng, aws
        self.actors = []
        self.current = None
        self._main = getcurrent()

    def start(self, function, operation=None):
        actor = Actor(operation)
        actor.thread = greenlet(function, self._main)
        self.actors.append(actor)
        return actor

    def take_turn(self):
        awake = [actor for actor in self.actors if actor.wakes_at <= self.aws.time]
        if not awake:
            self.aws.time = min(actor.wakes_at for actor in self.actors)
            return
        for actor in awake:
            actor.stalled_for = max(actor.stalled_for - 1, 0)
        self.current = self.rng.choice([a for a in awake if not a.stalled_for] or awake)
        self.current.thread.switch()
        if self.current.thread.dead:
            self.actors.remove(self.current)
        self.current = None

    def pause(self, stall=0, holds_clock=False):
        """Let others run. An actor that has outlived its timeout goes no further."""
        if actor := self.current:
            actor.stalled_for, actor.holds_clock = stall, holds_clock
            self._main.switch()
            actor.holds_clock = False
            if self.aws.time > actor.dies_at:
                raise Crash

    def sleep(self, seconds):
        if self.current:
            self.current.wakes_at = self.aws.time + seconds
            self.pause()
        else:
            self.aws.time += seconds

    def crash(self):
        self.current.dies_at = -math.inf  # So that its `finally` blocks reach nothing either.
        raise Crash


class OneAtATime:
    """Stands in for a thread pool, running its tasks in an order that the seed decides."""

    def __init__(self, rng):
        self.rng = rng

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def map(self, function, items):
        results = {i: function(items[i]) for i in self.rng.sample(range(len(items)), len(items))}
        return [results[i] for i in range(len(items))]

    def submit(self, function, *args):
        if self.rng.random() < 0.5:
            result = function(*args)
            return SimpleNamespace(result=lambda: result)
        return SimpleNamespace(result=lambda: function(*args))
