"""The benchmark's verdicts: a row gets more rounds while noise could decide it."""

import pytest

from benchmarks.speed.rounds import Measure, compare


def side(figures):
    figures = iter(figures)

    async def run():
        return next(figures)

    return run


@pytest.mark.parametrize(
    ("figures", "rounds", "met"),
    [
        ([95, 96, 91, 10], 3, True),
        ([80, 85, 89, 99], 3, False),
        ([40, 95, 95, 95, 95, 10], 5, True),
        ([99, 80, 80, 80, 80, 99], 5, False),
        ([95, 80] * 10, 9, True),
        ([80, 95] * 10, 9, False),
    ],
)
async def test_rounds_go_on_until_one_side_of_the_target_leads(figures, rounds, met):
    [row] = await compare(side(figures), 100, [Measure("rate", float, "/s", 0.9)], 3, rest=0)
    assert (len(row.ratios), row.met) == (rounds, met)


async def test_each_round_is_compared_with_its_own_partner():
    slower = Measure("arrival", float, "ms", 1.25, at_most=True)
    [row] = await compare(side([11, 30, 22]), side([10, 25, 20]), [slower], 3, rest=0)
    assert (row.ours, row.beside, row.ratios, row.met) == (22, 20, [1.1, 1.2, 1.1], True)


async def test_one_row_in_doubt_keeps_the_rounds_going():
    measures = [Measure("clear", float, "/s", 0.1), Measure("close", float, "/s", 0.9)]
    rows = await compare(side([80, 95, 95, 95, 95]), 100, measures, 3, rest=0)
    assert [len(row.ratios) for row in rows] == [5, 5]


@pytest.mark.parametrize(("figures", "rounds"), [([300], 1), ([600], 1), ([440, 445], 2), ([455, 300, 300, 300], 4)])
async def test_a_steady_figure_is_repeated_only_near_its_limit(figures, rounds):
    [row] = await compare(side(figures), 450, [Measure("memory", float, "MiB", 1, True)], 2, steady=True, rest=0)
    assert len(row.ratios) == rounds
