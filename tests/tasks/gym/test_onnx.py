import numpy as np
import pytest

from lit_rl import checkpoint
from lit_rl.callbacks import LastCheckpoint
from lit_rl.tasks.gym import Agent, Gym
from tests.algorithms.test_ppo import fit
from tests.tasks.gym import envs

onnxruntime = pytest.importorskip("onnxruntime")
SLOW = pytest.mark.slow


def raw_inputs(agent, observations):
    def part(observation, path):
        return part(observation[path[0]], path[1:]) if path else observation

    inputs = {
        key: np.array([part(one, about["path"]) for one in observations], about["dtype"])
        for key, about in agent._codec.parts.items()
    }
    if agent._codec.mask_source:
        inputs["action_mask"] = np.array([one["action_mask"] for one in observations], bool)
    return inputs


@pytest.mark.parametrize(
    ("algorithm", "name", "options"),
    [
        ("ppo", "Aim", {"actions": "box", "kind": "dict"}),
        ("ppo", "Aim", {"actions": "multi", "kind": "discrete"}),
        ("dqn", "Cue", {"pairs": True, "kind": "image_stack"}),
        pytest.param("ppo", "Aim", {"actions": "scalar", "kind": "box"}, marks=SLOW),
        pytest.param("ppo", "Masked", {}, marks=SLOW),
        pytest.param("dqn", "Masked", {}, marks=SLOW),
        pytest.param("ppo", "Aim", {"actions": "open", "kind": "tuple"}, marks=SLOW),
        pytest.param("ppo", "Aim", {"actions": "whole", "kind": "multi"}, marks=SLOW),
        pytest.param("ppo", "Aim", {"actions": "binary", "kind": "image"}, marks=SLOW),
    ],
)
def test_onnxruntime_acts_as_the_agent_does(algorithm, name, options, cli, tmp_path):
    task = envs.task_of(name, options)
    if algorithm == "ppo":
        fit(tmp_path, task, 6)
    else:
        envs.train(tmp_path, envs.learner(task), envs.Tapped(task), 1, LastCheckpoint())
    content = checkpoint.read(tmp_path)
    for key, weights in content["state_dict"].items():
        if key.endswith("weight"):  # so that actions vary with the observation
            weights.normal_(std=2 / weights[0].numel() ** 0.5)
    checkpoint.write(content, checkpoint.locate(tmp_path))

    cli("export", tmp_path, "--format=onnx", "--out=agent.onnx")

    agent, space = Agent.load(tmp_path), task._recipe.single().observation_space
    space.seed(0)
    observations = [space.sample() for _ in range(40)]
    observations = [one for one in observations if name != "Masked" or one["action_mask"].any()]
    expected = np.array([agent.act(one) for one in observations])
    session = onnxruntime.InferenceSession("agent.onnx")
    assert {one.shape[0] for one in session.get_inputs()} == {"batch"}
    assert len(np.unique(expected, axis=0)) > 1
    for count in (1, len(observations)):
        (actions,) = session.run(["action"], raw_inputs(agent, observations[:count]))
        np.testing.assert_allclose(actions, expected[:count], atol=1e-5, strict=True)


def test_a_network_that_onnx_cannot_express_is_refused_with_the_cause(cli, tmp_path):
    fit(tmp_path, Gym("CartPole-v1"), 1, encoder=f"{envs.__name__}.Branching")
    words = "export", tmp_path, "--format=onnx", "--out=agent.onnx"
    assert f"--trust {envs.__name__}" in cli(*words, expect=2)
    message = cli(*words, f"--trust={envs.__name__}", expect=2)
    assert "ONNX cannot express" in message and "data-dependent" in message
    assert message.count("\n") == 1 and not (tmp_path / "agent.onnx").exists()
