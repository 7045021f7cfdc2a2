"""Cutting a long statement down to about its template's size, nearly as fast as it is hashed."""

import re

from lit_rl.tasks.joinorder.sql.limits import MOST_CHARACTERS

_LONG = 100  # characters. What is shorter is kept, since it may be syntax and no value
_STEPS_PER_WORD = 8  # room for blanks, comments, and values with signs and casts
_STRING = r"'[^']*+'"
_ITEMS = rf"(?:[^'()\[\]]++|{_STRING}|\([^'()]*+\)|\[\])*+"
_STEP = re.compile(
    rf"""(?P<blank> \s++ | --[^\r\n]*+ | /\*(?:[^*]++|\*(?!/))*+\*/ )
    | (?P<list> in\s*+\((?!\s*+(?:select|with|values)\b){_ITEMS}\) )
    | (?P<value> array\s*+\[{_ITEMS}\] | e'(?:[^'\\]++|\\.|'')*+' | [bxn]?(?:{_STRING})++ )
    | "[^"]*+" | \w++ | .""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL | re.ASCII,
)
_STAND_INS = {"blank": " ", "list": "in (1)", "value": "''"}


def abridged(sql: str, most_words: int) -> str | None:
    """Put short stand-ins for long lists, strings and comments, which leaves the template as it is.

    It reads loosely, so only `take_apart` of the whole statement can say that it has a template.

    Returns:
        None if it has no template of at most `most_words`.
    """
    if len(sql) > MOST_CHARACTERS:
        return None
    parts: list[str] = []
    for found in _STEP.finditer(sql):
        is_long = found.end() - found.start() > _LONG
        parts.append(_STAND_INS.get(found.lastgroup or "", "long") if is_long else found[0])
        if len(parts) > _STEPS_PER_WORD * most_words + _LONG:
            return None
    return "".join(parts)
