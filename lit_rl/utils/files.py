"""Reading users' text, and writing files that a crash or a parallel run cannot leave half-made."""

import codecs
import gzip
import hashlib
import io
import json
import os
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from lit_rl.errors import InputError, require

_CACHE_REMEDY = "set LIT_RL_CACHE to a folder that you can write in"
_BOMS = {  # UTF-32's comes first, as it starts with UTF-16's
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": codecs.BOM_UTF8,
}
_MOST_MEGABYTES = 250  # of a file that is read whole, once it is unzipped


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    if os.environ.get("LIT_RL_CACHE") and path.is_relative_to(cache_folder()):
        require_writable(path.parent, f"; {_CACHE_REMEDY}")
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix is kept, since SCIP picks its writer by it.
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.filename is not None and Path(error.filename) != scratch:
            raise
        kept = "; the earlier one stays" if path.exists() else ""
        raise OSError(f"cannot write {path}: {error.strerror or error}{kept}") from None
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def open_text(
    path: Path, encoding: str = "utf-8", errors: str = "strict", newline: str | None = ""
) -> Iterator[Any]:
    """Open a user's file, gzipped or not. A byte order mark overrules `encoding`."""
    try:
        with path.open("rb") as raw:
            data: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            marked = (name for name, bom in _BOMS.items() if data.peek(4).startswith(bom))
            with io.TextIOWrapper(data, next(marked, encoding), errors, newline) as file:
                yield file
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: a truncated or damaged gzip file") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_text(path: Path, errors: str = "strict") -> str:
    """Read a user's file whole. Line ends stay, since a quoted string may hold them."""
    with open_text(path, errors=errors) as file:
        text = "".join(file.read(10**6) for _ in range(_MOST_MEGABYTES))
        is_whole = not file.read(1)
    require(is_whole, f"{path}: is larger than {_MOST_MEGABYTES} MB: split it into several")
    require("\0" not in text, f"{path}: not UTF-8 text")
    return text


def visible_files(folder: Path) -> list[Path]:
    """List the files at any depth, but no hidden ones, such as the `._name` that macOS adds."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)


def write_text(path: Path, text: str) -> None:
    """Replace a text file in one step."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    """Replace a JSON file in one step."""
    write_text(path, json.dumps(content, indent=2) + "\n")


def claim_version(parent: Path) -> Path:
    """Create the next `version_N` folder. `mkdir` is atomic, so no two runs get the same one."""
    require_writable(parent)
    taken = (path.name.removeprefix("version_") for path in parent.glob("version_*"))
    number = max((int(name) for name in taken if name.isdecimal()), default=-1) + 1
    while True:
        try:
            (folder := parent / f"version_{number}").mkdir()
            return folder
        except FileExistsError:
            number += 1


def locate(run: str | os.PathLike[str]) -> Path:
    """Return the file that RUN stands for: itself, or a run folder's best checkpoint."""
    path = Path(run).expanduser()
    require(path.exists(), f"{path}: no such run folder or checkpoint")
    if path.is_file():
        return path
    # A run that stopped before its first validation has only the last one.
    for name in ("best.ckpt", "last.ckpt"):
        if (candidate := path / "checkpoints" / name).is_file():
            return candidate
    versions = [*path.glob("version_*"), *path.glob("*/version_*")]
    newest = max(versions, key=lambda folder: folder.stat().st_mtime, default=None)
    hint = f"; did you mean {newest}?" if newest else ""
    raise InputError(f"{path}: not a run folder, as it has no checkpoints/best.ckpt{hint}")


def require_writable(folder: Path, remedy: str = "") -> None:
    """Create a folder for results, and fail now rather than after the work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder}: cannot write here: {error.strerror}{remedy}") from None


def cache_folder() -> Path:
    """Return where generated instances and finished solves are kept. It is safe to delete."""
    if chosen := os.environ.get("LIT_RL_CACHE"):
        return Path(chosen).expanduser().absolute()
    from platformdirs.unix import Unix  # late, since a deployed policy imports this module

    try:
        usual = Unix("lit_rl").user_cache_path  # on macOS too, where release 0.1 kept it there
    except RuntimeError:  # the account has no home
        usual = None
    return _writable_cache(usual)


@cache
def _writable_cache(usual: Path | None) -> Path:
    """A service or a container often has no home that it can write in, or none at all."""
    if usual is not None and usual.is_absolute():  # an older platformdirs leaves the `~` in
        with suppress(InputError):
            require_writable(usual)
            return usual
    folder = Path(tempfile.gettempdir(), f"lit_rl-cache-{os.getuid()}")
    folder.mkdir(0o711, exist_ok=True)  # root runs PostgreSQL under another account
    require(
        folder.lstat().st_uid == os.getuid(),
        f"{usual or '~/.cache'} cannot be written, and {folder} is another user's: {_CACHE_REMEDY}",
    )
    return folder


def digest(*parts: Any) -> str:
    """Hash plain values, alike in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
