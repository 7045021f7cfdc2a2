"""Keeping a task's passwords out of a sweep's folder."""

from lit_rl.commands.parsing.fit_cli import FitCLI
from lit_rl.utils.logs import PASSWORD


def private_flags(cli: FitCLI) -> list[str]:
    """Return flags that give the task the passwords which it leaves out of a saved config."""
    return [f"--task.{name}={given}" for name, (given, _) in _with_passwords(cli).items()]


def public_words(words: list[str], cli: FitCLI) -> list[str]:
    """Return the words that built `cli`, with those options as its task would save them."""
    for given, saved in _with_passwords(cli).values():
        words = [word.replace(given, saved) for word in words]
    return words


def _with_passwords(cli: FitCLI) -> dict[str, tuple[str, str]]:
    options = cli.config.task.get("init_args", {})
    return {
        name: (given, saved)
        for name, saved in cli.task.portable_options().items()
        if isinstance(given := options.get(name), str) and PASSWORD.search(given)
    }
