"""What `fit` must know before its parser runs: config files, a checkpoint, and what to trust."""

from pathlib import Path
from typing import NamedTuple

from lit_rl import checkpoint
from lit_rl.commands.parsing.configs import Config, read_config
from lit_rl.errors import require
from lit_rl.utils.trust import Trust

_SPLIT = ("--config=", "--ckpt_path=", "--trust=")
_HELP = ("--task.help", "--model.help", "--data.help")


class Arguments(NamedTuple):
    """A command line, read ahead."""

    words: list[str]  # with each config as its text, which the parser could not always decode
    configs: dict[int, Config]  # by their place among the words
    name: str  # of the run
    resumed: checkpoint.Checkpoint | None
    trust: Trust


def resolve(argv: list[str]) -> Arguments:
    """Find the configs, and read the checkpoint to resume."""
    words = [
        p for word in argv for p in (word.split("=", 1) if word.startswith(_SPLIT) else [word])
    ]
    names, configs, modules, given = [], {}, [], "null"
    for index, (flag, value) in enumerate(zip(words, words[1:], strict=False), 1):  # noqa: RUF007
        if flag in ("--config", "-c"):
            configs[index] = config = read_config(value)
            require(
                not config.content.get("trust"), f"{config.path}: give trust as a flag, --trust"
            )
            words[index], path = config.text, config.path
            # A run's own config.yaml is named after the folder that holds its versions.
            is_saved = path.name == "config.yaml" and path.parent.name.startswith("version_")
            names.append(path.absolute().parent.parent.name if is_saved else path.stem)
        elif flag == "--trust":
            modules.append(value)
        elif flag == "--ckpt_path":
            given = value
    trust = Trust.of(modules, words)
    resumed = None if given == "null" else read_to_resume(given, trust)
    words = _help_alone(words, configs) or words
    names_a_task = any(word.partition("=")[0] in ("--task", "--task.class_path") for word in words)
    asks_for_help = any(word == "-h" or word.partition("=")[0].endswith("help") for word in words)
    require(
        names or resumed or names_a_task or asks_for_help,
        "give a config first, such as --config cutsel, or see --help",
    )
    if resumed is not None and resumed["lit_rl"]["config"] is not None:
        names.insert(0, resumed["lit_rl"]["config"]["name"])
    return Arguments(words, configs, Path(names[0]).name if names else "run", resumed, trust)


def _help_alone(words: list[str], configs: dict[int, Config]) -> list[str]:
    """Let a bare `--task.help` describe the configs' own class, where it would describe none."""
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word in _HELP and following.startswith("-"):
            sections = [one.content.get(word[2:].removesuffix(".help")) for one in configs.values()]
            named = [one.get("class_path") if isinstance(one, dict) else one for one in sections]
            require(any(named), f"{word} needs a class or a config: --config cutsel {word}")
            return [f"{word}={[*filter(None, named)][-1]}"]
    return []


def resume_path(given: str) -> Path:
    """Return the file to resume from: a run folder stands for its last checkpoint."""
    last = Path(given).expanduser() / "checkpoints" / "last.ckpt"
    return (last if last.is_file() else checkpoint.locate(given)).absolute()


def read_to_resume(given: str, trust: Trust) -> checkpoint.Checkpoint:
    """Read a checkpoint whose config is about to be parsed, which imports what it names."""
    content = checkpoint.read(resume_path(given))
    require("optimizer_states" in content, f"{given}: holds weights alone, so use --init_from")
    trust.require_all(content["lit_rl"]["config"], given)
    return content
