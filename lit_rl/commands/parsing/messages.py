"""Saying in one line what is wrong with an option."""

import argparse
import textwrap
from collections.abc import Iterable
from difflib import get_close_matches
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin

from jsonargparse import ArgumentParser

from lit_rl.errors import InputError
from lit_rl.utils.type_hints import Hint


def unknown_key(key: str, known: Iterable[str]) -> str:
    """Offer the nearest of the keys that could stand in this one's place."""
    nearest = get_close_matches(key.rpartition(".")[2], list(known), 1, 0.75)
    return f"{key}: no such key; did you mean {nearest[0]}?" if nearest else f"{key}: no such key"


def wrong_type(key: str, value: Any, hint: Hint) -> str | None:
    """Try a value by itself on the parser, and say what was expected if it is refused."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=Union[hint.kinds])  # noqa: UP007 (a union of a tuple)
    try:
        parser.parse_object({"value": value})
    except argparse.ArgumentError:
        expected = " or ".join(map(_type_name, hint.kinds))
        return f"{key} must be {expected}, not {one_line(repr(value), 100)}"
    return None


def one_line(text: str, width: int = 600) -> str:
    """Shorten text between words, so that a password stays in a form that is recognised."""
    return textwrap.shorten(text, width, placeholder=" ...", break_on_hyphens=False)


def root_cause(error: BaseException) -> InputError:
    """Find a constructor's own complaint under the parser's wrapping."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, InputError):
        cause = cause.__cause__ or cause.__context__
    return cause or InputError(str(error))


def _type_name(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " or ".join(map(str, get_args(kind)))
    if kind is NoneType:
        return "null"
    if isinstance(kind, type):
        return kind.__name__
    return str(kind).replace("collections.abc.", "").replace("typing.", "")
