import numpy as np
import pytest
from gymnasium import spaces

from lit_rl.errors import InputError
from lit_rl.tasks.gym.baselines import Controller
from lit_rl.tasks.gym.codec import Codec


def codec_of(actions):
    return Codec.of(spaces.Discrete(2), actions, None, "action_mask")


@pytest.mark.parametrize(
    ("actions", "good", "bad"),
    [
        (spaces.Discrete(2, start=5), [5, 6.0, np.array([6])], [4, 7, 5.5, None, (5, None), "a"]),
        (spaces.MultiDiscrete([2, 3]), [[1, 2]], [[2, 1], [1], 1]),
        (spaces.Box(-1, 1, (1,)), [0.5, [3.0]], [np.nan, [np.inf], [0, 0], {}]),
    ],
)
def test_a_controllers_action_must_be_one_of_the_environments(actions, good, bad):
    echo = Controller("copy:copy", codec_of(actions))
    for given, taken in zip(good, echo._choose([], good), strict=True):
        assert (taken.shape, taken.dtype) == (actions.shape, actions.dtype)
        assert (taken == given).all()
    for given in bad:
        with pytest.raises(InputError, match=r"copy:copy returned .* not one of"):
            echo._choose([], [given])


def test_bounds_too_wide_to_scale_to_get_a_note(capfd):
    wide = codec_of(spaces.Box(0, 1e7, (1,)))
    assert "RescaleAction" in capfd.readouterr().out and wide.decode(np.ones((1, 1))) == 1
    assert codec_of(spaces.Box(0, 1e6, (1,))).decode(np.ones((1, 1))) == 1e6
    codec_of(spaces.Box(0, np.inf, (1,)))
    assert not capfd.readouterr().out


def test_a_nan_action_never_reaches_the_environment():
    with pytest.raises(InputError, match="action is NaN"):
        codec_of(spaces.Box(-1, 1, (2,))).decode(np.array([[0, np.nan]]))
