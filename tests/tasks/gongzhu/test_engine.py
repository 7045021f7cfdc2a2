import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.search.env import GameEnv
from lit_rl.search.mcts import SimulationBudget, search
from lit_rl.tasks.gongzhu import engine, score
from lit_rl.tasks.gongzhu.engine import BEST, MOVER, PILES, TABLE, WINNER
from lit_rl.tasks.gongzhu.names import NAMES, card_of, listed
from tests.tasks.gongzhu.positions import GAME, bits, random_game

HEARTS = NAMES[13:26]
SEEDS = st.integers(0, 2**32)


def conformance(name):
    path = Path(__file__).parents[4] / "shared" / "gongzhu" / name
    if not path.exists():
        pytest.skip(f"the reference's {name} is not in ../shared/gongzhu")
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_environment_replays_every_reference_game():
    games = conformance("games.jsonl")
    decks = np.array([[card_of(c) for hand in game["hands"] for c in hand] for game in games])
    plays = torch.tensor([[card_of(card) for card in game["plays"]] for game in games])
    env, lead = GameEnv(GAME, len(games)), 0
    step = env.reset(state=engine.deal(decks, np.array([game["leader"] for game in games])))
    for turn in range(52):
        assert step["action_mask"].gather(1, plays[:, turn, None]).all() and not step["done"].any()
        sign, step = 1 - 2 * step["to_play"], env.step(step.set("action", plays[:, turn]))["next"]
        lead += sign * step["reward"][:, 0]
        if turn % 4 == 3:
            assert step["state"][:, MOVER].tolist() == [g["winners"][turn // 4] for g in games]
    states = step["state"].numpy()
    piles = [[[NAMES[c] for c in listed(pile)] for pile in state[PILES:TABLE]] for state in states]
    assert step["done"].all() and piles == [game["captured"] for game in games]
    assert engine.scores(states).tolist() == [game["scores"] for game in games]
    assert lead.tolist() == [game["team_diff"] for game in games]


def test_every_reference_pile_scores_exactly():
    piles = conformance("scoring.jsonl")
    assert [score(pile["cards"]) for pile in piles] == [pile["score"] for pile in piles]


@pytest.mark.parametrize(
    ("cards", "points"),
    [
        ([], 0),
        (["C10", "S2"], 50),
        (["C10", "H2"], 0),
        (["SQ", "HA", "C10"], -300),
        (HEARTS[1:], -200),
        ([*HEARTS, "SQ"], 100),
        ([*HEARTS, "DJ", "C10"], 600),
    ],
)
def test_piles_scored_by_hand(cards, points):
    assert score(cards) == points and type(score(cards)) is int


@pytest.mark.parametrize("name", ["sq", "SQ", "QS", "♠Q", "q♠", " s q ", "♠\ufe0fQ"])
def test_a_card_is_read_however_it_is_written(name):
    assert card_of(name) == 10 and card_of("th") == card_of("10H") == card_of("♥10") == 21


@pytest.mark.parametrize(
    ("cards", "cause"),
    [(["SQ", "qs"], "twice"), (["S1"], "not a card"), ([10], "not a card"), ("SQ", "a list")],
)
def test_a_wrong_pile_is_refused(cards, cause):
    with pytest.raises(ValueError, match=cause):
        score(cards)


@given(SEEDS, st.integers(0, 51))
def test_a_player_must_follow_suit_and_may_otherwise_play_anything(seed, moves):
    state, view, _ = random_game(seed, moves)
    hand, trick = listed(state[state[MOVER]]), view.played[0, moves // 4 * 4 :]
    following = [card for card in hand if len(trick) and card // 13 == trick[0] // 13]
    assert np.flatnonzero(GAME.legal(state[None])).tolist() == (following or hand)


@given(SEEDS, st.integers(0, 51), st.integers(1, 3))
def test_features_are_the_same_from_every_seat_and_the_public_ones_hide_the_hands(seed, moves, by):
    state = random_game(seed, moves)[0]
    turned, swapped = state.copy(), state.copy()
    turned[:PILES], turned[PILES:TABLE] = np.roll(state[:TABLE].reshape(2, 4), by, axis=1)
    turned[[WINNER, MOVER]] = (state[[WINNER, MOVER]] + by) % 4
    others = (state[MOVER] + np.array([1, 2, 3])) % 4
    swapped[others] = state[np.roll(others, 1)]
    own, same, other = GAME.observe(states := np.stack([state, turned, swapped]))
    assert (own == same).all() and ((own != other).any() or moves == 51)
    assert (GAME.observe_public(states) == own[: GAME.public_features]).all()


def ignorant(states):
    return np.zeros((len(states), 52), np.float32), np.zeros(len(states), np.float32)


def minimax(states):
    """Return each state's result for team 0, by trying everything."""
    rows, cards = np.nonzero(GAME.legal(states))
    if not len(rows):
        return GAME.lead(states)
    sign, best = 1 - 2 * GAME.team(states), np.full(len(states), -9999)
    np.maximum.at(best, rows, sign[rows] * minimax(GAME.step(states[rows], cards)))
    return sign * best


def test_the_search_agrees_with_minimax_on_endgames():
    for moves in (40, 41, 42, 43):
        states = np.stack([random_game(seed, moves)[0] for seed in range(12)])
        found = search(GAME, ignorant, states, SimulationBudget(10_000, 1))
        assert found.visits.sum(1).max() < 10_000  # so all are solved
        rows, cards = np.nonzero(found.legal)
        exact = minimax(GAME.step(states[rows], cards)) - GAME.lead(states)[rows]
        assert (found.values[rows, cards] == (1 - 2 * GAME.team(states))[rows] * exact).all()
        assert len(set(exact)) > 5


@pytest.mark.parametrize("seat", range(4))
def test_a_seat_that_plays_twice_running_takes_the_sheep_for_its_own_team(seat):
    # It is last to a trick of small diamonds. After the ace it would lead the jack into the king.
    state = np.zeros(engine.WIDTH, np.int64)
    state[:PILES] = np.roll([bits("DJ DA"), bits("DK"), bits("S2"), bits("S3")], seat)
    state[[TABLE, BEST, WINNER, MOVER]] = bits("D3 D4 D5"), card_of("D5"), (seat + 1) % 4, seat
    values = search(GAME, ignorant, state[None], SimulationBudget(0, 2)).values[0]
    assert (values[card_of("DJ")], values[card_of("DA")]) == (100, -100)
