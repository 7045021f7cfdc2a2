import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

from lit_rl.episodes import concatenate, pack, padded

episodes = st.lists(st.lists(st.integers(0, 99), max_size=4), min_size=1, max_size=4)


def batch_of(episode):
    steps = [
        TensorDict(rows=torch.tensor(rows, dtype=torch.long), next={"reward": [1.0]})
        for rows in episode
    ]
    batch = pack(steps, ["rows"], ["rows"])
    batch["steps", "episode"] = torch.zeros(len(steps), dtype=torch.long)
    return batch.set("episodes", TensorDict(group=[0], batch_size=[1]))


@given(st.lists(episodes, min_size=1, max_size=4), st.data())
def test_any_steps_of_joined_episodes_get_their_own_rows_back(played, data):
    plain = [(number, rows) for number, episode in enumerate(played) for rows in episode]
    chosen = data.draw(st.lists(st.integers(0, len(plain) - 1), min_size=1))

    batch = concatenate([batch_of(episode) for episode in played])
    rows, counts = padded(batch, "rows", torch.tensor(chosen))

    assert batch["steps", "episode"].tolist() == [number for number, _ in plain]
    assert batch["episodes", "group"].tolist() == list(range(len(played)))
    for row, count, step in zip(rows.tolist(), counts.tolist(), chosen, strict=True):
        assert row[:count] == plain[step][1] and not any(row[count:])
