"""Both searches against exact minimax, and the player on top of them."""

import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_rl.search.gumbel import gumbel_search
from lit_rl.search.matches import Positions, play_twice
from lit_rl.search.symmetries import under_symmetries
from lit_rl.tasks.game.programs import fixed_program
from lit_rl.tasks.game.rules import Rules
from tests.tasks.game.games import CONNECT_FOUR, PILE, TIC_TAC_TOE, minimax, untrained_player

POSITIONS = Path(__file__).parents[4] / "shared/connect_four/positions.csv"
RULES = Rules(TIC_TAC_TOE, {})


def exact_values(states):
    """Return each action's result for the mover, or -inf if it is not legal."""
    values = np.full(states["legal"].shape, -np.inf)
    rows, actions = np.nonzero(states["legal"])
    after = RULES.step(states[rows], actions)["state"]
    values[rows, actions] = (1 - 2 * states["player"][rows]) * list(map(minimax, after))
    return values


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_gumbel_search_agrees_with_minimax_whatever_the_network_says(seed):
    rng = np.random.default_rng(seed)
    states = RULES.openings(rng.integers(3, 8, 20), rng)

    def misleading(some):
        return 5 * rng.normal(size=(len(some), 9)), rng.uniform(-1, 1, len(some))

    found, exact = (
        gumbel_search(RULES, misleading, states, 2000, rng.gumbel(size=(20, 9))),
        exact_values(states),
    )
    is_best = exact == exact.max(1, keepdims=True)
    assert is_best[np.arange(20), found.action].all()
    assert (found.values[found.exact] == exact[found.exact]).all()
    np.testing.assert_allclose((found.policy * is_best).sum(1), 1)
    assert found.visits.sum(1).max() < 2000  # it stops once it knows


def test_a_network_sees_varied_symmetries_and_its_logits_are_turned_back():
    rng, shown = np.random.default_rng(0), []
    states = RULES.openings(np.full(100, 4), rng)
    observations = RULES.observe(states)

    def marks_empty_cells(rows):
        shown.append(rows)
        return rows[:, 18:].astype(np.float32), np.zeros(len(rows))

    network = under_symmetries(marks_empty_cells, RULES.symmetries)
    assert (network(observations)[0] == RULES.legal(states)).all()
    assert 0.7 < (shown[0] != observations).any(1).mean() < 1
    network(observations[::-1])
    assert (shown[1] == shown[0][::-1]).all()  # whatever else is in the batch


def test_plain_mcts_agrees_with_minimax():
    rng = np.random.default_rng(0)
    states = RULES.openings(rng.integers(3, 8, 60), rng)
    actions = fixed_program(RULES, "mcts:2000", 0, rng)(Positions(states, states, None))
    exact = exact_values(states)
    assert (exact[np.arange(60), actions] == exact.max(1)).all()


@pytest.mark.parametrize("game", [CONNECT_FOUR, "open_spiel:connect_four"])
def test_plain_mcts_beats_random_moves_from_both_sides(game):
    rules, rng = Rules(game, {}), np.random.default_rng(0)
    sides = (fixed_program(rules, name, 5, rng) for name in ("mcts", "random"))
    first, second = np.split(rules.lead(play_twice(rules, rules.start(15, rng), *sides).states), 2)
    assert first.mean() > 0.7 and second.mean() < -0.7


def test_a_player_that_moves_twice_running_counts_the_win_as_its_own():
    # Of 4 stones, three and then the last one wins. Taking one or two lets the other finish.
    assert untrained_player(PILE, 50, stones=4).choose([]) == 2
    assert untrained_player(PILE, 50, stones=5).choose([0]) == 2


@pytest.fixture(scope="module")
def player():
    return untrained_player(CONNECT_FOUR, 600)


def test_the_search_alone_wins_blocks_and_repeats_itself(player):
    assert player.choose([0, 6, 0, 6, 0, 6]) == 0 and player.choose(np.array([1, 5, 1, 5, 1])) == 1
    assert player.choose([3, 3]) == player.choose((3, 3)) and type(player.choose([])) is int


@pytest.mark.skipif(not POSITIONS.exists(), reason="no positions in ../shared/connect_four")
def test_proven_values_equal_those_of_solved_endgames(player):
    rows = list(csv.DictReader(POSITIONS.read_text().splitlines()))[:300]
    states = np.concatenate([player._replay(list(map(int, row["moves"]))) for row in rows])
    outcomes = np.sign([[float(row[f"column_{c}"] or "nan") for c in range(7)] for row in rows])
    found = player._policy.best_moves(states, 600)
    assert (states["legal"] == ~np.isnan(outcomes)).all() and found.exact.sum() > 500
    assert (found.values[found.exact] == outcomes[found.exact]).all()


@pytest.mark.parametrize(
    ("moves", "cause"),
    [
        ([3] * 7, r"moves\[6\] is 3, which is not legal there: only \[0, 1, 2, 4, 5, 6\]"),
        ([7], "is 7, which is not legal"),
        ([-1], "is -1, which is not legal"),
        ([0, 1.0], r"moves\[1\] must be an int"),
        ([True], "must be an int"),
        ("33", "must be a list of ints"),
        (None, "must be a list of ints"),
        ([0, 1] * 3 + [0], "the game is over: player 0 has won"),
        ([0, 1] * 3 + [2, 1, 2], "the game is over after 8 moves: player 1 has won"),
    ],
)
def test_an_illegal_move_or_a_finished_game_is_refused_with_its_cause(player, moves, cause):
    with pytest.raises(ValueError, match=cause):
        player.choose(moves)
