"""What every scenario is given."""

import contextlib
from dataclasses import dataclass, field

from benchmarks.speed import rig, rounds


@dataclass
class Bench:
    folder: str
    load: object
    real: str
    small: str
    rounds: int
    events: int
    """In one round at full speed. The other sizes follow it."""
    history: int
    servers: object = None
    kept: contextlib.ExitStack = None
    """Closed when the servers stop."""
    filled: dict = field(default_factory=dict)
    """Gateways with a stored history, by its size."""
    notes: list = field(default_factory=list)

    @property
    def letters(self):
        """How many dead letters, retries or waiting deliveries make a large backlog."""
        return self.history // 100

    def hookyard(self, destinations=None, **more):
        return rig.hookyard(self.servers, self.folder, destinations or {"one": self.to("one")}, **more)

    def to(self, path, **settings):
        return rig.destination(self.load.url(path), **settings)

    async def compare(self, ours, beside, *measures, steady=False):
        margin = min(2, self.rounds) if steady else self.rounds
        return await rounds.compare(ours, beside, measures, margin, steady=steady)

    def sending(self, side, payloads, count=None, **how):
        return lambda: self.load.send(side.port, payloads, count or self.events, **how)

    async def warm(self, *sides, **how):
        for side in sides:
            await self.load.send(side.port, self.real, self.events // 3 // max(1, how.get("copies", 1)), **how)
