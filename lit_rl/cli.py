"""`lit-rl`: picks the command, and turns errors and signals into messages and exit codes.

Imports stay light, since every worker process imports the script that called this again.
"""

import argparse
import os
import re
import signal
import sys
import textwrap
from collections.abc import Sequence
from types import FrameType
from typing import Any, NoReturn, TextIO

from lit_rl import __version__
from lit_rl.errors import IS_RUNTIME, InputError, WorkerError, require, require_full_package
from lit_rl.parallel.fork_server import exit_with_parent, start_server
from lit_rl.utils.imports import import_for_good, keep_own_folders
from lit_rl.utils.logs import PASSWORD, log_to_console
from lit_rl.utils.memory import keep_freed_memory

_COMMANDS = {
    "fit": "train, then evaluate on the test split",
    "evaluate": "compare a trained policy with its baselines",
    "compare": "rank runs on validation, with intervals over seeds",
    "sweep": "search a config's keys, and test the best trial",
    "export": "write a run in a form that needs no lit_rl",
    "solve": "solve MILP files with a run or the shipped policy",
    "plan": "print SQL that runs with a learned join plan",
    "play": "play a run's game, or Gongzhu, in the terminal",
}


class _WithoutPasswords:
    """A stream for errors. Parsers and tracebacks repeat whatever was typed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(PASSWORD.sub(r"\1\2***", text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit: with 2 for bad input, 1 for a failure, 128 + N for signal N.

    A command may exit with a status of its own, as `solve` does.
    """
    argv = sys.argv[1:] if argv is None else argv
    if not isinstance(sys.stderr, _WithoutPasswords):
        sys.stderr = _WithoutPasswords(sys.stderr)
    command = _parser().parse_args(argv[:1]).command
    # Cores go to processes. Spinning threads would also inflate the CPU time of a solve.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if command in ("fit", "sweep"):
        keep_freed_memory()
    keep_own_folders()
    log_to_console()
    if "LOCAL_RANK" in os.environ:
        exit_with_parent()  # a rank's next word with the others could be hours off
    received: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:  # a second one must not cut the clean-up short
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    try:
        # A parser would echo the word that it does not know.
        is_loose = any(re.match(r"\w*password\s*=", word) for word in argv)
        require(not is_loose, "put quotes around the whole connection string")
        if command != "solve":
            require_full_package(f"lit-rl {command}")
        if command in ("fit", "evaluate", "sweep"):
            start_server()  # it imports on another core, while this process does
        import_for_good(f"lit_rl.commands.{command}").run(list(argv[1:]))
    except BaseException as error:
        # Lightning turns an interrupt into exit code 1, and other libraries into errors of theirs.
        if received or isinstance(error, KeyboardInterrupt):
            _fail(128 + (received or [signal.SIGINT])[0], "Stopped.", error)
        if not isinstance(error, InputError | WorkerError | OSError):
            raise
        _fail(2 if isinstance(error, InputError) else 1, f"error: {error}", error)
    sys.exit(0)


def _fail(code: int, message: str, error: BaseException) -> NoReturn:
    print("\n".join([message, *getattr(error, "__notes__", [])]), file=sys.stderr, flush=True)
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        sys.stdout.flush()
        os._exit(code)  # all is closed, and torch's exit would wait for the other ranks
    sys.exit(code)


def _parser() -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:10}{text}" for name, text in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        "lit-rl",
        epilog=f"commands:\n{commands}\n\n{_contents()}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, help="add --help to see its options")
    parser.add_argument("--version", action="version", version=__version__)
    return parser


def _contents() -> str:
    if IS_RUNTIME:
        return "This is lit-rl-runtime, which has only `solve`. The others need the full package."
    from lit_rl.configs import packaged

    configs = textwrap.fill(", ".join(packaged()), 80, initial_indent="  ", subsequent_indent="  ")
    return (
        "packaged configs, for `lit-rl fit --config NAME`. One named after another, as\n"
        f"atari_gpu is, is an overlay, and goes after it:\n{configs}"
    )


if __name__ == "__main__":
    main()
