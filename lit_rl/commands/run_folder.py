"""The last checks of a run's inputs, and its folder."""

from pathlib import Path
from typing import NamedTuple, cast

import yaml
from lightning.pytorch.loggers import TensorBoardLogger

from lit_rl import checkpoint
from lit_rl.algorithms.target import HasTarget
from lit_rl.checkpoint import SavedPolicy
from lit_rl.collectors.streams import StreamTask
from lit_rl.commands.parsing.fit_cli import SCHEDULES, FitCLI
from lit_rl.commands.parsing.trainer_options import as_list
from lit_rl.data import ReplayData
from lit_rl.errors import InputError, require
from lit_rl.policies.base import Policy
from lit_rl.utils.files import claim_version, write_json, write_text
from lit_rl.utils.trust import outside_modules


class Run(NamedTuple):
    """A run that is ready to train."""

    folder: Path
    own_modules: list[str]  # the user's, which loading its checkpoints takes `--trust` for


def open_run(cli: FitCLI) -> Run:
    """Check the inputs, then claim a run folder and write the config and split into it."""
    _check_schedules(cli)
    if cli.resumed is not None:
        _require_same_classes(cli)
        cli.task.load_state_dict(cli.resumed["lit_rl"]["task"]["state"], "resume")
    elif cli.config.init_from is not None:
        _warm_start(cli, cli.config.init_from)
    cli.datamodule.prepare_task(cli.trainer, cli.model)
    folder = claim_version(Path(cli.config.trainer.default_root_dir).expanduser() / cli.name)
    values = yaml.safe_load(cli.parser.dump(cli.config, skip_unset=False))
    del values["trust"]  # it is the user's to give, each time
    # The task may have given the policy a class that no config names, such as a game's.
    policy = cast(Policy, cli.model.policy)
    built = {"class_path": checkpoint.class_path(type(policy)), "init_args": policy.init_args}
    own_modules = outside_modules([values, built])
    values["task"].setdefault("init_args", {}).update(cli.task.portable_options())
    write_text(folder / "config.yaml", yaml.safe_dump(values, sort_keys=False))
    write_json(folder / "split.json", cli.task.state_dict().get("split", {}))
    cli.config_init.checkpoint.config = {"name": cli.name, "values": values}
    logger = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)
    # HParams shows only the metrics that are named together with the config.
    baselines = [baseline for baseline in cli.task.baselines() if not baseline.test_only]
    watched = [f"validation/against_{baseline.name}" for baseline in baselines]
    logger.log_hyperparams(values, dict.fromkeys(watched, float("nan")))
    own_loggers = cli.config_init.trainer.logger
    cli.trainer.loggers = [logger, *([] if own_loggers is True else as_list(own_loggers))]
    print(f"Run folder: {folder}")
    return Run(folder, own_modules)


def _check_schedules(cli: FitCLI) -> None:
    """The callbacks would refuse too, but only once the task has been prepared."""
    given = [name for name in SCHEDULES if cli.config_init[name] is not None]
    if isinstance(cli.model, HasTarget):
        require("target" in given, f"{type(cli.model).__name__} needs the `target` section")
    elif not isinstance(cli.datamodule, ReplayData):
        for name in given:
            applies = name == "stop" and isinstance(cli.datamodule.task, StreamTask)
            require(applies, f"{name}: does not apply to {type(cli.model).__name__}")


def _require_same_classes(cli: FitCLI) -> None:
    assert cli.resumed is not None
    path = cli.config.ckpt_path
    checkpoint.require_task(cli.resumed, checkpoint.class_path(type(cli.task)), path)
    saved = cli.resumed["state_dict"]
    shapes = {name: tensor.shape for name, tensor in cli.model.state_dict().items()}
    earlier = (cli.resumed["lit_rl"]["config"] or {}).get("values", {}).get("model", {})
    require(
        shapes == {name: tensor.shape for name, tensor in saved.items()}
        and earlier.get("class_path") in (None, cli.config.model.class_path),
        f"{path}: its model differs from this config's, in its class, size or baseline",
    )


def _warm_start(cli: FitCLI, source: str) -> None:
    content = checkpoint.read(source, checkpoint.class_path(type(cli.task)))
    saved = SavedPolicy.from_checkpoint(content, source, cli.trust)
    cli.task.load_state_dict(content["lit_rl"]["task"]["state"], "warm_start")
    try:
        cli.model.policy.start_from(saved.init_args, saved.weights())
    except RuntimeError:
        options = {key: value for key, value in saved.init_args.items() if key != "spaces"}
        raise InputError(
            f"--init_from {source}: its policy ({options}) has another shape than this config's"
        ) from None
