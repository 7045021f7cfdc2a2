"""From the arguments of `fit` to a task, a model, a DataModule and a trainer."""

from typing import Any

from jsonargparse import Namespace
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lit_rl import checkpoint
from lit_rl.callbacks import (
    CheckpointBenchmark,
    EpsilonDecay,
    LastCheckpoint,
    Progress,
    ReplicaSync,
    StopOnReward,
    TargetSync,
    WeightSync,
)
from lit_rl.commands.parsing.arguments import read_to_resume, resolve, resume_path
from lit_rl.commands.parsing.parser import Parser, parse
from lit_rl.commands.parsing.trainer_options import TRAINER_DEFAULTS, as_list, check_trainer_options
from lit_rl.data.base import require_precision
from lit_rl.errors import InputError, require
from lit_rl.parallel import launch
from lit_rl.task import Task

_USAGE = "lit-rl fit --config NAME_OR_FILE [--config OVERLAY ...] [--KEY=VALUE ...]"
_DESCRIPTION = (
    "Train, then evaluate the best checkpoint on the test split. For example: lit-rl fit --config "
    "cutsel --task.instances=DIR --task.settings=FILE.set --trainer.max_time=00:01:00:00. "
    "To see all of a task's keys: --config cutsel --task.help."
)
# Sections, so that a flag or an overlay can change one key: a list would be replaced whole.
SCHEDULES: dict[str, type] = {
    "target": TargetSync,
    "epsilon": EpsilonDecay,
    "weights": WeightSync,
    "stop": StopOnReward,
}
_ALWAYS: dict[str, type] = {
    "replicas": ReplicaSync,
    "benchmark": CheckpointBenchmark,
    "checkpoint": LastCheckpoint,
}


class _FitParser(Parser, LightningArgumentParser):
    pass


class FitCLI(LightningCLI):
    """Builds a run from, in rising precedence: a resumed checkpoint's config, files, and flags."""

    def __init__(self, argv: list[str]) -> None:
        self._argv, self._configs, self.name, self.resumed, self.trust = resolve(argv)
        super().__init__(
            LightningModule,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={
                "prog": "lit-rl fit",
                "usage": _USAGE,
                "description": _DESCRIPTION,
                "allow_abbrev": False,  # a key added later would break a prefix
            },
            parser_class=_FitParser,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(Task, "task", required=True)
        parser.link_arguments("task", "data.init_args.task", apply_on="instantiate")
        parser.link_arguments(
            "task",
            "model.init_args.policy.init_args.spaces",
            compute_fn=self._spaces,
            apply_on="instantiate",
        )
        for section, kind in SCHEDULES.items():
            parser.add_argument(f"--{section}", type=kind | None, help=f"A {kind.__name__}.")
        for section, kind in _ALWAYS.items():
            parser.add_lightning_class_args(kind, section)
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to resume from.")
        parser.add_argument(
            "--init_from", type=str | None, help="A run whose weights to start with."
        )
        parser.add_argument("--trust", metavar="MODULE", help="A module that those may import.")

    def parse_arguments(self, parser: Any, args: Any) -> None:
        saved = self.resumed["lit_rl"]["config"] if self.resumed else None
        self.config = parse(parser, self._argv, saved and saved["values"], self._configs)
        for section in ("trainer", *_ALWAYS):  # the parser takes any value in place of a group
            is_whole = isinstance(self.config[section], Namespace)
            require(is_whole, f"{section} is empty: give its keys, or leave it out")
        if self.config.ckpt_path is not None and self.resumed is None:  # named in a config file
            self.resumed = read_to_resume(self.config.ckpt_path, self.trust)
        if self.config.ckpt_path is not None:
            self.config.ckpt_path = str(resume_path(self.config.ckpt_path))

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self.task: Task = self.config_init.task
        self.task.trust = self.trust
        schedules = [one for name in SCHEDULES if (one := self.config_init[name]) is not None]
        kwargs["callbacks"] = [*schedules, *as_list(self.config_init.trainer.callbacks)]
        if self.config.trainer.enable_progress_bar is not False:
            kwargs["callbacks"].append(Progress())
        check_trainer_options(self.config.trainer)
        try:  # the run folder, and so the logger, comes once all input has been checked
            trainer = super().instantiate_trainer(**kwargs, logger=False)
        except TypeError as error:  # Lightning's refusal of `devices`, which may be any text
            raise InputError(f"trainer: {error}") from None
        require_precision(trainer)
        launch.adjust(trainer)
        return trainer

    def _spaces(self, task: Any) -> dict[str, Any]:
        """Ask the task, which on a resume may answer as it did before."""
        earlier = self.resumed and self.resumed["lit_rl"]["task"]
        if earlier and earlier["class_path"] == checkpoint.class_path(type(task)):
            task.load_state_dict(earlier["state"], "resume")
        return task.spaces()
