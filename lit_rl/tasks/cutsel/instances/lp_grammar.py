"""The statements of CPLEX's LP format. Tokens end where SCIP's reader_lp.c ends them.

Repeats are possessive, so that a match takes linear time on a row of any length.
"""

import re

from lit_rl.tasks.cutsel.instances.syntax import DECIMAL

# Each part may name earlier ones, in braces.
_PARTS = {
    "letter": r"[^\s+\-:<>=\[\]*^\0]",
    "break": r"(?!{letter})",
    # `3x` is a term, but SCIP takes the point of `3.x` for a name, and so all of `3e+x`. The last
    # is Fortran's exponent.
    "decimal": DECIMAL.decode() + r"(?!(?<=\.)[^\se]|e[+-]|d[+-]0\d)",
    "infinity": r"inf(?:inity)?+",
    "name": r"(?![\d,;/]|\.[\d\se]|(?:{infinity}|nan(?:\(\w*\))?+){break}){letter}++",
    "label": r"(?:(?![\d,;]){letter}++|{decimal})\s*+:\s*+",
    "value": r"[+-]?+\s*+(?:{decimal}|{infinity}){break}",
    "sense": r"(?:[<>]=?+|=[<>=]?+)\s*+",
    "signs": r"[+-][\s+-]*+",
    "factor": r"(?:{decimal}\s*+)?+",
    "section": r"(?=[mslubgie])(?:(?P<objective>m(?:in|ax)(?:imum|imize)?+)|(?P<cuts>user\s++cuts)"
    r"|(?P<rows>subject\s++to|such\s++that|s\.t\.|st\.?+|lazy\s++constraints)|(?P<bounds>bounds?+)"
    r"|(?P<integer>gen(?:erals?+)?+|int(?:egers?+)?+)|(?P<binary>bin(?:ary|aries)?+)"
    r"|(?P<semi>semi(?:s|\s*+-\s*+continuous)?+)|(?P<sos>sos)|(?P<end>end)){break}(?!\s*+:)",
    "product": r"{factor}{name}\s*+(?:\^\s*+2{break}|\*?+\s*+{name})\s*+",
    "quadratic": r"\[\s*+(?:(?:{signs})?+{product}(?:{signs}{product})*+)?+\]\s*+",
    "term": r"(?:{factor}{name}\s*+|{quadratic})",
    # SCIP looks for a keyword at any word of the objective, but only at the first word of a row.
    "cost": r"(?:{factor}(?!{keyword}){name}|{quadratic}/\s*+2{break}|{decimal}{break})\s*+",
    "costs": r"(?:(?:{signs})?+{cost}(?:{signs}{cost})*+)?+",
    "terms": r"(?:(?!{keyword})(?:{signs})?+{term}(?:{signs}{term})*+)?+",
}
_PARTS["keyword"] = re.sub(r"\?P<\w+>", "?:", _PARTS["section"])


def _compile(pattern: str) -> re.Pattern[bytes]:
    while "{" in pattern:
        pattern = pattern.format_map(_PARTS)
    return re.compile(pattern.encode(), re.I | re.M)


SECTION = _compile(r"(?<!{letter}){section}")
END = _compile(r"(?<!{letter})end{break}(?!\s*+[:<>=])")
OBJECTIVE = _compile(r"(?:{label})?+({costs})")
# The later parts are optional, so that a match ends where the statement goes wrong.
ROW = _compile(r"({label})?+({terms})(?:({sense})(?:({value})(\s*+))?+)?+")
BOUND = _compile(
    r"(?:({value})\s*+({sense}))?+({name})\s*+(?:({sense})(?:({value})\s*+)?+|(free){break}\s*+)?+"
)
LISTED = _compile(r"({name})\s*+")
SET = _compile(r"(?:{label})??s[12]\s*+:\s*+:\s*+|({name})\s*+:\s*+{value}\s*+")
NAMES = _compile(r"[\s+\-\[\]*^/]*+{factor}({letter}*+)")  # within terms that have matched
ANEW = _compile(r"{label}|{keyword}")
AWAITS_NAME = _compile(r"(?::|(?<!{letter})(?<![/^] ){decimal})[ \t]*+\Z")
# A comparison or a keyword, in a line that is not marked as a comment in another format's way.
MODEL_TEXT = _compile(r"^[ \t]*+(?![#*/])(?:.*?(?:[<>]=|\w *+= *+[+-]?\d)|{keyword}[ \t\r]*+$)")
SPACE = _compile(r"\s*+")
