"""A row of the table, and how many rounds it takes to know whether it meets its target."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

_CLEAR = 0.15
"""A steady figure that is this far from its target needs no second round."""


@dataclass
class Row:
    what: str
    ours: float
    beside: float
    unit: str
    target: float
    """For the ratio of the two."""
    at_most: bool = False
    beside_is: str = "reference"
    ratios: list = field(default_factory=list)
    """Each round's, if there were rounds."""

    @property
    def ratio(self):
        return median(self.ratios) if self.ratios else self.ours / self.beside

    @property
    def met(self):
        return self.meets(self.ratio)

    def meets(self, ratio):
        return ratio <= self.target if self.at_most else ratio >= self.target

    @property
    def margin(self):
        """How many more rounds fell on one side of the target than on the other."""
        return abs(sum(1 if self.meets(ratio) else -1 for ratio in self.ratios))

    @property
    def is_clear(self):
        return all(abs(ratio / self.target - 1) > _CLEAR for ratio in self.ratios) and self.margin == len(self.ratios)


@dataclass
class Measure:
    """How to make a row from the runs of two sides."""

    what: str
    figure: Callable
    """From one run."""
    unit: str
    target: float
    at_most: bool = False
    beside_is: str = "reference"

    def row(self, ours, beside):
        """`beside` is the other side's runs, or a number."""
        ours = [self.figure(run) for run in ours]
        beside = [self.figure(run) for run in beside] if isinstance(beside, list) else [beside] * len(ours)
        ratios = [one / other for one, other in zip(ours, beside, strict=True)]
        return Row(
            self.what, median(ours), median(beside), self.unit, self.target, self.at_most, self.beside_is, ratios
        )


async def compare(ours, beside, measures, margin, *, steady=False, rest=1.0):
    """Run both sides in rounds until each row is decided, and return the rows.

    A side is a function that makes one run, and `beside` may be a number. A row is decided when `margin` more of its
    rounds lie on one side of the target than on the other, or else after three times that many rounds. `steady` is for
    figures such as memory, which vary little.
    """
    sides = [(side, []) for side in (ours, beside) if callable(side)]
    for number in range(3 * margin):
        for side, runs in sides[:: -1 if number % 2 else 1]:  # So that a drift of the machine favours neither.
            runs.append(await side())
            await asyncio.sleep(rest)
        rows = [measure.row(sides[0][1], sides[1][1] if callable(beside) else beside) for measure in measures]
        if all(row.margin >= margin or (steady and row.is_clear) for row in rows):
            break
    return rows
