from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.tasks.gongzhu import Player
from lit_rl.tasks.gongzhu.determinization import sample
from lit_rl.tasks.gongzhu.engine import MOVER, PILES
from lit_rl.tasks.gongzhu.inference import log_likelihoods, resample
from lit_rl.tasks.gongzhu.matches import duplicate, opponent
from lit_rl.tasks.gongzhu.names import NAMES, as_set, card_of, listed
from tests.tasks.gongzhu.positions import GAME, arguments, bits, random_game, shown_voids, view_of

SEEDS = st.integers(0, 2**32)
HAND = NAMES[:5] + NAMES[13:17] + NAMES[26:30]  # S2 to S6, H2 to H5, D2 to D5


@pytest.fixture(scope="module")
def player():
    return Player.load(layouts=4)


@given(SEEDS, st.integers(0, 51))
def test_layouts_fit_all_that_has_been_seen(seed, moves):
    state, view, seats = random_game(seed, moves)
    for determinization in sample(view, 5, 0)[0]:
        assert (determinization[PILES:] == state[PILES:]).all() and determinization[
            state[MOVER]
        ] == view.hands[0]
        assert (
            determinization[:PILES].sum()
            == np.bitwise_or.reduce(determinization[:PILES])
            == state[:PILES].sum()
        )
        assert (np.bitwise_count(determinization[:PILES]) == np.bitwise_count(state[:PILES])).all()
        held = {(seat, card // 13) for seat in range(4) for card in listed(determinization[seat])}
        assert not held & shown_voids(view, seats)


@pytest.mark.parametrize("seed", range(6))
def test_every_layout_that_fits_is_as_likely_as_any_other(seed):
    state, view, seats = random_game(seed, 44)
    others, voids = [seat for seat in range(4) if seat != state[MOVER]], shown_voids(view, seats)
    fitting = {
        tuple(as_set(order[at : at + 2]) for at in (0, 2, 4))
        for order in permutations(listed(state[others].sum()))
        if not {(others[place // 2], card // 13) for place, card in enumerate(order)} & voids
    }
    counts = Counter(map(tuple, sample(view, 400 * len(fitting), 0)[0][:, others].tolist()))
    assert counts.keys() == fitting and all(320 < count < 480 for count in counts.values())


def test_a_choice_cannot_depend_on_the_hidden_cards(player):
    deal = GAME.start(1, np.random.default_rng(3))
    deal[:, MOVER] = 0
    deals, seen = np.repeat(deal, 3, axis=0), []
    deals[1, 1:4], deals[2, 1:4] = deal[0, [2, 3, 1]], deal[0, [3, 1, 2]]

    def watched(views):
        seen.append(player._values(views))
        return player._cards(views)

    duplicate(deals, watched, opponent("random"))
    np.testing.assert_allclose(seen[0], seen[0][[0, 0, 0]], atol=0.01)
    open_handed = player._policy.search(deals, player._policy.budget).values
    assert np.abs(open_handed[0] - open_handed[1]).max() > 1  # though they do matter


def test_a_seat_that_kept_the_pig_from_an_opponents_ace_is_unlikely_to_hold_it(player):
    view = view_of(" ".join(HAND), "SA S7", leader=0)
    determinizations = sample(view, 300, 0)
    logs, holds = (
        log_likelihoods(player._policy, view, determinizations)[0],
        determinizations[0, :, 1] & bits("SQ"),
    )
    assert logs[holds > 0].mean() < logs[holds == 0].mean() - 1


def test_searches_are_shared_out_by_weight():
    assert resample(np.log([[1, 1e-9, 5, 2]]) - 999, 8).tolist() == [[1 / 8, 0, 5 / 8, 2 / 8]]


@given(SEEDS, st.integers(0, 51))
def test_any_real_position_gets_a_legal_card_and_the_same_one_again(player, seed, moves):
    state, view, _ = random_game(seed, moves)
    card = player.choose(**arguments(state, view))
    assert GAME.legal(state[None])[0, card_of(card)]
    assert card == player.choose(**arguments(state, view))


def test_the_shipped_player_beats_the_rules_by_far(player):
    deals = GAME.start(60, np.random.default_rng(0))
    assert (duplicate(deals, player._cards, opponent("rules")) @ [1, -1]).mean() > 60


@pytest.mark.parametrize(
    ("seat", "hand", "leader", "played", "cause"),
    [
        (4, HAND, 0, "", "seat must be 0, 1, 2 or 3"),
        (0, HAND, "0", "", "leader must be"),
        (1, HAND, 0, "", "turn of seat 0, not of seat 1"),
        (0, HAND[1:], 0, "", "must have 13 cards by now, not 12"),
        (0, [*HAND[1:], "S3"], 0, "", "hand: S3 is there twice"),
        (0, [*HAND[1:], "X3"], 0, "", "hand: 'X3' is not a card"),
        (1, HAND, 0, "S2", "S2 is in the hand, but has been played"),
        (0, [], 0, " ".join(NAMES), "the game is over"),
        (2, HAND[1:], 0, "CA HA C3 C4 CK C5", "seat 1 played C5 after failing to follow"),
        (1, HAND[1:], 0, "SA CA S7 S8 DA", "the hand has S3, but seat 1 did not follow spades"),
        (0, HAND[1:], 0, "CA HA HK HQ", "fit no other hands"),
    ],
)
def test_an_impossible_position_is_refused_with_its_cause(
    player, seat, hand, leader, played, cause
):
    with pytest.raises(ValueError, match=cause):
        player.choose(seat, hand, leader, played.split())
