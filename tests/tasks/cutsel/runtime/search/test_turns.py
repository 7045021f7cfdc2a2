"""The rules that bound the search's share, in a solve with a deadline of 100 s."""

import pytest

from lit_rl.tasks.cutsel.runtime.search.turns import TREE, Turns, horizon_s


def after(tree_s, search_s, gains, gap, hopes_to_finish=True):
    (turns := Turns(hopes_to_finish)).end(TREE, tree_s, False, gap)
    turns.end("random", tree_s + search_s, gains, gap)
    return turns


@pytest.mark.parametrize(
    ("tree_s", "most_s", "gains", "gap", "awaits_root"),
    [
        (2, 18, True, 0.5, False),  # nine tenths, however well it does
        (7, 3, True, 0.5, True),
        (18, 2, True, 0.01, False),  # a tenth, while the solve may end by itself
        (50, 450, True, 0.01, False),
        (10, 25, False, 0.5, False),  # its patience, and twice the tree's time
    ],
)
def test_the_tree_is_owed_a_turn_once_the_search_has_had_its_share(
    tree_s, most_s, gains, gap, awaits_root
):
    assert not after(tree_s, 0.99 * most_s, gains, gap).is_tree_owed(100, awaits_root)
    assert after(tree_s, 1.01 * most_s, gains, gap).is_tree_owed(100, awaits_root)


def test_a_policy_for_a_deadline_may_search_early_however_small_the_gap():
    assert after(2, 10, True, 0.01).is_tree_owed(100, awaits_root=False)
    assert not after(2, 10, True, 0.01, hopes_to_finish=False).is_tree_owed(100, awaits_root=False)


def test_efforts_grow_with_the_time_so_far_up_to_the_deadline():
    assert [horizon_s(s, 100) for s in (1, 10, 50)] == [10, 100, 100]
