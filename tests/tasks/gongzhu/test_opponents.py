import numpy as np
import pytest

from lit_rl.tasks.gongzhu.matches import duplicate, opponent
from lit_rl.tasks.gongzhu.names import NAMES
from tests.tasks.gongzhu.positions import GAME, view_of


@pytest.mark.parametrize(
    ("first", "second", "published", "error"),
    [("rules", "random", 194, 4), ("greedy", "random", 275, 5), ("greedy", "rules", 80, 6)],
)
def test_the_opponents_are_as_strong_as_the_references(first, second, published, error):
    deals = GAME.start(500, np.random.default_rng(0))
    leads = duplicate(deals, opponent(first), opponent(second)) @ [1, -1]
    assert abs(leads.mean() - published) < 2.5 * np.hypot(error, leads.std() / len(leads) ** 0.5)


def test_a_duplicate_deal_cancels_the_luck_of_the_cards():
    totals = duplicate(GAME.start(20, np.random.default_rng(0)), *[opponent("greedy")] * 2)
    assert (totals[:, 0] == totals[:, 1]).all() and totals.std() > 0


@pytest.mark.parametrize(
    ("hand", "played", "card"),
    [
        ("SK H2 H9 D2 D3 D4", "", "H9"),  # the shortest safe suit
        ("HA SK C10", "D2", "HA"),
        ("H2 C3 C4", "D2", "H2"),
        ("S3 SQ SA", "SK", "SQ"),
        ("S3 SQ SA", "S2 S4 S5", "SA"),
        ("S3 SJ SA", "S2", "SJ"),
        ("CJ CK CA", "C10 CQ C2", "CJ"),
        ("D2 DJ DA", "D3 D4 D5", "DJ"),
        ("D2 DJ", "D3 D4 DQ", "D2"),
        ("H2 H8 HK", "H5 H9", "H8"),
    ],
)
def test_the_rule_based_opponent_follows_its_rules(hand, played, card):
    assert NAMES[opponent("rules")(view_of(hand, played))[0]] == card


@pytest.mark.parametrize(
    ("spades", "played", "card"),
    [
        ("S2 SQ SA", "S3 S4 SK", "SQ"),  # an opponent takes it
        ("S2 SQ SA", "S3 SK S4", "SA"),  # the partner would
        ("S2 S9 SA", "S3 S4 SQ", "S9"),
    ],
)
def test_the_greedy_opponent_minds_who_takes_the_pig(spades, played, card):
    hand = f"{spades} H2 H3 H4 D2 D3 D4 C2 C3 C4 C5"
    assert NAMES[opponent("greedy")(view_of(hand, played))[0]] == card
