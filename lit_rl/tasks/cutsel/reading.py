"""Reading users' instance and settings files, with errors that name the file and the cause."""

import gzip
import hashlib
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pyscipopt import Model

from lit_rl.errors import InputError, require

_BOM = b"\xef\xbb\xbf"
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff")
_NAME = re.compile(r"\.(mps|lp|cip)(\.gz)?$", re.IGNORECASE)
# SCIP reads an LP or CIP file that was cut short as a smaller problem, and says nothing.
_LAST_WORD = {"mps": "ENDATA", "lp": "END", "cip": "END"}
_SETTING = re.compile(r'([^\s=#]+)\s*=\s*("[^"]*"|[^\s#]+)(?:\s+fix)?\s*(?:#.*)?')


def instance_format(path: Path) -> str | None:
    """Return `mps`, `lp` or `cip` by the file's name, or None for any other file."""
    match = _NAME.search(path.name)
    return match[1].lower() if match else None


def inspect_instance(path: Path) -> str:
    """Check that SCIP can read a whole problem from a file, and return the hash of its content."""
    kind = instance_format(path)
    require(not path.is_dir(), f"{path}: a folder; name the files in it")
    if kind is None:
        raise InputError(f"{path}: not an .mps, .lp or .cip file (gzipped or not)")
    last_word = re.compile(rb"^[ \t]*%b\b" % _LAST_WORD[kind].encode(), re.I | re.M)
    content, is_whole = hashlib.sha256(), False
    for block in _blocks(path):
        content.update(block)
        is_whole = is_whole or bool(last_word.search(block))
    require(is_whole, f"{path}: truncated or not {kind.upper()}: it has no {_LAST_WORD[kind]} line")
    model = new_model({})
    try:
        with _captured_errors() as messages:
            read_instance(model, path)
        require(model.getNVars(), f"{path}: holds no variables")
    except OSError:
        raise InputError(f"{path}: SCIP cannot read it: {_first_cause(messages)}") from None
    finally:
        model.free()
    return content.hexdigest()[:32]


def read_instance(model: Model, path: Path) -> None:
    """Read a file whose name has any letter case, and which may start with a byte-order mark."""
    with _open(path) as file:
        has_mark = file.read(len(_BOM)) == _BOM
    if not has_mark:
        model.readProblem(str(path), instance_format(path))
        return
    with tempfile.NamedTemporaryFile() as clean:
        clean.writelines(_blocks(path))
        clean.flush()
        model.readProblem(clean.name, instance_format(path))


def new_model(parameters: dict[str, Any]) -> Model:
    """Return a silent model that leaves Ctrl-C to Python: SCIP would report a short solve."""
    model = Model()
    model.hideOutput()
    model.setParams({**parameters, "misc/catchctrlc": False})
    return model


def read_settings(path: Path) -> dict[str, Any]:
    """Parse a `.set` file. SCIP's own reader only warns of a misspelt name, and goes on."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
    is_wide = raw.startswith(_WIDE_MARKS)
    settings: dict[str, Any] = {}
    for number, line in enumerate(
        raw.decode("utf-16" if is_wide else "utf-8-sig", "replace").splitlines(), 1
    ):
        if (line := line.strip()) and not line.startswith("#"):
            if not (match := _SETTING.fullmatch(line)):
                raise InputError(
                    f"{path}, line {number}: expected `name = value`, not {line[:80]!r}"
                )
            settings[match[1]] = match[2].strip('"')
    return checked_parameters(settings, path)


def checked_parameters(parameters: dict[str, Any], origin: object) -> dict[str, Any]:
    """Return the parameters in SCIP's own types, or say which name or value it refuses."""
    if not parameters:
        return {}
    model, checked = new_model({}), {}
    defaults = model.getParams()
    for name, value in parameters.items():
        if name not in defaults:
            hint = "".join(f"; did you mean {n}?" for n in get_close_matches(name, defaults, 1))
            raise InputError(f"{origin}: SCIP has no parameter {name}{hint}")
        try:
            checked[name] = _as_type_of(defaults[name], value)
            with _captured_errors():
                model.setParam(name, checked[name])
        except (ValueError, TypeError, KeyError, OverflowError):
            raise InputError(f"{origin}: {value!r} is not a valid value of {name}") from None
    return checked


def format_settings(parameters: dict[str, Any]) -> str:
    """Write parameters as a `.set` file holds them."""

    def text(value: Any) -> str:
        if isinstance(value, bool):
            return str(value).upper()
        return f'"{value}"' if isinstance(value, str) and len(value) != 1 else str(value)

    return "".join(f"{name} = {text(value)}\n" for name, value in sorted(parameters.items()))


def _as_type_of(default: Any, value: Any) -> Any:
    if isinstance(default, bool):
        return {"true": True, "false": False}[str(value).lower()]
    if isinstance(default, int):
        if not float(value).is_integer():
            raise ValueError(value)
        return int(value) if str(value).lstrip("+-").isdecimal() else int(float(value))
    if isinstance(default, float):
        # SCIP writes its largest number rounded up, which Python would read as infinite.
        return max(min(float(value), sys.float_info.max), -sys.float_info.max)
    return str(value)


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzipped else path.open("rb")


def _blocks(path: Path) -> Iterator[bytes]:
    """Yield a file's text in blocks of whole lines, unzipped and with no byte-order mark."""
    try:
        with _open(path) as file:
            first = file.readline()
            require(
                not first.startswith(_WIDE_MARKS) and b"\r" not in first.rstrip(),
                f"{path}: SCIP cannot read UTF-16 or CR line ends: save it as UTF-8 with LF",
            )
            yield first.removeprefix(_BOM)
            while block := file.read(1 << 20):
                yield block + file.readline()
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: a truncated or damaged gzip file") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None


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
