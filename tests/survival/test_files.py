import resource
import sys
from pathlib import Path

import pytest
import torch
from lightning import Callback

from lit_rl import checkpoint
from tests.processes import PATIENCE_S, command, started

QUICK = ["--config=cartpole", "--task.validation_cases=1", "--task.test_cases=1"]


class FillsTheDisk(Callback):
    """From step 5 on the system refuses to let a file grow past a size, as a full disk would."""

    def __init__(self, size: int):
        self.size = size

    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step == 5:
            resource.setrlimit(resource.RLIMIT_FSIZE, (self.size, self.size))


@pytest.mark.parametrize(
    ("size", "flags"),
    [
        (20_000, ["--checkpoint.every_s=0.001"]),
        (1, ["--checkpoint.every_s=99", "--trainer.log_every_n_steps=1"]),
    ],
    ids=["checkpoint", "curves"],
)
def test_a_full_disk_is_named_and_the_earlier_checkpoint_stays(size, flags, tmp_path):
    filler = {"class_path": f"{__name__}.FillsTheDisk", "init_args": {"size": size}}
    with started(
        command("fit", *QUICK, f"--trainer.callbacks={[filler]}", *flags), tmp_path
    ) as fit:
        errors = fit.communicate(timeout=PATIENCE_S)[1]

    assert fit.returncode == 1 and "Traceback" not in errors, errors
    assert all(part in errors for part in ("cannot write", "File too large", "Resume")), errors
    folder = tmp_path / "runs/cartpole/version_0/checkpoints"
    assert [path.name for path in folder.iterdir()] == ["last.ckpt"]
    assert checkpoint.read(folder / "last.ckpt")["global_step"] == (5 if size > 1 else 0)


def test_no_part_of_a_checkpoint_imports_what_the_user_has_not_named(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("lit_rl.commands.fit.evaluate_best", lambda *args: exit(0))
    cli("fit", *QUICK, "--trainer.max_steps=1")
    Path("planted.py").write_text("class Thing: pass")
    Path("notes").write_text("class_path: planted.Thing")
    monkeypatch.syspath_prepend(tmp_path)
    spelt_out = {"class_path": "planted.Thing"}
    for section, key, value in [
        ("data", "sampler", spelt_out),
        ("data", "sampler", "planted.Thing"),
        ("data", "sampler", "{class_path: planted.Thing}"),
        ("data", "sampler", '"class\\x5fpath": planted.Thing'),
        ("data", "sampler", "notes"),
        ("data", "sampler.class_path", "planted.Thing"),
        ("task", "env_kwargs", {"a": "{'class' '_path': 'planted.Thing', 'init_args': None}"}),
        ("task", "dict_kwargs", {"env_id": "planted:Thing-v0"}),
        ("task", "wrappers", "[planted.Thing]"),
        ("task", "env_id", "planted:Thing-v0"),
        ("task", "wrappers", ["planted.Thing"]),
        ("model", "policy", "planted.Thing"),
        ("trainer", "callbacks", [spelt_out]),
        ("trainer", "strategy", "planted.Thing"),
    ]:
        content = checkpoint.read("runs/cartpole/version_0")
        values = content["lit_rl"]["config"]["values"][section]
        values.get("init_args", values)[key] = value
        torch.save(content, "odd.ckpt")
        refusal = cli("fit", "--ckpt_path=odd.ckpt", expect=2)
        assert "--trust planted" in refusal or "could name code" in refusal
        assert "planted" not in sys.modules
