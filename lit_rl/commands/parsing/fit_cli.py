"""From the arguments of `fit` to a task, a model, a trainer and a run folder."""

import argparse
import re
import traceback
from pathlib import Path
from typing import Any, cast

import yaml
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger

from lit_rl import checkpoint
from lit_rl.algorithms.target import HasTarget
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
from lit_rl.checkpoint import SavedPolicy
from lit_rl.commands.parsing.arguments import read_to_resume, resolve, resume_path
from lit_rl.commands.parsing.configs import MOST_DEPTH, keep_nested_nulls
from lit_rl.commands.parsing.messages import concise, family
from lit_rl.commands.parsing.nulls import refuse_nulls
from lit_rl.data import ReplayData
from lit_rl.data.base import CollectorDataModule, require_precision
from lit_rl.data.samplers.uniform import UniformSampler
from lit_rl.errors import InputError, require
from lit_rl.parallel import cluster, launch
from lit_rl.policies.base import Policy
from lit_rl.task import Task
from lit_rl.utils.files import claim_version, write_json, write_text
from lit_rl.utils.trust import outside_modules

_USAGE = "lit-rl fit --config NAME_OR_FILE [--config OVERLAY ...] [--KEY=VALUE ...]"
_DESCRIPTION = (
    "Train, then evaluate the best checkpoint on the test split. For example: lit-rl fit --config "
    "cutsel --task.instances=DIR --task.settings=FILE.set --trainer.max_time=00:01:00:00. "
    "To see all of a task's keys: --config cutsel --task.help."
)
_TRAINER_DEFAULTS = {
    "default_root_dir": "runs",
    "devices": 1,
    "max_epochs": -1,
    "log_every_n_steps": 1,
    "enable_model_summary": False,
}
# Sections, so that a flag or an overlay can change one key: a list would be replaced whole.
_SCHEDULES = {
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
_CONFIGURED = Task, Policy, LightningModule, CollectorDataModule, UniformSampler, Callback, Trainer
_UNSUPPORTED = {
    "gradient_clip_val": "model.max_grad_norm",
    "min_steps": "trainer.max_steps",
    "min_epochs": "trainer.max_epochs",
    "fast_dev_run": "trainer.max_steps=1",
}


class FitCLI(LightningCLI):
    """Builds a run from, in rising precedence: a resumed checkpoint's config, files, and flags."""

    folder: Path | None = None  # on rank 0, once the run is open

    def __init__(self, argv: list[str]) -> None:
        self._argv, self._configs, self._name, self._resumed, self._trust = resolve(argv)
        keep_nested_nulls()
        super().__init__(
            LightningModule,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={
                "prog": "lit-rl fit",
                "usage": _USAGE,
                "description": _DESCRIPTION,
                "exit_on_error": False,
                "allow_abbrev": False,  # a key added later would break a prefix
            },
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
        for section, kind in _SCHEDULES.items():
            parser.add_argument(f"--{section}", type=kind | None, help=f"A {kind.__name__}.")
        for section, kind in _ALWAYS.items():
            parser.add_lightning_class_args(kind, section)
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to resume from.")
        parser.add_argument(
            "--init_from", type=str | None, help="A run whose weights to start with."
        )
        parser.add_argument("--trust", metavar="MODULE", help="A module that those may import.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        saved = self._resumed["lit_rl"]["config"] if self._resumed else None
        earlier = saved and parser.parse_object(saved["values"])
        try:
            self.config = parser.parse_args(self._argv, namespace=earlier)
        except argparse.ArgumentError as error:
            raise InputError(
                f"{self._blamed(error)}{concise(error, family(*_CONFIGURED))}"
            ) from None
        except RecursionError:  # each dot in a key is a level too
            raise InputError(f"a config is nested at most {MOST_DEPTH} deep") from None
        refuse_nulls(self.config, {"trainer": Trainer, **_ALWAYS})
        if self.config.ckpt_path is not None and self._resumed is None:  # named in a config file
            self._resumed = read_to_resume(self.config.ckpt_path, self._trust)
        if self.config.ckpt_path is not None:
            self.config.ckpt_path = str(resume_path(self.config.ckpt_path))

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self.task: Task = self.config_init.task
        self.task.trust = self._trust
        schedules = [one for name in _SCHEDULES if (one := self.config_init[name]) is not None]
        progress = [Progress()] * (self.config.trainer.enable_progress_bar is not False)
        kwargs["callbacks"] = [*schedules, *_as_list(self.config_init.trainer.callbacks), *progress]
        _check_trainer_options(self.config.trainer)
        # The run folder, and so the logger, comes once all input has been checked.
        trainer = super().instantiate_trainer(**kwargs, logger=False)
        require_precision(trainer)
        launch.adjust(trainer)
        return trainer

    def open_run(self) -> Path:
        """Check the inputs, then claim a run folder and write the config and split into it."""
        self._check_schedules()
        if self._resumed is not None:
            self._require_same_classes()
            self.task.load_state_dict(self._resumed["lit_rl"]["task"]["state"], "resume")
        elif self.config.init_from is not None:
            self._warm_start(self.config.init_from)
        self.datamodule.check(self.model, self.trainer.strategy.root_device)
        if self.task.runs_on == "ray":
            cluster.connect()
        self.task.prepare()
        folder = claim_version(Path(self.config.trainer.default_root_dir).expanduser() / self._name)
        values = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        del values["trust"]  # it is the user's to give, each time
        # The task may have given the policy a class that no config names, such as a game's.
        policy = cast(Policy, self.model.policy)
        built = {"class_path": checkpoint.class_path(type(policy)), "init_args": policy.init_args}
        self.own_modules = outside_modules([values, built])
        values["task"].setdefault("init_args", {}).update(self.task.portable_options())
        write_text(folder / "config.yaml", yaml.safe_dump(values, sort_keys=False))
        write_json(folder / "split.json", self.task.state_dict().get("split", {}))
        self.config_init.checkpoint.config = {"name": self._name, "values": values}
        logger = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)
        # HParams shows only the metrics that are named together with the config.
        baselines = [baseline for baseline in self.task.baselines() if not baseline.test_only]
        watched = [f"validation/against_{baseline.name}" for baseline in baselines]
        logger.log_hyperparams(values, dict.fromkeys(watched, float("nan")))
        own_loggers = self.config_init.trainer.logger
        self.trainer.loggers = [logger, *([] if own_loggers is True else _as_list(own_loggers))]
        print(f"Run folder: {folder}")
        self.folder = folder
        return folder

    def _spaces(self, task: Any) -> dict[str, Any]:
        """Ask the task, which on a resume may answer as it did before."""
        earlier = self._resumed and self._resumed["lit_rl"]["task"]
        if earlier and earlier["class_path"] == checkpoint.class_path(type(task)):
            task.load_state_dict(earlier["state"], "resume")
        return task.spaces()

    def _blamed(self, error: Exception) -> str:
        """Name the file that a parser's error came from. Its frames hold the text being read."""
        cause: BaseException | None = error
        while cause is not None:
            for frame, _ in traceback.walk_tb(cause.__traceback__):
                for config in self._configs.values():
                    if frame.f_locals.get("value") is config.text:
                        return f"{config.path}: "
            cause = cause.__cause__ or cause.__context__
        return ""

    def _check_schedules(self) -> None:
        """The callbacks would refuse too, but only once the task has been prepared."""
        given = [name for name in _SCHEDULES if self.config_init[name] is not None]
        if isinstance(self.model, HasTarget):
            require("target" in given, f"{type(self.model).__name__} needs the `target` section")
        elif given and not isinstance(self.datamodule, ReplayData):
            raise InputError(f"{given[0]}: does not apply to {type(self.model).__name__}")

    def _require_same_classes(self) -> None:
        assert self._resumed is not None
        path = self.config.ckpt_path
        checkpoint.require_task(self._resumed, checkpoint.class_path(type(self.task)), path)
        saved = self._resumed["state_dict"]
        shapes = {name: tensor.shape for name, tensor in self.model.state_dict().items()}
        earlier = (self._resumed["lit_rl"]["config"] or {}).get("values", {}).get("model", {})
        require(
            shapes == {name: tensor.shape for name, tensor in saved.items()}
            and earlier.get("class_path") in (None, self.config.model.class_path),
            f"{path}: its model differs from this config's, in its class, size or baseline",
        )

    def _warm_start(self, source: str) -> None:
        content = checkpoint.read(source, checkpoint.class_path(type(self.task)))
        saved = SavedPolicy.from_checkpoint(content, source, self._trust)
        self.task.load_state_dict(content["lit_rl"]["task"]["state"], "warm_start")
        try:
            self.model.policy.start_from(saved.init_args, saved.weights())
        except RuntimeError:
            options = {key: value for key, value in saved.init_args.items() if key != "spaces"}
            raise InputError(
                f"--init_from {source}: its policy ({options}) has another shape than this config's"
            ) from None


def _check_trainer_options(options: Any) -> None:
    """Refuse at once what Lightning would refuse late, or what could keep it from stopping."""
    require(
        options.default_root_dir is not None, "trainer.default_root_dir needs a value, not null"
    )
    for name, instead in _UNSUPPORTED.items():
        require(not options[name], f"trainer.{name} is not supported: use {instead}")
    require(
        options.accumulate_grad_batches == 1,
        "trainer.accumulate_grad_batches is not supported: raise the batch size in `data`",
    )
    require(
        not isinstance(options.max_time, str) or re.fullmatch(r"\d+(:\d\d){3}", options.max_time),
        f"trainer.max_time must be DD:HH:MM:SS, such as 00:00:10:00, not {options.max_time}",
    )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
