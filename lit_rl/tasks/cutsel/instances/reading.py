"""Reading users' instance and settings files, with errors that name the file and the cause."""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pyscipopt import Model

from lit_rl.errors import InputError, WorkerLost, require
from lit_rl.tasks.cutsel.instances.cip import check_cip
from lit_rl.tasks.cutsel.instances.lp import check_lp
from lit_rl.tasks.cutsel.instances.mps import MAXIMISE, check_mps
from lit_rl.tasks.cutsel.instances.syntax import Insertions, Misread, require_plain
from lit_rl.tasks.cutsel.instances.text import is_plain_text, text_blocks
from lit_rl.tasks.cutsel.runtime.parameters import changed, defaults, typed_parameters
from lit_rl.utils.files import read_text
from lit_rl.utils.logs import get_logger, printable

log = get_logger(__name__)
_CHECKS = {"mps": check_mps, "lp": check_lp, "cip": check_cip}
_MAX_SETTINGS_BYTES = 10_000_000  # every parameter with its comments takes 0.5 MB
_NAME = re.compile(r"\.(mps|lp|cip)(\.gz)?$", re.IGNORECASE)
_SETTING = re.compile(r'([^\s=#]+)\s*=\s*("[^"]*"|[^\s#]+)(?:\s+fix)?\s*(?:#.*)?')
_EMPHASIS = re.compile(r"emphasis\s*:([^#]*)(?:#.*)?")
Inspection = tuple[str, Insertions]  # a file's hash, and what reading it takes


def instance_format(path: Path) -> str | None:
    """Return `mps`, `lp` or `cip` by the file's name, or None for any other file."""
    match = _NAME.search(path.name)
    return match[1].lower() if match else None


def collect_inspections(paths: Sequence[Path], results: Iterator[Inspection]) -> list[Inspection]:
    """Take each file's result from the other process that ran `inspect_instance` on it."""
    inspections, maximised = [], []
    for path in paths:
        try:
            content, insertions = next(results)
        except WorkerLost:
            raise InputError(f"{path}: malformed: SCIP's reader crashed on it") from None
        inspections.append((content, insertions))
        if any(text == MAXIMISE for _, text in insertions):
            maximised.append(printable(path))
    if maximised:
        others = f" and {len(maximised) - 1} more" if len(maximised) > 1 else ""
        log.info(f"{maximised[0]}{others}: maximised, as PuLP's `*SENSE:Maximize` comment says.")
    return inspections


def inspect_instance(path: Path) -> Inspection:
    """Check that SCIP reads a file as it is meant. Its readers can crash on a malformed one."""
    kind = instance_format(path)
    require(not path.is_dir(), f"{path}: a folder; name the files in it")
    if kind is None:
        raise InputError(f"{path}: not an .mps, .lp or .cip file (gzipped or not)")
    content, insertions = check_text(path, kind)
    model = new_model({})
    try:
        with _captured_errors() as messages:
            read_instance(model, path, insertions)
    except Exception as error:  # PySCIPOpt raises this very class for most of SCIP's errors
        cause = _first_cause([*messages, str(error)])
        raise InputError(f"{path}: SCIP cannot read it: {cause}") from None
    else:
        require(model.getNVars(), f"{path}: holds no variables")
    finally:
        model.free()
    return content, insertions


def check_text(path: Path, kind: str) -> Inspection:
    """Do the part of `inspect_instance` that needs no SCIP."""
    text = b"".join(text_blocks(path))
    try:
        require_plain(text)
        return hashlib.sha256(text).hexdigest()[:32], _CHECKS[kind](text)
    except Misread as error:
        if error.offset is None:
            raise InputError(f"{path}: {error}") from None
        line = text.count(b"\n", 0, error.offset) + 1
        raise InputError(f"{path}, line {line}: {error}") from None


def read_instance(model: Model, path: Path, insertions: Insertions = ()) -> None:
    """Read a file as its author meant it, through a clean copy if SCIP would not."""
    kind, name = instance_format(path), str(path.absolute())
    has_utf8_name = name.encode(errors="ignore") == os.fsencode(name)  # PySCIPOpt needs one
    if has_utf8_name and not insertions and is_plain_text(path):
        model.readProblem(name, kind)
        return
    text, start = b"".join(text_blocks(path)), 0
    with tempfile.NamedTemporaryFile() as clean:
        for offset, insertion in insertions:
            clean.writelines((text[start:offset], insertion))
            start = offset
        clean.write(text[start:])
        clean.flush()
        model.readProblem(clean.name, kind)


def new_model(parameters: dict[str, Any]) -> Model:
    """Return a silent model that leaves Ctrl-C to Python: SCIP would report a short solve."""
    model = Model()
    model.hideOutput()
    model.setParams({**parameters, "misc/catchctrlc": False})
    return model


def read_settings(path: Path) -> dict[str, Any]:
    """Parse a `.set` file. SCIP's own reader only warns of a misspelt name, and goes on."""
    require(path.is_file(), f"{path}: cannot read it: no such file")
    require(
        path.stat().st_size <= _MAX_SETTINGS_BYTES,
        f"{path}: larger than {_MAX_SETTINGS_BYTES:,} bytes",
    )
    text = read_text(path, errors="replace")  # a comment may be in any encoding
    emphasised: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        place = f"{path}, line {number}"
        if not line or line.startswith("#"):
            continue
        if match := _EMPHASIS.fullmatch(line):
            require(not settings, f"{place}: SCIP takes `emphasis:` only above all parameters")
            emphasised = _with_emphasis(emphasised, match[1], place)
        elif match := _SETTING.fullmatch(line):
            settings[match[1]] = match[2].strip('"')
        else:
            raise InputError(f"{place}: expected `name = value`, not {line[:80]!r}")
    return emphasised | checked_parameters(settings, path)


def checked_parameters(parameters: dict[str, Any], origin: object) -> dict[str, Any]:
    """Return `typed_parameters`, without the errors that SCIP would print as well."""
    with _captured_errors():
        return typed_parameters(parameters, origin)


def format_settings(parameters: dict[str, Any]) -> str:
    """Write parameters as a `.set` file holds them."""

    def text(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return str(value).upper()
        # SCIP wants quotes around a string, even of one letter, and none around a character.
        is_character = re.fullmatch("[a-z]", str(defaults().get(name)))
        return f'"{value}"' if isinstance(value, str) and not is_character else str(value)

    return "".join(f"{name} = {text(name, value)}\n" for name, value in sorted(parameters.items()))


def _with_emphasis(parameters: dict[str, Any], emphasis: str, place: str) -> dict[str, Any]:
    """Return all that differs from the defaults once SCIP has applied an `emphasis:` line."""
    model = new_model(parameters)
    with tempfile.NamedTemporaryFile() as file:
        file.write(f"emphasis: {' '.join(emphasis.split())} \n".encode())
        file.flush()
        with _captured_errors() as errors, suppress(OSError):
            model.readParams(file.name)  # it prints its errors, and may still return success
    require(not errors, f"{place}: SCIP has no emphasis {emphasis.strip()[:80]!r}")
    model.resetParam("misc/catchctrlc")  # it is `new_model`'s, and not the user's
    return changed(model.getParams())


@contextmanager
def _captured_errors() -> Iterator[list[str]]:
    """Collect what SCIP writes straight to the standard error stream."""
    messages: list[str] = []
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as capture:
        os.dup2(capture.fileno(), 2)
        try:
            yield messages
        finally:
            os.dup2(original, 2)
            os.close(original)
            capture.seek(0)
            messages += capture.read().decode(errors="replace").splitlines()


def _first_cause(messages: list[str]) -> str:
    causes = (re.sub(r"^\[.*?\] ERROR: ", "", message).strip() for message in messages)
    return next(filter(None, causes), "a syntax error")[:200]
