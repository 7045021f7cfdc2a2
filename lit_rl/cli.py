"""`lit-rl`: picks the command, and turns errors and signals into messages and exit codes.

Imports stay light, since every worker process imports the script that called this again.
"""

import argparse
import importlib
import os
import re
import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

from lit_rl import __version__
from lit_rl.errors import InputError, WorkerError, require

_COMMANDS = {
    "fit": "train, then evaluate on the test split",
    "evaluate": "compare a trained policy with its baselines",
    "solve": "solve MILP files with a trained selector",
    "plan": "print SQL that runs with a learned join plan",
    "play": "play Gongzhu in the terminal",
}


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit: with 2 for bad input, 1 for a failure, 128 + N for signal N."""
    argv = sys.argv[1:] if argv is None else argv
    command = _parser().parse_args(argv[:1]).command
    # Cores go to processes. Spinning threads would also inflate the CPU time of a solve.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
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
        importlib.import_module(f"lit_rl.commands.{command}").run(list(argv[1:]))
    except BaseException as error:
        # Lightning turns an interrupt into exit code 1, and other libraries into errors of theirs.
        if received or isinstance(error, KeyboardInterrupt):
            notes = getattr(error, "__notes__", [])
            print("\n".join(["Stopped.", *notes]), file=sys.stderr)
            sys.exit(128 + (received or [signal.SIGINT])[0])
        if not isinstance(error, InputError | WorkerError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    sys.exit(0)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lit-rl",
        epilog="\n".join(f"  {name:10}{text}" for name, text in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, help="add --help to see its options")
    parser.add_argument("--version", action="version", version=__version__)
    return parser
