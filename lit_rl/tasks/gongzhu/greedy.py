"""ScrofaZero's MrGreed: it plays each card to the end of the trick, in sampled determinizations."""

import numpy as np

from lit_rl.tasks.gongzhu.cards import (
    DOUBLER,
    PIG,
    SHEEP,
    any_of,
    has,
    in_suit,
    lowest,
    raw_points,
    size,
)
from lit_rl.tasks.gongzhu.determinization import sample
from lit_rl.tasks.gongzhu.engine import BEST, MOVER, PILES, TABLE, WINNER, beats, playable
from lit_rl.tasks.gongzhu.views import Views, reseed
from lit_rl.utils.compiling import compiled

_DETERMINIZATIONS = 20
_PLAIN, _HEARTS = [0, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11], [0, 0, 1, 1, 2, 3, 4, 5, 6, 0, 0, 0, 0]
_RELIEF = np.array(_PLAIN + _HEARTS + _PLAIN + _PLAIN)  # of being rid of a card
_NOTHING = -(10**9)


@compiled
def greedily(views: Views, seed: int) -> np.ndarray:
    """Choose the card with the best sum, over determinizations, of trick value and relief."""
    cards = np.empty(len(views.hands), np.int64)
    for row, determinizations in enumerate(sample(views, _DETERMINIZATIONS, seed)):
        reseed(views, row, seed + 1)
        state, hand = determinizations[0], views.hands[row]
        unseen, is_last = (
            (state[0] | state[1] | state[2] | state[3]) & ~hand,
            size(state[TABLE]) == 3,
        )
        rest, most, best = playable(hand, state[BEST]), _NOTHING, 0
        while rest:
            card, rest = lowest(rest), rest & (rest - 1)
            total = 0
            for determinization in determinizations:
                total += _worth(determinization, card, unseen)
            if state[BEST] < 0 and size(hand) > 10:  # an early lead should shorten a suit
                spare = size(in_suit(unseen, card // 13)) - 3 * size(in_suit(hand, card // 13))
                total += 10 * _DETERMINIZATIONS * spare
            if total > most:
                most, best = total, 0
            best |= (total == most) << card
        cards[row] = lowest(best) if is_last else any_of(best)
    return cards


@compiled
def _worth(state: np.ndarray, card: int, unseen: int) -> int:
    """Finish the trick after a card, with each later seat choosing its own best in the same way."""
    mover, depths = state[MOVER], 4 - size(state[TABLE])
    taken = state[PILES] | state[PILES + 1] | state[PILES + 2] | state[PILES + 3]
    quarter = (-200 - raw_points(taken)) // 4  # of the points that are still to be won
    stake = quarter + raw_points(state[PILES + mover])
    # A stack, with a level for each seat still to play: Numba cannot cache a recursive function.
    table, best, winner, at_large, untried, trying, most, result = np.empty((8, 5), np.int64)
    table[0], best[0], winner[0] = state[TABLE], state[BEST], state[WINNER]
    at_large[0], untried[0], most[0], depth = unseen, 1 << card, _NOTHING, 0
    while depth > 0 or untried[0]:
        if depth < depths and untried[depth]:
            seat, trying[depth] = (mover + depth) % 4, lowest(untried[depth])
            untried[depth] &= untried[depth] - 1
            takes, hand = beats(trying[depth], best[depth]), state[(seat + 1) % 4]
            table[depth + 1] = table[depth] | 1 << trying[depth]
            best[depth + 1] = trying[depth] if takes else best[depth]
            winner[depth + 1] = seat if takes else winner[depth]
            depth += 1
            # To the others, the real player's cards are at large too.
            at_large[depth], most[depth] = (at_large[depth - 1] | state[mover]) & ~hand, _NOTHING
            untried[depth] = playable(hand, best[depth])
            continue
        if depth == depths:
            value = _trick_value(table[depth], state[PILES + winner[depth]], quarter)
            result[depth] = value if winner[depth] % 2 == 0 else -value  # for team 0
        depth -= 1
        own = result[depth + 1] if (mover + depth) % 2 == 0 else -result[depth + 1]
        worth = own + _relief(trying[depth], at_large[depth], stake)
        if worth > most[depth]:
            most[depth], result[depth] = worth, result[depth + 1]
    return most[0]


@compiled
def _trick_value(trick: int, pile: int, quarter: int) -> int:
    if has(trick, DOUBLER):
        return 2 * raw_points(trick) + raw_points(pile) + quarter
    return 2 * raw_points(trick) if has(pile, DOUBLER) else raw_points(trick)


@compiled
def _relief(card: int, at_large: int, stake: int) -> int:
    """A card that could catch the pig or the doubler is a burden, and the sheep an asset."""
    if PIG < card < 13 and has(at_large, PIG):
        return _RELIEF[card] + 10 + 20 * (card - PIG)
    if SHEEP < card < 39 and has(at_large, SHEEP):
        return _RELIEF[card] - 10 * (card - SHEEP)
    if card > DOUBLER and has(at_large, DOUBLER):
        return _RELIEF[card] + int(-(card - DOUBLER) * stake / 10)
    return _RELIEF[card]
