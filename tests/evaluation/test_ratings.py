import math

import numpy as np
import pytest

from lit_rl.evaluation.ratings import elo, with_ratings


def test_one_match_gives_the_logit_of_its_share_with_a_draw_added():
    # 14.5 of 19 become 15 of 20: odds of 3, with an information of 20 × 3/4 × 1/4.
    rating, margin = 400 * math.log10(3), 1.96 * 400 / math.log(10) / math.sqrt(3.75)
    rated = elo([("new", "old", 14.5, 19)], "old")
    assert rated == {"new": pytest.approx([rating, rating - margin, rating + margin])}


def test_ratings_go_on_rising_once_every_game_against_the_anchor_is_won():
    curve = [
        {"step": 0},
        {"step": 1, "games": {"anchor": [50, 50]}},
        {"step": 2, "games": {"anchor": [50, 50], "step 1": [45, 50]}},
    ]
    unrated, first, second = with_ratings(curve)
    assert "elo" not in unrated and 500 < first["elo"][0] < second["elo"][0] - 250 < 1500


def test_known_strengths_are_recovered_within_their_intervals():
    rng, truth = np.random.default_rng(0), np.arange(6) * 150
    matches = [
        (str(a), str(b), rng.binomial(400, 1 / (1 + 10 ** ((truth[b] - truth[a]) / 400))), 400)
        for a in range(6)
        for b in range(a)
    ]
    rated = elo(matches, "0")
    assert all(low < truth[int(name)] < high < low + 120 for name, (_, low, high) in rated.items())
    assert len(rated) == 5
