from lightning import Trainer

from lit_rl.algorithms import Reinforce
from lit_rl.callbacks import LastCheckpoint, Progress, progress
from lit_rl.data import RolloutData
from tests.toy import ToyPolicy, ToyTask


def test_a_log_file_gets_lines_and_hears_of_a_resume(tmp_path, monkeypatch, capsys):
    def fit(steps, **options):
        callbacks = [Progress(), LastCheckpoint()]
        quiet = {"logger": False, "enable_model_summary": False, "accelerator": "cpu"}
        trainer = Trainer(default_root_dir=tmp_path, max_steps=steps, callbacks=callbacks, **quiet)
        trainer.fit(Reinforce(ToyPolicy()), RolloutData(ToyTask(), 0), **options)
        return capsys.readouterr().out.splitlines()

    monkeypatch.setattr(progress, "_LINE_EVERY_S", float("inf"))
    assert fit(2) == []
    monkeypatch.setattr(progress, "_LINE_EVERY_S", 0)
    lines = fit(4, ckpt_path=tmp_path / "checkpoints/last.ckpt")
    assert lines == ["Resuming from step 2.", "Training: 75%, step 3.", "Training: 100%, step 4."]
