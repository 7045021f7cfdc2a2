import numpy as np

from lit_rl.tasks.joinorder.policy.guard import Guard, Trial


def test_the_guard_lets_through_the_kind_of_query_that_gained():
    trials = [
        Trial([size, 0], postgres=10 * np.exp(size - 3), learned=10, weight=1) for size in range(7)
    ]
    guard = Guard.tuned(trials * 9, trials)
    assert [guard.allows([size, 0]) for size in (0, 2, 4, 6)] == [False, False, True, True]
    # Gains on the training queries alone convince it of nothing.
    guard = Guard.tuned(trials * 9, [trial._replace(learned=1000) for trial in trials])
    assert not any(guard.allows([size, 0]) for size in range(7))
