"""Making jsonargparse's errors short."""

import inspect
import re
from collections.abc import Iterable
from difflib import get_close_matches

from lit_rl.errors import InputError

_NOISE = re.compile(
    r"(Given value|Does not validate against|Subtypes:|Errors:|Expected a <class 'NoneType'>|$)"
)
_UNKNOWN_KEY = re.compile(r"(?:[Oo]ption|key) '(?:\S*\.)?(\w+)'|arguments: --(?:[\w.]*\.)?(\w+)")


def concise(error: Exception, classes: Iterable[type] = ()) -> InputError:
    """Keep the lines that say what is wrong, and offer these classes' key for a misspelt one."""
    if "Not a valid subclass of" in str(error) and 'Parser key "task"' in str(error):
        return InputError(
            "task has no class_path: an overlay goes after --config cutsel or the like"
        )
    lines = [line.strip(" -") for line in str(error).splitlines()]
    text = " ".join(dict.fromkeys(line for line in lines if not _NOISE.match(line)))[:600]
    if match := _UNKNOWN_KEY.search(text):
        key = match[1] or match[2]
        keys = {key for kind in classes for key in inspect.signature(kind).parameters}
        if key not in keys:
            text += "".join(
                f"; did you mean {near}?" for near in get_close_matches(key, keys, 1, 0.75)
            )
    return InputError(text)


def root_cause(error: BaseException) -> InputError:
    """Find a constructor's own complaint under the parser's wrapping."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, InputError):
        cause = cause.__cause__ or cause.__context__
    return cause or InputError(str(error))


def family(*bases: type) -> list[type]:
    """Return these classes, and all beneath them that have been imported."""
    return [kind for base in bases for kind in (base, *family(*base.__subclasses__()))]
