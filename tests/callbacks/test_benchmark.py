import multiprocessing
import signal

import pytest
import torch

from lit_rl import checkpoint
from lit_rl.algorithms import Reinforce
from lit_rl.callbacks import CheckpointBenchmark, LastCheckpoint
from lit_rl.data import RolloutData
from lit_rl.errors import InputError
from tests.toy import Recorder, ToyPolicy, ToyTask, trainer

RIGHT = 9 * torch.eye(2)


def saved(folder):
    files = sorted((folder / "checkpoints").iterdir())
    return {file.name: checkpoint.read(file) for file in files}


def test_validation_and_not_recency_picks_the_best_also_across_a_resume(tmp_path):
    def fit(folder, steps, **options):
        module, benchmark = Reinforce(ToyPolicy(), lr=1e-9), CheckpointBenchmark(1, keep=2)

        def steer(run, batches):
            for running in benchmark._running:
                running.result()  # so that every step is scored
            # Each level is right or wrong: 1 at step 2, 0 at step 3, and otherwise -1.
            module.policy.high.weight.data = RIGHT * (1 if run.global_step in (2, 3) else -1)
            module.policy.low.weight.data = RIGHT * (-1 if run.global_step == 2 else 1)

        callbacks = Recorder(steer), benchmark, LastCheckpoint()
        run = trainer(folder, *callbacks, max_steps=steps, enable_checkpointing=True)
        run.fit(module, RolloutData(ToyTask(), workers=0), **options)
        return saved(folder)

    first = fit(tmp_path / "a", 4)
    second = fit(tmp_path / "b", 6, ckpt_path=tmp_path / "a/checkpoints/last.ckpt")

    for files, last_step in ((first, 4), (second, 6)):
        assert list(files) == ["best.ckpt", "last.ckpt", "step=2.ckpt", "step=3.ckpt"]
        best, last = (files[name]["lit_rl"]["validation"] for name in ("best.ckpt", "last.ckpt"))
        assert (best["step"], best["estimate"], best["outcome"]) == (2, 1.0, "better")
        assert (last["step"], last["estimate"], last["outcome"]) == (last_step, -1.0, "worse")
        assert torch.allclose(
            files["best.ckpt"]["state_dict"]["policy.high.weight"], RIGHT, atol=1e-6
        )
    assert not multiprocessing.active_children()


def test_ctrl_c_in_the_middle_of_a_step_waits_for_its_end(tmp_path):
    class Interrupted(Reinforce):
        def on_before_optimizer_step(self, optimiser):
            if self.global_step == 2:
                signal.raise_signal(signal.SIGINT)

    run = trainer(tmp_path, LastCheckpoint(), max_steps=9, enable_checkpointing=True)
    # A shell starts background jobs with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(SystemExit):
            run.fit(Interrupted(ToyPolicy()), RolloutData(ToyTask(), workers=0))
    finally:
        signal.signal(signal.SIGINT, handler)  # Lightning leaves it ignored

    last = saved(tmp_path)["last.ckpt"]
    assert last["global_step"] == last["state_dict"]["batches"] == 3


def test_a_resume_does_not_validate_the_same_weights_again(tmp_path, capsys):
    for folder, resumed in (("a", None), ("b", tmp_path / "a/checkpoints/last.ckpt")):
        callbacks = CheckpointBenchmark(), LastCheckpoint()
        run = trainer(tmp_path / folder, *callbacks, max_steps=2, enable_checkpointing=True)
        run.fit(Reinforce(ToyPolicy()), RolloutData(ToyTask(), workers=0), ckpt_path=resumed)
    assert capsys.readouterr().out.count("Validation at step 2") == 1
    for content in saved(tmp_path / "b").values():
        assert content["lit_rl"]["validation"]["step"] == 2


@pytest.mark.parametrize("every_s", [1e-9, 999], ids=["on the way", "in the end"])
def test_a_state_that_is_not_finite_replaces_no_checkpoint(every_s, tmp_path):
    module = Reinforce(ToyPolicy())
    module.register_buffer("mask", torch.tensor(-torch.inf))  # as it is meant to be
    module.register_buffer("mean", torch.tensor(0.0))
    spoil = Recorder(lambda run, _: module.mean.fill_(torch.inf if run.global_step > 2 else 1))
    run = trainer(tmp_path, spoil, LastCheckpoint(every_s), max_steps=4, enable_checkpointing=True)
    with pytest.raises(InputError, match="mean has become NaN or infinite"):
        run.fit(module, RolloutData(ToyTask(), workers=0))
    assert checkpoint.read(tmp_path)["state_dict"]["mean"] == (every_s < 1)
